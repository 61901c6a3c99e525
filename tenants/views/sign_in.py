from urllib.parse import parse_qs

from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from tenants.auth import rate_limits
from tenants.auth.callers import address_of, principal_of
from tenants.auth.sessions import (
    begin_session,
    refuse_sign_in,
    render_external_redirect,
    safe_redirect_path,
    sign_in_page,
)
from tenants.auth.sso.views import authorization_url, end_session_url
from tenants.models import Provider, Scope
from tenants.services import audit
from tenants.services.access import access_settings
from tenants.services.passwords import check_password
from tenants.services.tokens import redeem_sign_in_link
from turnwell.errors import Forbidden, Refusal


@login_not_required
@never_cache
def sign_in(request: HttpRequest) -> HttpResponse:
    target = safe_redirect_path(request.GET.get("next"))
    # Not on HEAD, with which mail scanners try links.
    code = request.GET.get("code") if request.method == "GET" else None
    if request.method != "POST" and not code:
        return redirect(target) if request.user.is_authenticated else sign_in_page(request)
    typed = {name: request.POST.get(name, "").replace("\0", "") for name in ("email", "password", "code", "link")}
    email = typed["email"].strip()[:254]
    try:
        rate_limits.SIGN_INS.require(rate_limits.network_of(address_of(request)))
        if code or "link" in request.POST:
            pasted = typed["link"].strip()
            person = redeem_sign_in_link(code or parse_qs(pasted.partition("?")[2]).get("code", [pasted])[0])
            return begin_session(request, person, "one-time link", target)
        wants_password = "password" in request.POST or "with_password" in request.POST
        provider = Provider.objects.owning(email)
        if provider and not (wants_password and access_settings().passwords):
            return render_external_redirect(
                request, authorization_url(request, provider, email, target), provider.title or provider.name
            )
        if not access_settings().passwords:
            raise Forbidden("No provider is connected for that address's domain. Use your work address.")
        if "password" not in request.POST:
            return sign_in_page(request, asks_password=True)
        person = check_password(email, typed["password"], typed["code"], address_of(request))
        return begin_session(request, person, "password", target)
    except Refusal as refusal:
        if code and request.user.is_authenticated:
            return redirect(target)
        return refuse_sign_in(request, refusal, asks_password="password" in request.POST)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    principal, at_provider = principal_of(request), request.session.get("sso")
    with transaction.atomic():
        audit.record(principal, "person.sign-out", principal.name, Scope.objects.site())
    auth.logout(request)
    url = end_session_url(*at_provider) if at_provider else None
    return render_external_redirect(request, url, "your provider") if url else redirect("sign-in")
