"""Ties a new credential to the right with which it is made. `tenants.auth.credential_validity` enforces the tie."""

from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from tenants.auth.principal import Principal, with_sponsors
from tenants.models import Account, Token
from turnwell.errors import Forbidden, Unauthenticated


def calling_token(principal: Principal) -> Token | None:
    """Locks the caller's token, so that nothing made with it escapes a revocation or a hand-over that is under way."""
    if not principal.token_id:
        return None
    token = Token.objects.select_for_update(no_key=True).filter(pk=principal.token_id).first()
    if not token:
        raise Unauthenticated("This token has just been revoked.")
    return token


def no_later_than(token: Token | None, expires_at: datetime) -> datetime:
    """Shortens the life of a credential to that of the token which makes it."""
    return min(expires_at, token.expires_at) if token and token.expires_at else expires_at


def require_lasting_token(principal: Principal, credential: str) -> None:
    """Call before making a credential that would outlive the caller's token, and the right which that token rests on.

    `credential` names it for the refusal, as in "a service account".
    """
    token = calling_token(principal)
    if token and token.is_retiring:
        raise Forbidden(
            f"This token cannot make {credential}, because it dates from before {principal.name} was handed over. "
            "Use a token that was made since."
        )
    if token and token.sponsor:
        raise Forbidden(
            f"This token cannot make {credential}, because it ends with the right of {token.sponsor.name}, who made "
            f"it, and {principal.name} does not. Use a token from the account's own sponsor, or another service "
            "account."
        )


def sponsor_service_account(principal: Principal, account: Account) -> None:
    """Call before the new account is saved."""
    require_lasting_token(principal, "a service account")
    account.record_origin(principal)
    account.sponsor = principal.account


def sponsor_token(principal: Principal, token: Token) -> None:
    """Call before the new token is saved. A token made with another of the same account inherits that one's limits."""
    token.record_origin(principal)
    if principal.account != token.account:
        require_lasting_token(principal, "a token for another account")
        if principal.account and principal.account.pk not in with_sponsors([token.account]):
            token.sponsor = principal.account
        return
    parent = calling_token(principal)
    if parent:
        token.parent = parent
        token.sponsor_id = parent.sponsor_id
        token.grace_until = parent.grace_until
        token.is_retiring = parent.is_retiring
        token.expires_at = no_later_than(parent, token.expires_at) if token.expires_at else parent.expires_at


def end_tokens_of(account: Account) -> None:
    _tokens_seen_by(account).delete()


def retire_tokens_of(account: Account, deadline: datetime) -> None:
    """For a hand-over: the tokens end by the deadline, and until then make nothing that would last longer."""
    tokens = _tokens_seen_by(account)
    tokens.exclude(expires_at__lte=deadline).update(expires_at=deadline)
    tokens.update(is_retiring=True)


def _tokens_seen_by(account: Account) -> QuerySet[Token]:
    """The account's own tokens, and those that it has made for other accounts."""
    return Token.objects.filter(Q(account=account) | Q(sponsor=account))


def end_grace(credentials: QuerySet[Any]) -> None:
    """Binds rows of any `Sponsored` model to their sponsors' rights from now on."""
    credentials.update(grace_until=None)
