"""The API for providers, secrets, the rules of access, and `turnwell login`."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import calls_out
from core.http.ordering import NAME_ORDER, column_order
from core.http.serializers import NamedSerializer, QuantityField, string_list_field
from tenants.api.base import AdministratorView, NamedViewSet
from tenants.api.filters import NAMED_FILTERS, FilterSet, choice_filter, search_filter
from tenants.auth.callers import address_of, principal_of
from tenants.auth.sso import discovery
from tenants.models import Installation, Provider, Secret
from tenants.models.installation import LifetimeField
from tenants.services import logins
from tenants.services.access import save_access
from tenants.services.providers import delete_provider, save_provider
from tenants.services.secrets import delete_secret, save_secret
from tenants.specs.accounts import AccessSpec, LoginStart, LoginToken, ProviderSpec, SecretSpec
from turnwell.quantities import format_duration


class AccessSerializer(serializers.Serializer[Installation]):
    allow = string_list_field()
    passwords = serializers.BooleanField()
    require_totp = serializers.BooleanField()
    session_lifetime = QuantityField(format_duration)
    keys_lapse_after = QuantityField(LifetimeField.format_quantity, source="seconds_until_keys_lapse")


class ProviderSerializer(NamedSerializer):
    kind = serializers.CharField()
    domains = string_list_field()
    issuer = serializers.CharField()
    subject_claim = serializers.CharField()
    email_claim = serializers.CharField()
    groups_claim = serializers.CharField()
    uid_claim = serializers.CharField()
    gid_claim = serializers.CharField()
    gids_claim = serializers.CharField()
    client_id = serializers.CharField()
    client_secret = serializers.CharField(source="client_secret.name", allow_null=True, help_text="A secret's name.")
    scopes = string_list_field()
    audience = serializers.CharField()
    trust_email = serializers.BooleanField()
    userinfo = serializers.BooleanField()
    end_session = serializers.BooleanField()
    sso_url = serializers.CharField()
    certificate = serializers.CharField()
    callback_url = serializers.CharField(read_only=True)
    metadata_url = serializers.CharField(read_only=True, allow_null=True)


class SecretSerializer(serializers.Serializer[Secret]):
    name = serializers.CharField()
    changed_at = serializers.DateTimeField()


class CheckSerializer(serializers.Serializer[Any]):
    detail = serializers.CharField()


class StartedSerializer(serializers.Serializer[logins.StartedLogin]):
    secret = serializers.CharField()
    code = serializers.CharField()
    url = serializers.CharField()
    expires_in = serializers.IntegerField()


class IssuedSerializer(serializers.Serializer[logins.IssuedTokens]):
    token = serializers.CharField()
    refresh_token = serializers.CharField()
    expires_in = serializers.IntegerField()


class AccessView(AdministratorView):
    """From where the portal can be reached, and whether it has passwords."""

    @extend_schema(summary="Get the rules of access", responses=AccessSerializer)
    def get(self, request: Request) -> Response:
        return Response(AccessSerializer(Installation.objects.get()).data)

    @extend_schema(summary="Change the rules of access", request=AccessSpec, responses=AccessSerializer)
    def patch(self, request: Request) -> Response:
        return Response(AccessSerializer(save_access(principal_of(request), AccessSpec.parse(request.data))).data)


class ProviderViewSet(AdministratorView, NamedViewSet):
    queryset = Provider.objects.select_related("client_secret")
    serializer_class = ProviderSerializer
    noun = "provider"
    spec_class = ProviderSpec
    save = save_provider
    filter_sets = {"list": NAMED_FILTERS.extended_with(kind=choice_filter(Provider.Kind.values, "kind"))}

    def destroy(self, request: Request, name: str) -> Response:
        delete_provider(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Check a provider", request=None, responses=CheckSerializer)
    @action(detail=True, methods=["post"])
    @calls_out
    def check(self, request: Request, name: str) -> Response:
        """Calls the provider, and says what it found."""
        return Response({"detail": discovery.check_provider(self.get_object())})


class SecretViewSet(AdministratorView, NamedViewSet):
    queryset = Secret.objects.all()
    serializer_class = SecretSerializer
    noun = "secret"
    spec_class = SecretSpec
    save = save_secret
    filter_sets = {
        "list": FilterSet({"q": search_filter("name", "name")}, NAME_ORDER | {"changed_at": column_order("changed_at")})
    }

    def destroy(self, request: Request, name: str) -> Response:
        delete_secret(self.principal, self.get_object())
        return Response(status=204)


class _AnonymousView(BaseAPIView):
    authentication_classes = ()
    permission_classes = ()
    throttle_classes = ()


class LoginView(_AnonymousView):
    """Starts a login. Its owner types `code` at `url`, while the terminal asks `login/token/` with `secret`."""

    @extend_schema(summary="Start a terminal's login", request=LoginStart, responses={201: StartedSerializer})
    def post(self, request: Request) -> Response:
        started = logins.start_login(LoginStart.parse(request.data).machine, address_of(request))
        return Response(StartedSerializer(started).data, status=201)


class LoginTokenView(_AnonymousView):
    """Gives tokens for a login that was allowed, or for a refresh token. 202 means that it is not allowed yet."""

    @extend_schema(
        summary="Finish or refresh a terminal's login", request=LoginToken, responses={200: IssuedSerializer, 202: None}
    )
    def post(self, request: Request) -> Response:
        spec = LoginToken.parse(request.data)
        if spec.refresh_token:
            return Response(IssuedSerializer(logins.refresh_login(spec.refresh_token)).data)
        issued = logins.finish_login(spec.secret, address_of(request))
        return Response(IssuedSerializer(issued).data) if issued else Response(status=202)
