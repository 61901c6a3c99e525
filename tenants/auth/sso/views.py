"""The routes that a provider sends browsers to. django-allauth is imported on first use, since SAML is slow to load."""

from collections.abc import Callable
from functools import wraps
from urllib.parse import urlencode, urlsplit

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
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

_MAX_SAML_RESPONSE_LENGTH = 2**20


def authorization_url(request: HttpRequest, provider: Provider, email: str, next_path: str) -> str:
    """Where to send the browser to sign in. The sign-in's state is stored in the session."""
    from allauth.socialaccount.adapter import get_adapter

    _prepare_request(request, provider)
    options = {}
    if provider.is_oidc:
        discovery.fetch_configuration(provider)  # raises a plain error if the provider is down or set up wrongly
        options = {"auth_params": {"login_hint": email}}
    allauth_provider = get_adapter().get_app(request, provider.name).get_provider(request)
    return str(allauth_provider.redirect(request, "login", next_url=next_path, **options)["Location"])


def end_session_url(provider_id: int, id_token: str | None) -> str | None:
    """Where to send the browser to sign out at the provider too. None if that is not wanted, or not possible."""
    provider = Provider.objects.filter(pk=provider_id, end_session=True).first()
    if not provider:
        return None
    try:
        endpoint = str(discovery.fetch_configuration(provider).get("end_session_endpoint"))
    except Refusal:
        return None
    if urlsplit(endpoint).scheme not in ("http", "https"):
        return None
    query = {
        "client_id": provider.client_id,
        "id_token_hint": id_token or "",
        "post_logout_redirect_uri": settings.PUBLIC_URL + reverse("sign-in"),
    }
    separator = "&" if "?" in endpoint else "?"
    return f"{endpoint}{separator}{urlencode(query)}"


def _prepare_request(request: HttpRequest, provider: Provider) -> None:
    """Tells the adapter which provider is meant, and gives the request the portal's public scheme and host.

    django-allauth builds its URLs from the request, and they must be the public ones whatever a proxy has passed on.
    Django keeps the scheme and host from the first `build_absolute_uri`, so nothing may call that before this.
    """
    request.provider = provider  # type: ignore[attr-defined]
    public_url = urlsplit(settings.PUBLIC_URL)
    request.META["HTTP_HOST"] = public_url.netloc
    if isinstance(request, ASGIRequest):
        request.scope = {**request.scope, "scheme": public_url.scheme}
    else:
        request.META["wsgi.url_scheme"] = public_url.scheme


def _provider_view(kind: Provider.Kind) -> Callable[[View], View]:
    """Finds the provider that the URL names, limits the rate, and shows any failure on the sign-in page."""

    def decorate(view: View) -> View:
        @login_not_required
        @never_cache
        @wraps(view)
        def wrapper(request: HttpRequest, **url_arguments: str) -> HttpResponse:
            [name] = url_arguments.values()  # django-allauth calls it one thing for OIDC, and another for SAML
            provider = Provider.objects.filter(kind=kind).called(name).first()
            if not provider:
                raise NotFound("There is no such provider. An administrator can check the address that it was given.")
            _prepare_request(request, provider)
            try:
                rate_limits.SIGN_INS.require(rate_limits.network_of(address_of(request)))
                return view(request, provider.name)
            except PermissionDenied:
                return refuse_sign_in(request, Forbidden("This sign-in was not started in this browser. Try again."))
            except Refusal as refusal:
                return refuse_sign_in(request, refusal)
            except (KeyError, ValueError, SyntaxError, AttributeError, TypeError) as error:  # lxml raises SyntaxError
                cause = f"sent an answer that cannot be read ({type(error).__name__}). Is it set up for {kind.label}?"
                return refuse_sign_in(request, Forbidden(f"Provider {provider.name} {cause}"))

        return wrapper

    return decorate


@require_GET
@_provider_view(Provider.Kind.OIDC)
def oidc_callback(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.openid_connect.views import callback

    return callback(request, name)


@csrf_exempt
@require_POST
@_provider_view(Provider.Kind.SAML)
def saml_acs(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.saml.views import acs

    if len(request.POST.get("SAMLResponse", "")) > _MAX_SAML_RESPONSE_LENGTH:
        raise Forbidden("The provider's answer is larger than the limit of 1 MiB.")
    return acs(request, organization_slug=name)


@require_GET
@_provider_view(Provider.Kind.SAML)
def saml_finish(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.saml.views import finish_acs

    return finish_acs(request, organization_slug=name)


@require_GET
@_provider_view(Provider.Kind.SAML)
def saml_metadata(request: HttpRequest, name: str) -> HttpResponse:
    from allauth.socialaccount.providers.saml.views import metadata

    return metadata(request, organization_slug=name)


@require_GET
@_provider_view(Provider.Kind.SAML)
def saml_logout(request: HttpRequest, name: str) -> HttpResponse:
    """The SAML metadata has to name a sign-out URL. A GET must not end a session, so this only points to the menu."""
    raise Forbidden("This portal takes no SAML sign-out. Use Sign out in its menu.")
