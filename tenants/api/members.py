"""People, roles, service accounts and tokens."""

from datetime import datetime
from typing import Any

from django.db.models import Q
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_view
from pydantic import Field
from rest_framework import generics, mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from core.http.cursor_pagination import SinglePagePagination
from core.http.handlers import filter_parameters, spec_parameters
from core.http.ordering import NAME_ORDER, column_order
from core.http.serializers import (
    NamedSerializer,
    serializer_response,
    string_list_field,
    unpaged_response,
    unpaged_schema,
)
from tenants.api.base import ListViewSet, NamedViewSet
from tenants.api.filters import (
    NAMED_FILTERS,
    NO_FILTERS,
    FilterSet,
    FilterText,
    account_filter,
    boolean_filter,
    name_filter,
    scope_filters,
    search_filter,
)
from tenants.api.serializers import OriginSerializer, ScopedSerializer
from tenants.auth.callers import principal_of
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.auth.roles import ROLES, Permission
from tenants.models import Account, CustomRole, Grant, Identity, Token
from tenants.models.accounts import holding_any
from tenants.selectors.role_holders import Holder, holders_in
from tenants.services import members, people, roles, tokens
from tenants.services.ownership import change_service_account
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import (
    CustomRoleSpec,
    GrantSpec,
    PersonChange,
    PersonRename,
    ScopedSpec,
    ServiceAccountChange,
    ServiceAccountSpec,
    TokenSpec,
)

ID_PATTERN = "[0-9]{1,18}"


def _with_a_role_in(scopes: list[int], principal: Principal) -> Q:
    return holding_any(Grant.objects.visible_to(principal).filter(scope__in=scopes))


_ACCOUNTS = NAMED_FILTERS.plus(None, **scope_filters(_with_a_role_in))
_TOKENS = FilterSet(
    {"q": search_filter("name", "name"), **scope_filters("scope")},
    NAME_ORDER | {name: column_order(name, is_nullable=True) for name in ("expires_at", "last_used_at")},
)
_BUILT_IN = {
    name: {"name": name, "title": "", "permissions": role.keys, "built_in": True} for name, role in ROLES.items()
}


class HolderQuery(ScopedSpec):
    q: FilterText = Field(default="", description="Text in an account's name, in any letter case.")


class GrantSerializer(ScopedSerializer):
    id = serializers.CharField()
    account = serializers.CharField(source="account.name", allow_null=True)
    group = serializers.CharField(source="group.name", allow_null=True)
    provider = serializers.CharField(source="group.provider.name", allow_null=True)
    role = serializers.CharField()
    until = serializers.DateTimeField(allow_null=True, help_text="When the role ends. Null: it does not.")


class AccountSerializer(NamedSerializer):
    kind = serializers.CharField()
    active = serializers.BooleanField(source="is_active")
    created_at = serializers.DateTimeField()
    last_sign_in = serializers.DateTimeField(source="last_login", allow_null=True)
    run_as = serializers.DictField(help_text="As an administrator has assigned it.")


class MeSerializer(AccountSerializer):
    roles = serializers.SerializerMethodField()
    groups = serializers.SerializerMethodField(help_text="As their provider said at the last sign-in.")
    keys_lapse_at = serializers.SerializerMethodField()

    passing: tuple[str, ...] = ("keys_lapse_at",)

    def get_groups(self, account: Account) -> list[str]:
        return list(account.groups.order_by("name").values_list("name", flat=True))

    def get_keys_lapse_at(self, account: Account) -> datetime | None:
        return tokens.keys_lapse_at(account)

    @extend_schema_field(GrantSerializer(many=True))
    def get_roles(self, account: Account) -> Any:
        return GrantSerializer(Grant.objects.held_by([account.pk]).in_full().order_by("pk"), many=True).data


class IdentitySerializer(serializers.Serializer[Identity]):
    issuer = serializers.CharField()
    subject = serializers.CharField()
    signed_in_at = serializers.DateTimeField()
    run_as = serializers.DictField(help_text="As the provider's claims had it.")


class ProfileSerializer(MeSerializer):
    identity = serializers.SerializerMethodField()

    passing = "keys_lapse_at", "identity"

    @extend_schema_field(IdentitySerializer(allow_null=True))
    def get_identity(self, account: Account) -> Any:
        identity = Identity.objects.filter(account=account).first()
        return identity and IdentitySerializer(identity).data


class ServiceAccountSerializer(OriginSerializer, AccountSerializer):
    sponsor = serializers.CharField(
        source="sponsor.name",
        allow_null=True,
        help_text="On whose right it rests: its maker, or whoever was handed it.",
    )
    stopped = serializers.SerializerMethodField(
        help_text="Why its tokens do not work, if its sponsor's right has ended."
    )

    def get_stopped(self, account: Account) -> str:
        standing = self.context.get("standing") or CredentialValidity([account])
        return standing.why_account_stopped(account)


class NewServiceAccountSerializer(ServiceAccountSerializer):
    token = serializers.CharField(help_text="Shown this once.")


