"""`turnwell login`: the terminal shows a code, its owner types that into any browser, and the terminal gets tokens."""

import re
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from tenants.auth import rate_limits
from tenants.auth.principal import Principal
from tenants.models import PendingLogin, Scope, Token
from tenants.services import audit
from tenants.services.tokens import digest_of, new_secret, require_room_for_a_token, require_valid_token
from turnwell.errors import Invalid, Unauthenticated

CODE_LIFETIME = timedelta(minutes=10)
TOKEN_LIFETIME = timedelta(hours=1)
LOGIN_LIFETIME = timedelta(days=30)

_CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


@dataclass(frozen=True)
class StartedLogin:
    secret: str  # with which the terminal polls
    code: str  # which its owner types at `url`
    url: str
    expires_in: int  # seconds


@dataclass(frozen=True)
class IssuedTokens:
    token: str
    refresh_token: str
    expires_in: int  # seconds


def start_login(machine: str, address: str | None) -> StartedLogin:
    rate_limits.SIGN_INS.require(rate_limits.network_of(address))
    PendingLogin.objects.filter(expires_at__lt=timezone.now()).delete()
    secret = new_secret()
    code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8))
    PendingLogin.objects.create(
        digest=digest_of(secret), code=code, machine=machine, address=address, expires_at=timezone.now() + CODE_LIFETIME
    )
    return StartedLogin(
        secret=secret,
        code=f"{code[:4]}-{code[4:]}",
        url=settings.PUBLIC_URL + reverse("login"),
        expires_in=int(CODE_LIFETIME.total_seconds()),
    )


def find_pending_login(principal: Principal, typed_code: str) -> PendingLogin:
    rate_limits.LOGIN_CODES.require(principal.name)
    code = re.sub("[^A-Z]", "", typed_code.upper())
    login = PendingLogin.objects.filter(code=code, account=None, expires_at__gt=timezone.now()).first()
    if not login:
        raise Invalid.at("code", "No terminal is waiting with that code. Check it, or run `turnwell login` again.")
    rate_limits.LOGIN_CODES.refund(principal.name)
    return login


@transaction.atomic
def allow_login(principal: Principal, login: PendingLogin) -> None:
    assert principal.account
    require_room_for_a_token(principal.account)
    waiting = PendingLogin.objects.filter(pk=login.pk, account=None)
    if waiting.update(account=principal.account, made_by=principal.account, made_with=principal.signed_in_with):
        new = {"machine": login.machine, "from": login.address}
        audit.record(principal, "person.allow-login", principal.name, Scope.objects.site(), new=new)


@transaction.atomic
def finish_login(secret: str, address: str | None) -> IssuedTokens | None:
    """None while nobody has allowed the login."""
    login = PendingLogin.objects.filter(digest=digest_of(secret), expires_at__gt=timezone.now()).first()
    if login and not login.account:
        return None
    # Of two requests with the same secret, only the one that deletes the row gets tokens.
    if not login or not login.account or not PendingLogin.objects.filter(pk=login.pk).delete()[0]:
        raise Unauthenticated("The code has expired. Run `turnwell login` again.")
    issued = _new_tokens()
    Token.objects.create(
        account=login.account,
        name=f"turnwell login on {login.machine}"[:200],
        expires_at=timezone.now() + LOGIN_LIFETIME,
        made_by=login.account,
        made_with=login.made_with,
        **_stored_fields(issued),
    )
    audit.record_sign_in(login.account, address, "turnwell login")
    return issued


def refresh_login(refresh_token: str) -> IssuedTokens:
    """Replaces both secrets, so a refresh token works only once."""
    logins = Token.objects.filter(refresh_digest=digest_of(refresh_token), expires_at__gt=timezone.now())
    for login in logins.select_related("account"):
        require_valid_token(login)
    issued = _new_tokens()
    if not logins.update(**_stored_fields(issued)):
        raise Unauthenticated("Your login has expired or was revoked. Run `turnwell login` again.")
    return issued


def _new_tokens() -> IssuedTokens:
    return IssuedTokens(token=new_secret(), refresh_token=new_secret(), expires_in=int(TOKEN_LIFETIME.total_seconds()))


def _stored_fields(issued: IssuedTokens) -> dict[str, str | datetime]:
    return {
        "digest": digest_of(issued.token),
        "refresh_digest": digest_of(issued.refresh_token),
        "fresh_until": timezone.now() + TOKEN_LIFETIME,
    }
