"""People, roles, service accounts and tokens."""

from datetime import datetime
from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import generics, mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from tenants.api.base import Listing, NamedResource, NamedSerializer, ScopedSerializer, whole_list, words
from tenants.callers import principal_of
from tenants.entries import (
    CustomRoleEntry,
    GrantEntry,
    PersonChange,
    ScopedEntry,
    ServiceAccountChange,
    ServiceAccountEntry,
    TokenEntry,
)
from tenants.holders import Holder, holders_in
from tenants.models import Account, CustomRole, Grant, Token
from tenants.roles import ROLES, Permission
from tenants.services import members, people, roles, tokens
from tenants.services.ownership import change_service_account
from tenants.services.scopes import scope_of

ID_PATTERN = "[0-9]{1,18}"


class GrantSerializer(ScopedSerializer):
    id = serializers.CharField()
    account = serializers.CharField(source="account.name", allow_null=True)
    group = serializers.CharField(source="group.name", allow_null=True)
    provider = serializers.CharField(source="group.provider.name", allow_null=True)
    role = serializers.CharField()


class AccountSerializer(NamedSerializer):
    kind = serializers.CharField()
    active = serializers.BooleanField(source="is_active")
    created_at = serializers.DateTimeField()
    last_sign_in = serializers.DateTimeField(source="last_login", allow_null=True)
    run_as = serializers.DictField(help_text="As an administrator has assigned it.")


class MeSerializer(AccountSerializer):
    roles = serializers.SerializerMethodField()
    keys_lapse_at = serializers.SerializerMethodField()

    def get_keys_lapse_at(self, account: Account) -> datetime | None:
        return tokens.keys_lapse_at(account)

    @extend_schema_field(GrantSerializer(many=True))
    def get_roles(self, account: Account) -> Any:
        return GrantSerializer(Grant.objects.held_by([account.pk]).in_full().order_by("pk"), many=True).data


class NewServiceAccountSerializer(AccountSerializer):
    token = serializers.CharField(help_text="Shown this once.")


class LinkSerializer(serializers.Serializer[Any]):
    url = serializers.CharField()


class TokenSerializer(ScopedSerializer):
    id = serializers.CharField()
    name = serializers.CharField()
    role = serializers.CharField()
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)


class NewTokenSerializer(TokenSerializer):
    token = serializers.CharField(help_text="Shown this once.")


class RoleSerializer(NamedSerializer):
    permissions = words()
    built_in = serializers.BooleanField(default=False)


class HolderSerializer(serializers.Serializer[Any]):
    account = serializers.CharField(source="account.name")
    permissions = serializers.SerializerMethodField()
    roles = GrantSerializer(source="grants", many=True)
    note = serializers.CharField()

    def get_permissions(self, holder: Holder) -> list[str]:
        return [each.key for each in Permission if each in holder.permissions]


class Me(generics.RetrieveAPIView[Any]):
    """The caller and their roles."""

    serializer_class = MeSerializer

    def get_object(self) -> Any:
        return self.request.user


class People(mixins.RetrieveModelMixin, Listing):
    queryset = Account.objects.people()
    serializer_class = AccountSerializer
    lookup_field, lookup_url_kwarg, lookup_value_regex = "name", "email", "[^/]+"

    def get_object(self) -> Account:
        return self.get_queryset().fetch(self.kwargs["email"], "person")

    @extend_schema(request=PersonChange)
    def partial_update(self, request: Request, email: str) -> Response:
        return self.show(people.change_person(self.principal, self.get_object(), PersonChange.parse(request.data)))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="reset-sign-in")
    def reset_sign_in(self, request: Request, email: str) -> Response:
        people.reset_sign_in(self.principal, person := self.get_object())
        return self.show(person)

    @extend_schema(request=None, responses={201: LinkSerializer})
    @action(detail=True, methods=["post"], url_path="sign-in-link")
    def sign_in_link(self, request: Request, email: str) -> Response:
        return Response({"url": tokens.create_sign_in_link(self.principal, self.get_object())}, status=201)


