"""Gives django-allauth our providers, and takes over once it has done the protocol. Its own accounts stay empty."""

import re
from typing import Any, NoReturn

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialApp
from django.http import HttpRequest
from django.utils import timezone
from requests import RequestException

from tenants.auth.callers import address_of
from tenants.auth.sessions import begin_session
from tenants.auth.sso import claims, discovery
from tenants.models import Provider
from tenants.services.identities import Vouched, resolve
from turnwell.errors import Forbidden

_KINDS = {Provider.Kind.OIDC.value: "openid_connect", Provider.Kind.SAML.value: "saml"}


class SsoAdapter(DefaultSocialAccountAdapter):
    def list_apps(self, request: HttpRequest, provider: str | None = None, client_id: str | None = None) -> list[Any]:
        """A route serves one provider, which its view has put on the request."""
        return [_app(request.provider)]  # type: ignore[attr-defined]

    def populate_user(self, request: HttpRequest, sociallogin: Any, data: object) -> Any:
        return sociallogin.user

    def is_open_for_signup(self, request: HttpRequest, sociallogin: Any) -> bool:
        return False

    def pre_social_login(self, request: Any, sociallogin: Any) -> NoReturn:
        provider = request.provider
        person = resolve(provider, _vouched(provider, sociallogin.account), address_of(request))
        response = begin_session(request, person, f"provider {provider.name}", sociallogin.state.get("next"))
        if provider.is_oidc and provider.end_session:
            request.session["sso"] = provider.pk, sociallogin.state.get("id_token")
        raise ImmediateHttpResponse(response)

    def on_authentication_error(
        self, request: Any, provider: Any, error: Any = None, exception: Any = None, extra_context: Any = None
    ) -> NoReturn:
        ours, context = request.provider, extra_context or {}
        if isinstance(exception, RequestException):
            raise discovery.ProviderTrouble(ours, f"failed during the sign-in: {discovery.describe(exception)}.")
        raise Forbidden(f"The sign-in through {ours.name} failed: {_cause(request, exception, context)}")


def _app(provider: Provider) -> Any:
    if provider.is_oidc:
        settings = {
            "server_url": f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
            "openid_configuration_overrides": {"issuer": provider.issuer},
            "oauth_pkce_enabled": True,
            "scope": provider.scopes,
            "fetch_userinfo": provider.userinfo,
        }
    else:
        settings = {
            "idp": {"entity_id": provider.issuer, "sso_url": provider.sso_url, "x509cert": provider.certificate},
            "attribute_mapping": {},
            "advanced": {"allow_single_label_domains": True, "want_attribute_statement": False},
        }
    return SocialApp(
        provider=_KINDS[provider.kind],
        provider_id=provider.name,
        name=provider.name,
        client_id=provider.client_id if provider.is_oidc else provider.name,
        secret=provider.client_secret.reveal() if provider.is_oidc and provider.client_secret else "",
        settings=settings,
    )


def _vouched(provider: Provider, account: Any) -> Vouched:
    if not provider.is_oidc:
        return claims.from_saml(provider, account.uid, account.extra_data, timezone.now())
    id_token, userinfo = account.extra_data.get("id_token"), account.extra_data.get("userinfo")
    if not id_token:
        raise Forbidden(f"Provider {provider.name} sent no ID token. An administrator can allow it the scope openid.")
    if userinfo and userinfo.get("sub") != id_token.get("sub"):
        raise Forbidden(f"Provider {provider.name} named one person in its ID token, and another in userinfo.")
    merged = id_token | {key: value for key, value in (userinfo or {}).items() if value is not None}
    if userinfo and userinfo.get("email", id_token.get("email")) != id_token.get("email"):
        merged["email_verified"] = userinfo.get("email_verified")
    return claims.from_oidc(provider, merged, timezone.now())


def _cause(request: HttpRequest, exception: Exception | None, context: dict[str, Any]) -> str:
    if reason := context.get("saml_last_error_reason"):
        return f"{str(reason)[:300].rstrip('.')}. An administrator can compare its issuer, certificate and addresses."
    if exception and exception.__cause__:
        return f"its ID token is not valid: {exception.__cause__}. An administrator can check `issuer` and the clocks."
    if exception:
        # The provider's answer is not repeated, since it could hold the code or the client's secret.
        code = re.search(r'"error"\s*:\s*"(\w{1,50})"', str(exception))
        advice = "An administrator can check the client's id and secret, and its redirect address."
        return f"it would not give tokens{f' ({code[1]})' if code else ''}. {advice}"
    if "state" in context and (error := request.GET.get("error")):
        return f"it answered {error[:50]}. {request.GET.get('error_description', '')[:300]}".strip()
    return "it was not started here, in this browser, or took too long. Try again."


Adapter = SsoAdapter  # MOVED
