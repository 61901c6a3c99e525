"""The pages for one's own account and password, and for letting a terminal sign in."""

from typing import Any
from urllib.parse import quote

from django import forms
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.safestring import SafeString, mark_safe
from django.views.decorators.cache import never_cache

from core.http.form_fields import TextField
from tenants.auth.callers import SIGNED_IN_AT, principal_of
from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services import logins, passwords
from tenants.services.access import access_settings
from tenants.services.last_administrator import has_working_password
from tenants.views.forms import SpecForm, handle_form
from tenants.views.people import roles_context
from turnwell.errors import Forbidden, Invalid, Refusal

RECENT_SIGN_IN_SECONDS = 15 * 60  # a password may be set only this soon after signing in


class PasswordForm(SpecForm):
    password = TextField(
        "New password", "At least 12 characters.", widget=forms.PasswordInput, strip=False, required=True
    )
    again = TextField("The same again", widget=forms.PasswordInput, strip=False, required=True)
    code = TextField("Code from the app", "Empty: the second factor stays as it is.")


def render_account(request: HttpRequest, **extra: object) -> HttpResponse:
    """The view is in `portal.offboarding`, which passes what higher apps have to show as `extra`."""
    person = principal_of(request).account
    assert person
    context = {**roles_context(person), "may_use_password": passwords.may_use_password(person), **extra}
    return render(request, "tenants/account.html", context)


@never_cache
def set_password(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    person = principal.account
    assert person
    passwords.require_may_use_password(person)
    if timezone.now().timestamp() - request.session.get(SIGNED_IN_AT, 0) > RECENT_SIGN_IN_SECONDS:
        _refuse_old_session(principal, person)
    totp_key = request.session.setdefault("totp_key", passwords.new_totp_key())

    def save(document: dict[str, Any]) -> HttpResponse:
        if document["password"] != document["again"]:
            raise Invalid.at("again", "The two passwords are not the same. Type them again.")
        passwords.set_password(principal, document["password"], totp_key, document["code"] or "")
        auth.update_session_auth_hash(request, person)
        del request.session["totp_key"]
        messages.success(request, "Your password is set, and your other browsers are signed out.")
        return redirect("account")

    return handle_form(
        request,
        PasswordForm(request),
        save,
        "tenants/password.html",
        title="Set a password",
        button="Set password",
        back=reverse("account"),
        key=totp_key,
        picture=_totp_qr_code(person.name, totp_key),
    )


@never_cache
def allow_login(request: HttpRequest) -> HttpResponse:
    """The first POST shows which terminal has that code. The second, with `allow`, signs that terminal in."""
    principal = principal_of(request)
    code = request.POST.get("code", "")
    login = None
    try:
        if request.method == "POST":
            login = logins.find_pending_login(principal, code)
            if "allow" in request.POST:
                logins.allow_login(principal, login)
                messages.success(request, "The terminal is signed in. You can close this page.")
                return redirect("tokens")
    except Refusal as refusal:
        detail = " ".join(refusal.errors.get("code", [refusal.detail]))
        return render(request, "tenants/login.html", {"code": code, "refusal": detail}, status=refusal.status)
    return render(request, "tenants/login.html", {"code": code, "login": login})


def _refuse_old_session(principal: Principal, person: Account) -> None:
    """An administrator without a password passes: they could not sign in again, and can make a link anyway."""
    rule = "A password can be set only just after signing in."
    if has_working_password(person, access_settings()):
        raise Forbidden(f"{rule} Sign out, sign in again, and come back.")
    if not principal.is_administrator:
        raise Forbidden(f"{rule} Ask an administrator for a new one-time link, open it, and come back.")


def _totp_qr_code(email: str, key: str) -> SafeString:
    import qrcode
    from qrcode.image.svg import SvgPathFillImage

    uri = f"otpauth://totp/Turnwell:{quote(email)}?secret={key}&issuer=Turnwell"
    return mark_safe(qrcode.make(uri, image_factory=SvgPathFillImage).to_string(encoding="unicode"))
