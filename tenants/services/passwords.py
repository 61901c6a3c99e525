"""Local passwords and one-time codes, for people whom no provider speaks for."""

import base64
import hmac
import secrets
import time

from django.contrib.auth import password_validation
from django.contrib.auth.hashers import make_password
from django.core.exceptions import ValidationError
from django.db import transaction

from core.crypto import decrypt, encrypt
from tenants.auth import rate_limits
from tenants.auth.principal import Principal
from tenants.models import Account, Identity, Provider, Scope
from tenants.services import audit
from tenants.services.access import access_settings
from turnwell.errors import Forbidden, Invalid

MAX_PASSWORD = 1000
_STEP = 30


def may_use_password(person: Account) -> bool:
    """An administrator keeps theirs until their provider has worked for them, since it may be set up wrongly."""
    if not access_settings().passwords or Identity.objects.filter(account=person).exists():
        return False
    if not Provider.objects.owning(person.name):
        return True
    return person.has_usable_password() and Principal.of(person).is_administrator


def check_password(email: str, password: str, code: str, address: str | None) -> Account:
    """The answer is the same whichever part is wrong, and whether or not the account exists."""
    limits = (
        (rate_limits.PASSWORDS_FROM_ADDRESS, rate_limits.network_of(address)),
        (rate_limits.PASSWORDS_FOR_ACCOUNT, email.lower()),
    )
    for rate, who in limits:
        rate.require(who)
    person = Account.objects.people().filter(is_active=True).called(email).first()
    if not person:
        make_password(password)  # so that it takes as long
    elif person.check_password(password) and may_use_password(person) and _second_factor_holds(person, code):
        for rate, who in limits:
            rate.forgive(who)
        return person
    raise Forbidden("The email address, the password or the code is wrong. An administrator can send you a link.")


def new_totp_key() -> str:
    return base64.b32encode(secrets.token_bytes(20)).decode()


@transaction.atomic
def set_password(principal: Principal, password: str, totp_key: str, code: str) -> None:
    """With a `code`, the key becomes the second factor. Without, the one that was there stays."""
    person = principal.account
    assert person
    if not may_use_password(person):
        raise Forbidden("Your account does not sign in with a password.")
    if len(password) > MAX_PASSWORD:
        raise Invalid.at("password", f"A password has at most {MAX_PASSWORD:,} characters.")
    try:
        password_validation.validate_password(password, person)
    except ValidationError as error:
        raise Invalid({"password": error.messages}) from None
    if code:
        if not (step := _step_of(totp_key, code)):
            raise Invalid.at("code", "That is not the code that the app should show now. Is the phone's clock right?")
        person.totp_sealed, person.totp_step = encrypt(totp_key), step
    elif access_settings().require_totp and not person.totp_sealed:
        raise Invalid.at("code", "This portal wants a second factor. Scan the picture, and type the code.")
    person.set_password(password)
    person.save(update_fields=["password", "totp_sealed", "totp_step"])
    audit.record(
        principal, "person.password", person.name, Scope.objects.site(), new={"totp": bool(person.totp_sealed)}
    )


def _second_factor_holds(person: Account, code: str) -> bool:
    if not person.totp_sealed:
        return not access_settings().require_totp
    step = _step_of(decrypt(person.totp_sealed), code)
    # A code works once.
    return bool(step and Account.objects.filter(pk=person.pk, totp_step__lt=step).update(totp_step=step))


def _step_of(key: str, code: str) -> int | None:
    from cryptography.hazmat.primitives.hashes import SHA1
    from cryptography.hazmat.primitives.twofactor.totp import TOTP

    totp, typed = TOTP(base64.b32decode(key), 6, SHA1(), _STEP), code.replace(" ", "").encode(errors="replace")
    now = int(time.time() // _STEP)
    return next(
        (step for step in (now, now - 1, now + 1) if hmac.compare_digest(totp.generate(step * _STEP), typed)), None
    )
