"""Beginning a browser's session, and refusing to."""

import time
from datetime import timedelta
from typing import Any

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


def begin_session(request: HttpRequest, person: Account, way: str, target: str | None) -> HttpResponse:
    auth.login(request, person)
    for key in ACTING_ADMINISTRATOR, "sso":
        request.session.pop(key, None)
    request.session[SIGNED_IN_AT] = time.time()
    request.session.set_expiry(timezone.now() + timedelta(seconds=access_settings().session_lifetime))
    audit.record_sign_in(person, address_of(request), way)
    return redirect(safe_redirect_path(target))


def safe_redirect_path(target: str | None) -> str:
    return target if target and target.startswith("/") and url_has_allowed_host_and_scheme(target, None) else "/"


def sign_in_page(request: HttpRequest, status: int = 200, **context: Any) -> HttpResponse:
    offered = {"has_providers": Provider.objects.exists(), "has_passwords": access_settings().passwords}
    typed = {"email": request.POST.get("email", ""), "target": safe_redirect_path(request.GET.get("next"))}
    return render(request, "tenants/sign_in.html", offered | typed | context, status=status)


def refuse_sign_in(request: HttpRequest, refusal: Refusal, **context: Any) -> HttpResponse:
    audit.record_refusal(
        None, address_of(request), "person.sign-in-refused", request.POST.get("email") or request.path, refusal
    )
    return sign_in_page(request, 400 if refusal.status == 403 else refusal.status, refusal=refusal.detail, **context)


def render_external_redirect(request: HttpRequest, url: str, name: str) -> HttpResponse:
    """Not a redirect, since the content security policy lets no form lead to another site."""
    response = render(request, "tenants/leaving.html", {"url": url, "name": name})
    response["Refresh"] = f"0; url={iri_to_uri(url)}"
    return response


local = safe_redirect_path  # MOVED

leaving = render_external_redirect  # MOVED
