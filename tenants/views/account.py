"""One's own password, and letting a terminal sign in."""

import time
from typing import Any
from urllib.parse import quote

from django import forms
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.safestring import mark_safe
from django.views.decorators.cache import never_cache

from core.http.form_fields import TextField
from tenants.auth.callers import SIGNED_IN_AT, principal_of
from tenants.auth.principal import Principal
from tenants.models import Account, Grant, Identity
from tenants.services import logins, passwords
from tenants.services.access import access_settings
from tenants.services.lockout import has_working_password
from tenants.views.forms import SpecForm, handle_form
from turnwell.errors import Forbidden, Invalid, Refusal

RECENT = 15 * 60  # seconds since signing in, within which a password may be set


class PasswordForm(SpecForm):
    password = TextField(
        "New password", "At least 12 characters.", widget=forms.PasswordInput, strip=False, required=True
    )
    again = TextField("The same again", widget=forms.PasswordInput, strip=False, required=True)
    code = TextField("Code from the app", "Empty: the second factor stays as it is.")


def render_account(request: HttpRequest, **extra: Any) -> HttpResponse:
    """`extra` is what other apps have to show."""
    person = principal_of(request).account
    assert person
    context = {
        "grants": Grant.objects.held_by([person.pk]).in_full().order_by("scope__path"),
        "groups": person.groups.order_by("name"),
        "identity": Identity.objects.filter(account=person).first(),
        "may_use_password": passwords.may_use_password(person),
    }
    return render(request, "tenants/account.html", context | extra)


@never_cache
def password_page(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    assert principal.account
    if not passwords.may_use_password(person := principal.account):
        raise Forbidden("Your account does not sign in with a password.")
    if time.time() - request.session.get(SIGNED_IN_AT, 0) > RECENT:
        _refuse_old_session(principal, person)
    key = request.session.setdefault("totp_key", passwords.new_totp_key())

    def act(document: dict[str, Any]) -> HttpResponse:
        if document["password"] != document["again"]:
            raise Invalid.at("again", "The two are not the same.")
        passwords.set_password(principal, document["password"], key, document["code"] or "")
        auth.update_session_auth_hash(request, person)
        del request.session["totp_key"]
        messages.success(request, "Your password is set, and your other browsers are signed out.")
        return redirect("/account/")

    context = {"title": "Set a password", "button": "Set password", "back": "/account/", "key": key}
    return handle_form(
        request, PasswordForm(request), act, "tenants/password.html", picture=_qr(person.name, key), **context
    )


@never_cache
def allow_login(request: HttpRequest) -> HttpResponse:
    principal, code = principal_of(request), request.POST.get("code", "")
    context: dict[str, Any] = {"code": code}
    try:
        if request.method == "POST":
            context["login"] = logins.pending_login(principal, code)
            if "allow" in request.POST:
                logins.allow_login(principal, context["login"])
                messages.success(request, "The terminal is signed in. You can close this page.")
                return redirect("tokens")
    except Refusal as refusal:
        detail = " ".join(refusal.errors.get("code", [refusal.detail]))
        return render(request, "tenants/login.html", {"code": code, "refusal": detail}, status=refusal.status)
    return render(request, "tenants/login.html", context)


def _refuse_old_session(principal: Principal, person: Account) -> None:
    """An administrator without a password passes: they could not sign in again, and can make a link anyway."""
    rule = "A password can be set only just after signing in."
    if has_working_password(person, access_settings()):
        raise Forbidden(f"{rule} Sign out, sign in again, and come back.")
    if not principal.is_administrator:
        raise Forbidden(f"{rule} Ask an administrator for a new one-time link, open it, and come back.")


def _qr(name: str, key: str) -> str:
    import qrcode
    from qrcode.image.svg import SvgPathFillImage

    address = f"otpauth://totp/Turnwell:{quote(name)}?secret={key}&issuer=Turnwell"
    return mark_safe(qrcode.make(address, image_factory=SvgPathFillImage).to_string(encoding="unicode"))
