"""Local passwords and TOTP codes, for people who have no identity provider."""

import base64
import hmac
import secrets

from django.contrib.auth import password_validation
from django.contrib.auth.hashers import make_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from core.crypto import decrypt, encrypt
from tenants.auth import rate_limits
from tenants.auth.principal import Principal
from tenants.models import Account, Identity, Provider, Scope
from tenants.services import audit
from tenants.services.access import access_settings
from turnwell.errors import Forbidden, Invalid

MAX_PASSWORD_LENGTH = 1000
_TOTP_STEP_SECONDS = 30


def may_use_password(person: Account) -> bool:
    """An administrator keeps a password until their provider has worked for them, since it may be set up wrongly."""
    if not access_settings().passwords or Identity.objects.filter(account=person).exists():
        return False
    if not Provider.objects.for_email(person.name):
        return True
    return person.has_usable_password() and Principal.of(person).is_administrator


def require_may_use_password(person: Account) -> None:
    if not may_use_password(person):
        raise Forbidden("Your account does not sign in with a password.")


def authenticate_with_password(email: str, password: str, code: str, address: str | None) -> Account:
    """The refusal is the same whichever part is wrong, and whether or not the account exists."""
    network = rate_limits.network_of(address)
    rate_limits.PASSWORDS_FROM_ADDRESS.require(network)
    rate_limits.PASSWORDS_FOR_ACCOUNT.require(email.lower())
    person = Account.objects.people().filter(is_active=True).called(email).first()
    if not person:
        make_password(password)  # so that the response takes as long as for an account that exists
    elif person.check_password(password) and may_use_password(person) and _verify_second_factor(person, code):
        rate_limits.PASSWORDS_FROM_ADDRESS.refund(network)
        rate_limits.PASSWORDS_FOR_ACCOUNT.refund(email.lower())
        return person
    raise Forbidden("The email address, the password or the code is wrong. An administrator can send you a link.")


def new_totp_key() -> str:
    return base64.b32encode(secrets.token_bytes(20)).decode()


@transaction.atomic
def set_password(principal: Principal, password: str, totp_key: str, code: str) -> None:
    """With a `code`, `totp_key` becomes the second factor. Without one, the second factor stays as it is."""
    person = principal.account
    assert person
    require_may_use_password(person)
    if len(password) > MAX_PASSWORD_LENGTH:
        raise Invalid.at("password", f"A password has at most {MAX_PASSWORD_LENGTH:,} characters.")
    try:
        password_validation.validate_password(password, person)
    except ValidationError as error:
        raise Invalid({"password": error.messages}) from None
    if code:
        step = _matching_step(totp_key, code)
        if not step:
            raise Invalid.at("code", "That is not the code that the app should show now. Is the phone's clock right?")
        person.totp_sealed = encrypt(totp_key)
        person.totp_step = step
    elif access_settings().require_totp and not person.totp_sealed:
        raise Invalid.at("code", "This portal wants a second factor. Scan the picture, and type the code.")
    person.set_password(password)
    person.save(update_fields=["password", "totp_sealed", "totp_step"])
    new = {"totp": bool(person.totp_sealed)}
    audit.record(principal, "person.password", person.name, Scope.objects.site(), new=new)


def _verify_second_factor(person: Account, code: str) -> bool:
    """Stores the code's time step, so that a code works only once."""
    if not person.totp_sealed:
        return not access_settings().require_totp
    step = _matching_step(decrypt(person.totp_sealed), code)
    return bool(step and Account.objects.filter(pk=person.pk, totp_step__lt=step).update(totp_step=step))


def _matching_step(key: str, code: str) -> int | None:
    """The time step for which the code is right: the current one or, since clocks differ, one beside it."""
    from cryptography.hazmat.primitives.hashes import SHA1
    from cryptography.hazmat.primitives.twofactor.totp import TOTP

    totp = TOTP(base64.b32decode(key), length=6, algorithm=SHA1(), time_step=_TOTP_STEP_SECONDS)
    typed = code.replace(" ", "").encode(errors="replace")
    current = int(timezone.now().timestamp() // _TOTP_STEP_SECONDS)
    for step in current, current - 1, current + 1:
        if hmac.compare_digest(totp.generate(step * _TOTP_STEP_SECONDS), typed):
            return step
    return None
