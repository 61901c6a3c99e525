"""Gives django-allauth our providers, and takes over once it has run the protocol. Its own tables stay empty."""

import re
from typing import Any, NoReturn

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialLogin
from django.http import HttpRequest
from django.utils import timezone
from requests import RequestException

from tenants.auth.callers import address_of
from tenants.auth.sessions import PROVIDER_SESSION, begin_session
from tenants.auth.sso import claims, discovery
from tenants.models import Provider
from tenants.services.identities import VerifiedClaims, account_for_claims
from turnwell.errors import Forbidden

_ALLAUTH_PROVIDERS = {Provider.Kind.OIDC.value: "openid_connect", Provider.Kind.SAML.value: "saml"}


class SsoAdapter(DefaultSocialAccountAdapter):
    """Every SSO route serves one provider, which its view has put in `request.provider`."""

    def list_apps(self, request: Any, provider: str | None = None, client_id: str | None = None) -> list[SocialApp]:
        return [_social_app(request.provider)]

    def populate_user(self, request: HttpRequest, sociallogin: SocialLogin, data: object) -> Any:
        return sociallogin.user

    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return False

    def pre_social_login(self, request: Any, sociallogin: SocialLogin) -> NoReturn:
        provider = request.provider
        person = account_for_claims(provider, _read_claims(provider, sociallogin.account), address_of(request))
        response = begin_session(request, person, f"provider {provider.name}", sociallogin.state.get("next"))
        if provider.is_oidc and provider.end_session:
            request.session[PROVIDER_SESSION] = (provider.pk, sociallogin.state.get("id_token"))
        raise ImmediateHttpResponse(response)

    def on_authentication_error(
        self,
        request: Any,
        provider: object,
        error: str | None = None,
        exception: Exception | None = None,
        extra_context: dict[str, Any] | None = None,
    ) -> NoReturn:
        if isinstance(exception, RequestException):
            cause = discovery.describe_error(exception)
            raise discovery.ProviderError(request.provider, f"failed during the sign-in: {cause}.")
        cause = _describe_failure(request, exception, extra_context or {})
        raise Forbidden(f"The sign-in through {request.provider.name} failed: {cause}")


def _social_app(provider: Provider) -> SocialApp:
    if provider.is_oidc:
        settings = {
            "server_url": discovery.configuration_url(provider),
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
        provider=_ALLAUTH_PROVIDERS[provider.kind],
        provider_id=provider.name,
        name=provider.name,
        client_id=provider.client_id if provider.is_oidc else provider.name,
        secret=provider.client_secret.reveal() if provider.is_oidc and provider.client_secret else "",
        settings=settings,
    )


def _read_claims(provider: Provider, account: SocialAccount) -> VerifiedClaims:
    if not provider.is_oidc:
        return claims.from_saml(provider, account.uid, account.extra_data, timezone.now())
    id_token = account.extra_data.get("id_token")
    userinfo = account.extra_data.get("userinfo") or {}
    if not id_token:
        raise Forbidden(f"Provider {provider.name} sent no ID token. An administrator can allow it the scope openid.")
    if userinfo and userinfo.get("sub") != id_token.get("sub"):
        raise Forbidden(f"Provider {provider.name} named one person in its ID token, and another in userinfo.")
    merged = id_token | {key: value for key, value in userinfo.items() if value is not None}
    if "email" in userinfo and userinfo["email"] != id_token.get("email"):
        # The ID token's `email_verified` is about the ID token's address, and must not vouch for this other one.
        merged["email_verified"] = userinfo.get("email_verified")
    return claims.from_oidc(provider, merged, timezone.now())


def _describe_failure(request: HttpRequest, exception: Exception | None, context: dict[str, Any]) -> str:
    saml_reason = context.get("saml_last_error_reason")
    if saml_reason:
        advice = "An administrator can compare its issuer, certificate and addresses."
        return f"{str(saml_reason)[:300].rstrip('.')}. {advice}"
    if exception and exception.__cause__:
        return f"its ID token is not valid: {exception.__cause__}. An administrator can check `issuer` and the clocks."
    if exception:
        # Only the error's code is repeated. The rest of the response could hold the code or the client's secret.
        match = re.search(r'"error"\s*:\s*"(\w{1,50})"', str(exception))
        error_code = f" ({match[1]})" if match else ""
        advice = "An administrator can check the client's id and secret, and its redirect address."
        return f"it would not give tokens{error_code}. {advice}"
    error = request.GET.get("error")
    if "state" in context and error:
        return f"it answered {error[:50]}. {request.GET.get('error_description', '')[:300]}".strip()
    return "it was not started here, in this browser, or took too long. Try again."
