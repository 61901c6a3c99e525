"""Starts a browser's session, or shows the sign-in page again with the reason for refusing one."""

from datetime import timedelta

from django.contrib import auth
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.encoding import iri_to_uri
from django.utils.http import url_has_allowed_host_and_scheme

from tenants.auth.callers import ACTING_ADMINISTRATOR, SIGNED_IN_AT, address_of
from tenants.models import Account, Provider
from tenants.services import audit
from tenants.services.access import access_settings
from turnwell.errors import Refusal

# A session key. It holds the provider's id and the ID token, if signing out here also signs out there.
PROVIDER_SESSION = "sso"


def begin_session(request: HttpRequest, person: Account, method: str, next_path: str | None) -> HttpResponse:
    """`method` says for the audit log how the person signed in."""
    auth.login(request, person)
    request.session.pop(ACTING_ADMINISTRATOR, None)
    request.session.pop(PROVIDER_SESSION, None)
    request.session[SIGNED_IN_AT] = timezone.now().timestamp()
    request.session.set_expiry(timezone.now() + timedelta(seconds=access_settings().session_lifetime))
    audit.record_sign_in(person, address_of(request), method)
    return redirect(safe_redirect_path(next_path))


def safe_redirect_path(path: str | None) -> str:
    """The path, if it stays on this site. Otherwise the front page."""
    return path if path and path.startswith("/") and url_has_allowed_host_and_scheme(path, None) else "/"


def render_sign_in(
    request: HttpRequest, status: int = 200, *, asks_password: bool = False, **extra: object
) -> HttpResponse:
    """With both providers and passwords, the address comes first, since its domain says which of them applies."""
    has_providers = Provider.objects.exists()
    has_passwords = access_settings().passwords
    context = {
        "has_providers": has_providers,
        "has_passwords": has_passwords,
        "asks_password": has_passwords and (asks_password or not has_providers),
        "email": request.POST.get("email", ""),
        "target": safe_redirect_path(request.GET.get("next")),
        **extra,
    }
    return render(request, "tenants/sign_in.html", context, status=status)


def refuse_sign_in(request: HttpRequest, refusal: Refusal, *, asks_password: bool = False) -> HttpResponse:
    target = request.POST.get("email") or request.path
    audit.record_refusal(None, address_of(request), "person.sign-in-refused", target, refusal)
    status = 400 if refusal.status == 403 else refusal.status
    return render_sign_in(request, status, refusal=refusal.detail, asks_password=asks_password)


def render_external_redirect(request: HttpRequest, url: str, name: str) -> HttpResponse:
    """Uses a Refresh header, because the content security policy lets no form redirect to another site."""
    response = render(request, "tenants/leaving.html", {"url": url, "name": name})
    response["Refresh"] = f"0; url={iri_to_uri(url)}"
    return response
