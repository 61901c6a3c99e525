from urllib.parse import parse_qs

from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from tenants.callers import ACTING_ADMINISTRATOR, address_of
from tenants.services.tokens import redeem_sign_in_link


@login_not_required
@never_cache
def sign_in(request: HttpRequest) -> HttpResponse:
    pasted = request.POST.get("link", "").strip()
    code = parse_qs(pasted.partition("?")[2]).get("code", [pasted])[0]
    if request.method == "GET":  # not HEAD, with which mail scanners try links
        code = request.GET.get("code", "")
    if code and (person := redeem_sign_in_link(code, address_of(request))):
        auth.login(request, person)
        request.session.pop(ACTING_ADMINISTRATOR, None)
    elif not request.user.is_authenticated:
        refused = bool(code) or request.method == "POST"
        return render(request, "tenants/sign_in.html", {"refused": refused}, status=400 if refused else 200)
    target = request.GET.get("next", "/")
    return redirect(target if target.startswith("/") and url_has_allowed_host_and_scheme(target, None) else "/")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")
