"""People, roles, service accounts, tokens and the audit log."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.base import Listing, ScopedSerializer
from tenants.entries import GrantEntry, ServiceAccountEntry, TokenEntry
from tenants.models import Account, AuditEntry, Grant, Token
from tenants.roles import Permission
from tenants.services import members, tokens

ID_PATTERN = "[0-9]{1,18}"


class GrantSerializer(ScopedSerializer):
    id = serializers.CharField()
    account = serializers.CharField(source="account.name")
    role = serializers.CharField()


class AccountSerializer(serializers.Serializer[Account]):
    name = serializers.CharField()
    title = serializers.CharField()
    kind = serializers.CharField()
    created_at = serializers.DateTimeField()


class MeSerializer(AccountSerializer):
    roles = GrantSerializer(source="grants", many=True)


class NewServiceAccountSerializer(AccountSerializer):
    token = serializers.CharField(help_text="Shown this once.")


class TokenSerializer(serializers.Serializer[Token]):
    id = serializers.CharField()
    name = serializers.CharField()
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)


class NewTokenSerializer(TokenSerializer):
    token = serializers.CharField(help_text="Shown this once.")


class AuditSerializer(ScopedSerializer):
    id = serializers.CharField()
    at = serializers.DateTimeField()
    actor = serializers.CharField()
    via = serializers.CharField()
    address = serializers.CharField(allow_null=True)
    action = serializers.CharField()
    target = serializers.CharField()
    old = serializers.DictField()
    new = serializers.DictField()


class Me(generics.RetrieveAPIView[Any]):
    """The caller and their roles."""

    serializer_class = MeSerializer

    def get_object(self) -> Any:
        return self.request.user


class People(Listing):
    queryset = Account.objects.people()
    serializer_class = AccountSerializer


class Grants(Listing):
    """Who holds which role, and where."""

    queryset = Grant.objects.select_related("account", "scope")
    serializer_class = GrantSerializer
    lookup_value_regex = ID_PATTERN

    @extend_schema(request=GrantEntry)
    def create(self, request: Request) -> Response:
        return self.show(members.grant_role(self.principal, GrantEntry.parse(request.data)), 201)

    def destroy(self, request: Request, pk: str) -> Response:
        members.revoke_role(self.principal, self.get_object())
        return Response(status=204)


class ServiceAccounts(Listing):
    queryset = Account.objects.services().filter(is_active=True)
    serializer_class = AccountSerializer
    lookup_field = "name"

    @extend_schema(request=ServiceAccountEntry, responses={201: NewServiceAccountSerializer})
    def create(self, request: Request) -> Response:
        account, secret = members.create_service_account(self.principal, ServiceAccountEntry.parse(request.data))
        return self.show(account, 201, token=secret)

    def destroy(self, request: Request, name: str) -> Response:
        members.delete_service_account(self.principal, self.get_queryset().fetch(name, "service account"))
        return Response(status=204)


class Tokens(Listing):
    """The caller's own API tokens."""

    queryset = Token.objects.all()
    serializer_class = TokenSerializer
    lookup_value_regex = ID_PATTERN

    @extend_schema(request=TokenEntry, responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        token, secret = tokens.create_token(self.principal, TokenEntry.parse(request.data))
        return self.show(token, 201, token=secret)

    def destroy(self, request: Request, pk: str) -> Response:
        tokens.revoke_token(self.principal, self.get_object())
        return Response(status=204)


class Audit(Listing):
    queryset = AuditEntry.objects.select_related("scope")
    serializer_class = AuditSerializer

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        self.principal.require_somewhere(Permission.READ_AUDIT)
        return super().list(request, *args, **kwargs)