class LinkSerializer(serializers.Serializer[Any]):
    url = serializers.CharField()


class TokenSerializer(OriginSerializer, ScopedSerializer):
    id = serializers.CharField()
    name = serializers.CharField()
    role = serializers.CharField()
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)
    ends_with = serializers.CharField(
        source="parent_id", allow_null=True, help_text="The id of the token that made it, and with which it ends."
    )


class NewTokenSerializer(TokenSerializer):
    token = serializers.CharField(help_text="Shown this once.")


class RoleSerializer(NamedSerializer):
    permissions = string_list_field()
    built_in = serializers.BooleanField(default=False)


class HolderSerializer(serializers.Serializer[Any]):
    account = serializers.CharField(source="account.name")
    permissions = serializers.SerializerMethodField()
    roles = GrantSerializer(source="grants", many=True)
    note = serializers.CharField()

    def get_permissions(self, holder: Holder) -> list[str]:
        return [each.key for each in Permission if each in holder.permissions]


@extend_schema_view(get=extend_schema(summary="Get the caller"))
class Me(generics.RetrieveAPIView[Any]):
    """The caller and their roles."""

    serializer_class = MeSerializer

    def get_object(self) -> Any:
        return self.request.user


@extend_schema_view(retrieve=extend_schema(summary="Get a person"))
class People(mixins.RetrieveModelMixin, ListViewSet):
    queryset = Account.objects.people()
    serializer_class = AccountSerializer
    lookup_field, lookup_url_kwarg, lookup_value_regex = "name", "email", "[^/]+"
    selections = {
        "list": _ACCOUNTS.plus(
            {"last_sign_in": column_order("last_login", is_nullable=True)},
            active=boolean_filter("Whether they can sign in.", Q(is_active=True)),
        )
    }

    def get_object(self) -> Account:
        return self.get_queryset().fetch(self.kwargs["email"], "person")

    @extend_schema(summary="Change a person", request=PersonChange)
    def partial_update(self, request: Request, email: str) -> Response:
        return self.show(people.change_person(self.principal, self.get_object(), PersonChange.parse(request.data)))

    @extend_schema(summary="Delete an invitation")
    def destroy(self, request: Request, email: str) -> Response:
        """With its roles. Somebody who has signed in or acted can only be deactivated."""
        people.delete_invitation(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(request=PersonRename, summary="Change a person's address")
    @action(detail=True, methods=["post"])
    def rename(self, request: Request, email: str) -> Response:
        person = self.get_object()
        change = PersonChange(email=PersonRename.parse(request.data).name)
        return self.show(people.change_person(self.principal, person, change))

    @extend_schema(summary="Get a person's roles and identity", responses=ProfileSerializer)
    @action(detail=True)
    def profile(self, request: Request, email: str) -> Response:
        """For administrators: all their roles, their groups, and who they are at their provider."""
        person = self.get_object()
        self.principal.require_administrator("manage people")
        return Response(ProfileSerializer(person).data)

    @extend_schema(summary="Reset a person's sign-in", request=None)
    @action(detail=True, methods=["post"], url_path="reset-sign-in")
    def reset_sign_in(self, request: Request, email: str) -> Response:
        people.reset_sign_in(self.principal, person := self.get_object())
        return self.show(person)

    @extend_schema(summary="Make a sign-in link", request=None, responses={201: LinkSerializer})
    @action(detail=True, methods=["post"], url_path="sign-in-link")
    def sign_in_link(self, request: Request, email: str) -> Response:
        return Response({"url": tokens.create_sign_in_link(self.principal, self.get_object())}, status=201)


class Grants(mixins.RetrieveModelMixin, ListViewSet):
    """Who holds which role, and where."""

    queryset = Grant.objects.in_full()
    serializer_class = GrantSerializer
    lookup_value_regex = ID_PATTERN
    selections = {
        "list": FilterSet(
            {
                "q": search_filter("account's or group's name", "account__name", "group__name"),
                "role": name_filter("Only those of this role.", "role"),
                "account": account_filter("Only those given to this person or service account.", "account"),
                "group": name_filter("Only those given to this group.", "group__name"),
                **scope_filters("scope"),
            },
            {"role": column_order("role")},
        )
    }

    @extend_schema(summary="Give a role", request=GrantSpec)
    def create(self, request: Request) -> Response:
        return self.show(members.grant_role(self.principal, GrantSpec.parse(request.data)), 201)

    @extend_schema(summary="Take a role away")
    def destroy(self, request: Request, pk: str) -> Response:
        members.revoke_role(self.principal, self.get_object())
        return Response(status=204)


class Roles(NamedViewSet):
    """The built-in roles come first, and cannot be changed."""

    queryset = CustomRole.objects.all()
    serializer_class = RoleSerializer
    noun, entry, save = "role", CustomRoleSpec, roles.save_role
    pagination_class, selections = SinglePagePagination, {"list": NO_FILTERS}

    @extend_schema(parameters=[OpenApiParameter("q", description=NAMED_FILTERS.filters["q"].about)])
    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        custom, text = (
            NAMED_FILTERS.narrowed(self.get_queryset(), request.GET, self.principal),
            request.GET.get("q", ""),
        )
        built_in = [role for name, role in _BUILT_IN.items() if text.strip().lower() in name]
        return unpaged_response(RoleSerializer, [*built_in, *custom.order_by("pk")])

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return self.show(_BUILT_IN.get(kwargs["name"].lower()) or self.get_object())

    def destroy(self, request: Request, name: str) -> Response:
        roles.delete_role(self.principal, self.get_object())
        return Response(status=204)


class WhoCan(APIView):
    """Who can do what in a project, a department or the site, and through which roles."""

    @extend_schema(
        summary="List who can do what",
        parameters=[spec_parameters(HolderQuery)],
        responses=unpaged_schema(HolderSerializer),
    )
    def get(self, request: Request) -> Response:
        principal, asked = principal_of(request), HolderQuery.parse(filter_parameters(request))
        holders = holders_in(principal, resolve_scope(principal, asked))
        return unpaged_response(
            HolderSerializer, [each for each in holders if asked.q.lower() in each.account.name.lower()]
        )


class ServiceAccounts(ListViewSet):
    queryset = Account.objects.services().filter(is_active=True).select_related("made_by", "sponsor")
    serializer_class = ServiceAccountSerializer
    lookup_field = "name"
    selections = {"list": _ACCOUNTS, "tokens": _TOKENS}

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("many") and args:
            kwargs["context"] = {**self.get_serializer_context(), "standing": CredentialValidity(args[0])}
        return super().get_serializer(*args, **kwargs)

    def get_object(self) -> Account:
        account = self.get_queryset().fetch(self.kwargs["name"], "service account")
        members.require_over_service_account(self.principal, account)
        return account

    def retrieve(self, request: Request, name: str) -> Response:
        return self.show(self.get_queryset().fetch(name, "service account"))

    @extend_schema(request=ServiceAccountSpec, responses={201: NewServiceAccountSerializer})
    def create(self, request: Request) -> Response:
        account, secret = members.create_service_account(self.principal, ServiceAccountSpec.parse(request.data))
        return self.show(account, 201, token=secret)

    @extend_schema(request=ServiceAccountChange)
    def partial_update(self, request: Request, name: str) -> Response:
        entry = ServiceAccountChange.parse(request.data)
        return self.show(change_service_account(self.principal, self.get_object(), entry))

    def destroy(self, request: Request, name: str) -> Response:
        members.delete_service_account(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="List a service account's tokens", responses=TokenSerializer(many=True))
    @action(detail=True)
    def tokens(self, request: Request, name: str) -> Response:
        return self.page(self.get_object().tokens.with_related(), TokenSerializer)

    @extend_schema(
        summary="Create a token for a service account", request=TokenSpec, responses={201: NewTokenSerializer}
    )
    @tokens.mapping.post
    def add_token(self, request: Request, name: str) -> Response:
        members.require_may_hold_its_token(self.principal, account := self.get_object())
        token, secret = tokens.create_token(self.principal, TokenSpec.parse(request.data), account)
        return serializer_response(TokenSerializer(token), 201, token=secret)

    @extend_schema(
        summary="Get a service account's token",
        responses=TokenSerializer,
        operation_id="service_accounts_token_retrieve",
    )
    @action(detail=True, url_path=f"tokens/(?P<id>{ID_PATTERN})")
    def one_token(self, request: Request, name: str, id: str) -> Response:
        return serializer_response(TokenSerializer(get_object_or_404(self.get_object().tokens, pk=id)))

    @extend_schema(summary="Revoke a service account's token", responses={204: None})
    @one_token.mapping.delete
    def revoke_token(self, request: Request, name: str, id: str) -> Response:
        tokens.revoke_token(self.principal, get_object_or_404(self.get_object().tokens, pk=id))
        return Response(status=204)


class Tokens(mixins.RetrieveModelMixin, ListViewSet):
    """The caller's own API tokens."""

    queryset = Token.objects.with_related()
    serializer_class = TokenSerializer
    lookup_value_regex = ID_PATTERN
    selections = {"list": _TOKENS}

    def lock(self, token: Token) -> None:
        """Its row is all that a revocation locks."""

    @extend_schema(request=TokenSpec, responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        token, secret = tokens.create_token(self.principal, TokenSpec.parse(request.data))
        return self.show(token, 201, token=secret)

    @extend_schema(summary="Revoke a token")
    def destroy(self, request: Request, pk: str) -> Response:
        tokens.revoke_token(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Get the request's own token")
    @action(detail=False)
    def current(self, request: Request) -> Response:
        """The token that this request carries."""
        return self.show(get_object_or_404(Token, pk=self.principal.token_id or 0))

    @extend_schema(summary="Revoke the request's own token")
    @current.mapping.delete
    def revoke_current(self, request: Request) -> Response:
        """Revokes the token that this request carries."""
        tokens.revoke_token(self.principal, get_object_or_404(Token, pk=self.principal.token_id or 0))
        return Response(status=204)
