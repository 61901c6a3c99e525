"""The routes that a provider sends browsers to. django-allauth is imported on first use, since SAML is slow to load."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlencode, urlsplit

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_POST

from tenants.auth import rate_limits
from tenants.auth.callers import address_of
from tenants.auth.sessions import refuse_sign_in
from tenants.auth.sso import discovery
from tenants.models import Provider
from turnwell.errors import Forbidden, NotFound, Refusal

View = Callable[..., HttpResponse]


def authorization_url(request: HttpRequest, provider: Provider, email: str, target: str) -> str:
    from allauth.socialaccount.adapter import get_adapter

    _serve(request, provider)
    options = {}
    if provider.is_oidc:
        discovery.configuration(provider)
        options = {"auth_params": {"login_hint": email}}
    speaker = get_adapter().get_app(request, provider.name).get_provider(request)
    return str(speaker.redirect(request, "login", next_url=target, **options)["Location"])


def end_session_url(provider_id: int, id_token: str | None) -> str | None:
    provider = Provider.objects.filter(pk=provider_id, end_session=True).first()
    try:
        endpoint = provider and discovery.configuration(provider).get("end_session_endpoint")
    except Refusal:
        return None
    if not provider or urlsplit(str(endpoint)).scheme not in ("http", "https"):
        return None
    query = {"client_id": provider.client_id, "id_token_hint": id_token or ""}
    query["post_logout_redirect_uri"] = f"{settings.PUBLIC_URL}/sign-in/"
    return f"{endpoint}{'&' if '?' in str(endpoint) else '?'}{urlencode(query)}"


def _serve(request: Any, provider: Provider) -> None:
    request.provider = provider
    # Addresses are built from the request. They must be the public ones, whatever a proxy has passed on.
    request._get_scheme = lambda: urlsplit(settings.PUBLIC_URL).scheme
    request.META["HTTP_HOST"] = urlsplit(settings.PUBLIC_URL).netloc
    request.__dict__.pop("_current_scheme_host", None)


def _route(kind: Provider.Kind) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @login_not_required
        @never_cache
        @wraps(view)
        def route(request: HttpRequest, **names: str) -> HttpResponse:
            [name] = names.values()
            if not (provider := Provider.objects.filter(kind=kind).called(name).first()):
                raise NotFound("There is no such provider. An administrator can check the address that it was given.")
            _serve(request, provider)
            try:
                rate_limits.SIGN_INS.require(rate_limits.network_of(address_of(request)))
                return view(request, provider.name)
            except PermissionDenied:
                return refuse_sign_in(request, Forbidden("This sign-in was not started in this browser. Try again."))
            except Refusal as refusal:
                return refuse_sign_in(request, refusal)
            except (KeyError, ValueError, SyntaxError, AttributeError, TypeError) as error:  # lxml's is a SyntaxError
                cause = f"sent an answer that cannot be read ({type(error).__name__}). Is it set up for {kind.label}?"
                return refuse_sign_in(request, Forbidden(discovery.ProviderTrouble(provider, cause).detail))

        return route

    return decorate


@require_GET
@_route(Provider.Kind.OIDC)
def oidc_callback(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.openid_connect.views import callback

    return callback(request, name)


@csrf_exempt
@require_POST
@_route(Provider.Kind.SAML)
def saml_acs(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.saml.views import acs

    if len(request.POST.get("SAMLResponse", "")) > 2**20:
        raise Forbidden("The provider's answer is larger than the limit of 1 MiB.")
    return acs(request, organization_slug=name)


@require_GET
@_route(Provider.Kind.SAML)
def saml_finish(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.saml.views import finish_acs

    return finish_acs(request, organization_slug=name)


@require_GET
@_route(Provider.Kind.SAML)
def saml_metadata(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.saml.views import metadata

    return metadata(request, organization_slug=name)


@require_GET
@_route(Provider.Kind.SAML)
def saml_logout(request: HttpRequest, name: str) -> HttpResponse:
    """The metadata has to name such an address. A GET must not end a session, so this only shows the way."""
    raise Forbidden("This portal takes no SAML sign-out. Use Sign out in its menu.")