class Grants(Listing):
    """Who holds which role, and where."""

    queryset = Grant.objects.in_full()
    serializer_class = GrantSerializer
    lookup_value_regex = ID_PATTERN

    @extend_schema(request=GrantEntry)
    def create(self, request: Request) -> Response:
        return self.show(members.grant_role(self.principal, GrantEntry.parse(request.data)), 201)

    def destroy(self, request: Request, pk: str) -> Response:
        members.revoke_role(self.principal, self.get_object())
        return Response(status=204)


class Roles(NamedResource):
    """The list has the built-in roles too. The other routes are for custom ones."""

    queryset = CustomRole.objects.all()
    serializer_class = RoleSerializer
    noun, entry, save = "role", CustomRoleEntry, roles.save_role

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        built_in = [
            {"name": name, "title": "", "permissions": role.keys, "built_in": True} for name, role in ROLES.items()
        ]
        return Response({"results": RoleSerializer([*built_in, *self.get_queryset()], many=True).data, "next": None})

    def destroy(self, request: Request, name: str) -> Response:
        roles.delete_role(self.principal, self.get_object())
        return Response(status=204)


class WhoCan(APIView):
    """Who can do what in a project, a department or the site, and through which roles."""

    @extend_schema(
        parameters=[OpenApiParameter(name, str) for name in ScopedEntry.model_fields],
        responses=whole_list(HolderSerializer),
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        holders = holders_in(principal, scope_of(principal, ScopedEntry.parse(request.GET.dict())))
        return Response({"results": HolderSerializer(holders, many=True).data, "next": None})


class ServiceAccounts(Listing):
    queryset = Account.objects.services().filter(is_active=True)
    serializer_class = AccountSerializer
    lookup_field = "name"

    def get_object(self) -> Account:
        account = self.get_queryset().fetch(self.kwargs["name"], "service account")
        members.require_over_service_account(self.principal, account)
        return account

    @extend_schema(request=ServiceAccountEntry, responses={201: NewServiceAccountSerializer})
    def create(self, request: Request) -> Response:
        account, secret = members.create_service_account(self.principal, ServiceAccountEntry.parse(request.data))
        return self.show(account, 201, token=secret)

    @extend_schema(request=ServiceAccountChange)
    def partial_update(self, request: Request, name: str) -> Response:
        entry = ServiceAccountChange.parse(request.data)
        return self.show(change_service_account(self.principal, self.get_object(), entry))

    def destroy(self, request: Request, name: str) -> Response:
        members.delete_service_account(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(responses=TokenSerializer(many=True))
    @action(detail=True)
    def tokens(self, request: Request, name: str) -> Response:
        page = self.paginate_queryset(self.get_object().tokens.select_related("scope"))
        return self.get_paginated_response(TokenSerializer(page, many=True).data)

    @extend_schema(request=TokenEntry, responses={201: NewTokenSerializer})
    @tokens.mapping.post
    def add_token(self, request: Request, name: str) -> Response:
        members.require_may_hold_its_token(self.principal, account := self.get_object())
        token, secret = tokens.create_token(self.principal, TokenEntry.parse(request.data), account)
        return Response({**TokenSerializer(token).data, "token": secret}, status=201)

    @extend_schema(parameters=[OpenApiParameter("id", str, OpenApiParameter.PATH)])
    @action(detail=True, methods=["delete"], url_path=f"tokens/(?P<id>{ID_PATTERN})")
    def revoke_token(self, request: Request, name: str, id: str) -> Response:
        tokens.revoke_token(self.principal, get_object_or_404(self.get_object().tokens, pk=id))
        return Response(status=204)


class Tokens(Listing):
    """The caller's own API tokens."""

    queryset = Token.objects.select_related("scope")
    serializer_class = TokenSerializer
    lookup_value_regex = ID_PATTERN

    @extend_schema(request=TokenEntry, responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        token, secret = tokens.create_token(self.principal, TokenEntry.parse(request.data))
        return self.show(token, 201, token=secret)

    def destroy(self, request: Request, pk: str) -> Response:
        tokens.revoke_token(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(request=None, responses={204: None})
    @action(detail=False, methods=["delete"])
    def current(self, request: Request) -> Response:
        """Revokes the token that this request carries."""
        tokens.revoke_token(self.principal, get_object_or_404(Token, pk=self.principal.token_id or 0))
        return Response(status=204)
