"""The API for people's accounts, and for the caller's own."""

from datetime import datetime
from typing import Any

from django.db.models import Q
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view
from rest_framework import generics, mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.ordering import column_order
from core.http.serializers import NamedSerializer
from tenants.api.base import ListViewSet
from tenants.api.filters import NAMED_FILTERS, boolean_filter, scope_filters
from tenants.api.members import GrantSerializer
from tenants.auth.principal import Principal
from tenants.models import Account, Grant, Identity
from tenants.models.accounts import holding_any
from tenants.services import invitations, people, tokens
from tenants.specs.accounts import PersonChange, PersonRename


def _with_a_role_in(scope_ids: list[int], principal: Principal) -> Q:
    return holding_any(Grant.objects.visible_to(principal).filter(scope__in=scope_ids))


ACCOUNT_FILTERS = NAMED_FILTERS.extended_with(None, **scope_filters(_with_a_role_in))


class AccountSerializer(NamedSerializer):
    kind = serializers.CharField()
    active = serializers.BooleanField(source="is_active")
    created_at = serializers.DateTimeField()
    last_sign_in = serializers.DateTimeField(source="last_login", allow_null=True)
    run_as = serializers.DictField(help_text="The Unix user and groups that an administrator has assigned.")


class MeSerializer(AccountSerializer):
    roles = serializers.SerializerMethodField()
    groups = serializers.SerializerMethodField(help_text="As their provider sent them, at sign-in or through SCIM.")
    keys_lapse_at = serializers.SerializerMethodField()

    etag_ignored_fields: tuple[str, ...] = ("keys_lapse_at",)

    def get_groups(self, account: Account) -> list[str]:
        return list(account.groups.order_by("name").values_list("name", flat=True))

    def get_keys_lapse_at(self, account: Account) -> datetime | None:
        return tokens.keys_lapse_at(account)

    @extend_schema_field(GrantSerializer(many=True))
    def get_roles(self, account: Account) -> Any:
        return GrantSerializer(Grant.objects.held_by([account.pk]).with_related().order_by("pk"), many=True).data


class IdentitySerializer(serializers.Serializer[Identity]):
    issuer = serializers.CharField()
    subject = serializers.CharField()
    signed_in_at = serializers.DateTimeField()
    run_as = serializers.DictField(help_text="The Unix user and groups from the provider's claims.")


class ProfileSerializer(MeSerializer):
    identity = serializers.SerializerMethodField()

    etag_ignored_fields = ("keys_lapse_at", "identity")

    @extend_schema_field(IdentitySerializer(allow_null=True))
    def get_identity(self, account: Account) -> Any:
        identity = Identity.objects.filter(account=account).first()
        return identity and IdentitySerializer(identity).data


class LinkSerializer(serializers.Serializer[Any]):
    url = serializers.CharField()


@extend_schema_view(get=extend_schema(summary="Get the caller"))
class MeView(BaseAPIView, generics.RetrieveAPIView[Any]):
    """The caller and their roles."""

    serializer_class = MeSerializer

    def get_object(self) -> object:
        return self.request.user


@extend_schema_view(retrieve=extend_schema(summary="Get a person"))
class PersonViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = Account.objects.people()
    serializer_class = AccountSerializer
    lookup_field = "name"
    lookup_url_kwarg = "email"
    lookup_value_regex = "[^/]+"
    filter_sets = {
        "list": ACCOUNT_FILTERS.extended_with(
            {"last_sign_in": column_order("last_login", is_nullable=True)},
            active=boolean_filter("Whether they can sign in.", Q(is_active=True)),
        )
    }

    def get_object(self) -> Account:
        return self.get_queryset().fetch(self.kwargs["email"], "person")

    @extend_schema(summary="Change a person", request=PersonChange)
    def partial_update(self, request: Request, email: str) -> Response:
        person = self.get_object()
        return self.row_response(people.change_person(self.principal, person, PersonChange.parse(request.data)))

    @extend_schema(summary="Delete an invitation")
    def destroy(self, request: Request, email: str) -> Response:
        """Its roles are deleted too. Somebody who has signed in or acted can only be deactivated."""
        people.delete_invitation(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(request=PersonRename, summary="Change a person's address")
    @action(detail=True, methods=["post"])
    def rename(self, request: Request, email: str) -> Response:
        person = self.get_object()
        change = PersonChange(email=PersonRename.parse(request.data).name)
        return self.row_response(people.change_person(self.principal, person, change))

    @extend_schema(summary="Get a person's roles and identity", responses=ProfileSerializer)
    @action(detail=True)
    def profile(self, request: Request, email: str) -> Response:
        """For administrators: all of a person's roles, their groups, and who they are at their provider."""
        person = self.get_object()
        self.principal.require_administrator("manage people")
        return Response(ProfileSerializer(person).data)

    @extend_schema(summary="Reset a person's sign-in", request=None)
    @action(detail=True, methods=["post"], url_path="reset-sign-in")
    def reset_sign_in(self, request: Request, email: str) -> Response:
        person = self.get_object()
        people.reset_sign_in(self.principal, person)
        return self.row_response(person)

    @extend_schema(summary="Send a person's invitation again", request=None)
    @action(detail=True, methods=["post"])
    def invite(self, request: Request, email: str) -> Response:
        """For somebody who has never signed in, where the portal sends email. Their earlier links stop working."""
        person = self.get_object()
        invitations.invite_again(self.principal, person)
        return self.row_response(person)

    @extend_schema(summary="Make a sign-in link", request=None, responses={201: LinkSerializer})
    @action(detail=True, methods=["post"], url_path="sign-in-link")
    def sign_in_link(self, request: Request, email: str) -> Response:
        return Response({"url": tokens.create_sign_in_link(self.principal, self.get_object())}, status=201)
