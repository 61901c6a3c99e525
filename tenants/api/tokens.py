"""The API for the caller's own tokens, and for service accounts and theirs."""

from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import NAME_ORDER, column_order
from core.http.routes import ID_PATTERN
from core.http.serializers import serializer_response
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, scope_filters, search_filter
from tenants.api.people import ACCOUNT_FILTERS, AccountSerializer
from tenants.api.serializers import OriginSerializer, ScopedSerializer
from tenants.auth.credential_validity import CredentialValidity
from tenants.models import Account, Token
from tenants.services import members, tokens
from tenants.services.ownership import change_service_account
from tenants.specs.accounts import ServiceAccountChange, ServiceAccountSpec, TokenSpec

_TOKEN_FILTERS = FilterSet(
    filters={"q": search_filter("name", "name"), **scope_filters("scope")},
    orders=NAME_ORDER | {name: column_order(name, is_nullable=True) for name in ("expires_at", "last_used_at")},
)
_SHOWN_ONCE = "The token itself. It is shown only in this response."


class ServiceAccountSerializer(OriginSerializer, AccountSerializer):
    sponsor = serializers.CharField(
        source="sponsor.name",
        allow_null=True,
        help_text="On whose right it rests: its maker, or the person whom it was handed over to.",
    )
    stopped = serializers.SerializerMethodField(
        help_text="Why its tokens do not work, if its sponsor's right has ended."
    )

    def get_stopped(self, account: Account) -> str:
        validity = self.context.get("validity") or CredentialValidity([account])
        return validity.why_account_stopped(account)


class NewServiceAccountSerializer(ServiceAccountSerializer):
    token = serializers.CharField(help_text=_SHOWN_ONCE)


class TokenSerializer(OriginSerializer, ScopedSerializer):
    id = serializers.CharField()
    name = serializers.CharField()
    role = serializers.CharField()
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    expired = serializers.BooleanField(source="has_expired")
    last_used_at = serializers.DateTimeField(allow_null=True)
    ends_with = serializers.CharField(
        source="parent_id", allow_null=True, help_text="The id of the token that made it, and with which it ends."
    )


class NewTokenSerializer(TokenSerializer):
    token = serializers.CharField(help_text=_SHOWN_ONCE)


class ServiceAccountViewSet(ListViewSet):
    queryset = Account.objects.services().filter(is_active=True).select_related("made_by", "sponsor")
    serializer_class = ServiceAccountSerializer
    lookup_field = "name"
    filter_sets = {"list": ACCOUNT_FILTERS, "tokens": _TOKEN_FILTERS}

    def get_serializer(self, *args: Any, **kwargs: Any) -> serializers.BaseSerializer[Any]:
        if kwargs.get("many") and args:  # the sponsors of a whole page are read together
            kwargs["context"] = {**self.get_serializer_context(), "validity": CredentialValidity(args[0])}
        return super().get_serializer(*args, **kwargs)

    def get_object(self) -> Account:
        account = self.get_queryset().fetch(self.kwargs["name"], "service account")
        members.require_may_manage_service_account(self.principal, account)
        return account

    def retrieve(self, request: Request, name: str) -> Response:
        return self.row_response(self.get_queryset().fetch(name, "service account"))

    @extend_schema(request=ServiceAccountSpec, responses={201: NewServiceAccountSerializer})
    def create(self, request: Request) -> Response:
        account, secret = members.create_service_account(self.principal, ServiceAccountSpec.parse(request.data))
        return self.row_response(account, 201, token=secret)

    @extend_schema(request=ServiceAccountChange)
    def partial_update(self, request: Request, name: str) -> Response:
        spec = ServiceAccountChange.parse(request.data)
        return self.row_response(change_service_account(self.principal, self.get_object(), spec))

    def destroy(self, request: Request, name: str) -> Response:
        members.delete_service_account(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="List a service account's tokens", responses=TokenSerializer(many=True))
    @action(detail=True)
    def tokens(self, request: Request, name: str) -> Response:
        return self.page_response(self.get_object().tokens.with_related(), TokenSerializer)

    @extend_schema(
        summary="Create a token for a service account", request=TokenSpec, responses={201: NewTokenSerializer}
    )
    @tokens.mapping.post
    def add_token(self, request: Request, name: str) -> Response:
        account = self.get_object()
        members.require_may_issue_token(self.principal, account)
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


class TokenViewSet(mixins.RetrieveModelMixin, ListViewSet):
    """The caller's own API tokens."""

    queryset = Token.objects.with_related()
    serializer_class = TokenSerializer
    lookup_value_regex = ID_PATTERN
    filter_sets = {"list": _TOKEN_FILTERS}

    def lock(self, token: Token) -> None:
        """A revocation locks only the token's row, so `If-Match` needs no further lock."""

    @extend_schema(request=TokenSpec, responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        token, secret = tokens.create_token(self.principal, TokenSpec.parse(request.data))
        return self.row_response(token, 201, token=secret)

    @extend_schema(summary="Revoke a token")
    def destroy(self, request: Request, pk: str) -> Response:
        tokens.revoke_token(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Get the request's own token")
    @action(detail=False)
    def current(self, request: Request) -> Response:
        """The token that this request carries."""
        return self.row_response(self._calling_token())

    @extend_schema(summary="Revoke the request's own token")
    @current.mapping.delete
    def revoke_current(self, request: Request) -> Response:
        """Revokes the token that this request carries."""
        tokens.revoke_token(self.principal, self._calling_token())
        return Response(status=204)

    def _calling_token(self) -> Token:
        return get_object_or_404(Token, pk=self.principal.token_id or 0)
