"""`turnwell login`: the terminal shows a code, its owner types that into any browser, and the terminal gets tokens."""

import re
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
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

_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


@dataclass(frozen=True)
class Started:
    secret: str
    code: str
    url: str
    expires_in: int


@dataclass(frozen=True)
class Issued:
    token: str
    refresh_token: str
    expires_in: int


def start_login(machine: str, address: str | None) -> Started:
    rate_limits.SIGN_INS.require(rate_limits.network_of(address))
    PendingLogin.objects.filter(expires_at__lt=timezone.now()).delete()
    secret, code = new_secret(), "".join(secrets.choice(_LETTERS) for _ in range(8))
    expires_at = timezone.now() + CODE_LIFETIME
    PendingLogin.objects.create(
        digest=digest_of(secret), code=code, machine=machine, address=address, expires_at=expires_at
    )
    return Started(
        secret, f"{code[:4]}-{code[4:]}", f"{settings.PUBLIC_URL}/login/", int(CODE_LIFETIME.total_seconds())
    )


def pending_login(principal: Principal, typed: str) -> PendingLogin:
    rate_limits.LOGIN_CODES.require(principal.name)
    waiting = PendingLogin.objects.filter(account=None, expires_at__gt=timezone.now())
    if not (login := waiting.filter(code=re.sub("[^A-Z]", "", typed.upper())).first()):
        raise Invalid.at("code", "No terminal is waiting with that code. Check it, or run `turnwell login` again.")
    rate_limits.LOGIN_CODES.forgive(principal.name)
    return login


@transaction.atomic
def allow_login(principal: Principal, login: PendingLogin) -> None:
    assert principal.account
    require_room_for_a_token(principal.account)
    waiting = PendingLogin.objects.filter(pk=login.pk, account=None)
    if waiting.update(account=principal.account, made_by=principal.account, made_with=principal.means):
        new = {"machine": login.machine, "from": login.address}
        audit.record(principal, "person.allow-login", principal.name, Scope.objects.site(), new=new)


@transaction.atomic
def finish_login(secret: str, address: str | None) -> Issued | None:
    """None while nobody has allowed it."""
    login = PendingLogin.objects.filter(digest=digest_of(secret), expires_at__gt=timezone.now()).first()
    if login and not login.account:
        return None
    if not login or not login.account or not PendingLogin.objects.filter(pk=login.pk).delete()[0]:
        raise Unauthenticated("The code has expired. Run `turnwell login` again.")
    issued, values = _issue()
    name, expires_at = f"turnwell login on {login.machine}"[:200], timezone.now() + LOGIN_LIFETIME
    Token.objects.create(
        account=login.account,
        name=name,
        expires_at=expires_at,
        made_by=login.account,
        made_with=login.made_with,
        **values,
    )
    audit.record_sign_in(login.account, address, "turnwell login")
    return issued


def refresh_login(refresh_token: str) -> Issued:
    """Both secrets are replaced, so each works for one refresh."""
    issued, values = _issue()
    logins = Token.objects.filter(refresh_digest=digest_of(refresh_token), expires_at__gt=timezone.now())
    for login in logins.select_related("account"):
        require_valid_token(login)
    if not logins.update(**values):
        raise Unauthenticated("Your login has expired or was revoked. Run `turnwell login` again.")
    return issued


def _issue() -> tuple[Issued, dict[str, str | datetime]]:
    issued = Issued(new_secret(), new_secret(), int(TOKEN_LIFETIME.total_seconds()))
    digests = {"digest": digest_of(issued.token), "refresh_digest": digest_of(issued.refresh_token)}
    return issued, {**digests, "fresh_until": timezone.now() + TOKEN_LIFETIME}
