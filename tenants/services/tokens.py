"""API tokens and one-time sign-in links."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from tenants.entries import TokenEntry
from tenants.models import Account, Scope, SignInLink, Token
from tenants.principal import Principal
from tenants.services import audit
from turnwell.errors import Conflict

LINK_LIFETIME = timedelta(hours=1)
MAX_TOKENS = 100
_LAST_USE_PRECISION = timedelta(minutes=1)


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def mint_token(account: Account, name: str, expires_at: datetime | None = None) -> tuple[Token, str]:
    secret = f"tw_{secrets.token_urlsafe(32)}"
    return Token.objects.create(account=account, name=name, digest=_digest(secret), expires_at=expires_at), secret


@transaction.atomic
def create_token(principal: Principal, entry: TokenEntry) -> tuple[Token, str]:
    assert principal.account
    if principal.account.tokens.count() >= MAX_TOKENS:
        raise Conflict(f"You have the limit of {MAX_TOKENS} tokens. Revoke one first.")
    expires_at = timezone.now() + timedelta(seconds=entry.expires_in) if entry.expires_in else None
    audit.record(principal, "token.create", entry.name, Scope.objects.site(), new=entry.model_dump(exclude={"name"}))
    return mint_token(principal.account, entry.name, expires_at)


@transaction.atomic
def revoke_token(principal: Principal, token: Token) -> None:
    if Token.objects.visible_to(principal).filter(pk=token.pk).delete()[0]:
        audit.record(principal, "token.revoke", token.name, Scope.objects.site())


def account_for_token(secret: str) -> Account | None:
    now = timezone.now()
    token = Token.objects.select_related("account").filter(digest=_digest(secret), account__is_active=True).first()
    if not token or (token.expires_at and token.expires_at <= now):
        return None
    if not token.last_used_at or now - token.last_used_at > _LAST_USE_PRECISION:
        Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token.account


@transaction.atomic
def create_sign_in_link(principal: Principal, person: Account) -> str:
    """Replaces the person's earlier link, if it is unused."""
    principal.require_administrator("make a sign-in link")
    code = secrets.token_urlsafe(32)
    SignInLink.objects.filter(account=person).delete()
    SignInLink.objects.create(account=person, digest=_digest(code), expires_at=timezone.now() + LINK_LIFETIME)
    audit.record(principal, "sign-in-link.create", person.name, Scope.objects.site())
    # The code is in the query, which request logs leave out.
    return f"{settings.PUBLIC_URL}/sign-in/?code={code}"


@transaction.atomic
def redeem_sign_in_link(code: str, address: str | None) -> Account | None:
    links = SignInLink.objects.filter(digest=_digest(code), expires_at__gt=timezone.now(), account__is_active=True)
    link = links.select_related("account").first()
    if not link or not SignInLink.objects.filter(pk=link.pk).delete()[0]:
        return None
    audit.record(Principal.of(link.account, address), "person.sign-in", link.account.name, Scope.objects.site())
    return link.account
