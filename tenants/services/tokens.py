"""Makes, checks and revokes API tokens and one-time sign-in links."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from core.db.sql import fetch_instances
from tenants import signals
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.models import Account, CustomRole, Scope, SignInLink, Token
from tenants.services import audit, sponsorship
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import TokenSpec
from turnwell.errors import Conflict, Forbidden, Invalid, InvalidToken, Unauthenticated, quoted, unknown_name_message

TOKEN_PREFIX = "tw_"
LINK_LIFETIME = timedelta(hours=1)
MAX_TOKENS = 100  # of one account
_LAST_USE_PRECISION = timedelta(minutes=1)
_ACTIVE_ACCOUNT_SQL = """
    id = %s AND is_active AND NOT EXISTS (
        SELECT 1 FROM tenants_account person WHERE person.id = tenants_account.answers_to_id AND NOT person.is_active
    )
"""


def new_secret() -> str:
    return f"{TOKEN_PREFIX}{secrets.token_urlsafe(32)}"


def digest_of(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def mint_token(account: Account, name: str, **fields: object) -> tuple[Token, str]:
    """Returns a new token and its secret. Unlike `create_token`, it checks nothing and writes no audit entry."""
    secret = new_secret()
    return Token.objects.create(account=account, name=name, digest=digest_of(secret), **fields), secret


def require_room_for_a_token(account: Account) -> None:
    """First deletes the account's expired logins, which nobody would think of revoking."""
    account.tokens.filter(expires_at__lt=timezone.now()).exclude(refresh_digest="").delete()
    if account.tokens.count() >= MAX_TOKENS:
        raise Conflict(f"{account.name} has the limit of {MAX_TOKENS} tokens. Revoke one first.")


@transaction.atomic
def create_token(principal: Principal, spec: TokenSpec, account: Account | None = None) -> tuple[Token, str]:
    """Returns a token and its secret. For a service account, call `members.require_may_issue_token` first."""
    account = account or principal.account
    assert account
    if principal.is_limited:
        raise Forbidden("A token with a scope cannot make tokens. Use the API tokens page.")
    require_room_for_a_token(account)
    role = (spec.role or "").lower()
    roles = CustomRole.objects.of_the_site().with_built_in()  # a department could widen its own role at any time
    if role and role not in roles:
        raise Invalid.at("role", unknown_name_message("role", role, roles))
    secret = new_secret()
    token = Token(
        account=account,
        name=spec.name,
        digest=digest_of(secret),
        role=role,
        scope=resolve_scope(principal, spec) if spec.project or spec.department else None,
        expires_at=timezone.now() + timedelta(seconds=spec.expires_in) if spec.expires_in else None,
    )
    sponsorship.sponsor_token(principal, token)
    token.save()
    new = {"account": account.name, **spec.model_dump(exclude={"name"}, exclude_none=True)}
    audit.record(principal, "token.create", spec.name, account.home, new=new)
    return token, secret


@transaction.atomic
def revoke_token(principal: Principal, token: Token) -> None:
    """Also revokes its descendants. The caller has checked that the principal owns it, or manages its account."""
    if not Token.objects.select_for_update().filter(pk=token.pk).first():
        return
    family = [token, *_descendants_of(token)]
    if principal.token_id != token.pk:  # a logout is no sign of a leak
        signals.tokens_revoked.send(None, account=token.account, tokens=family)
    Token.objects.filter(pk=token.pk).delete()
    for revoked in family:
        old = {"account": token.account.name}
        if revoked != token:
            old["with"] = token.name
        audit.record(principal, "token.revoke", revoked.name, token.account.home, old=old)


def find_unexpired_token(secret: str) -> Token | None:
    """Also records the token's use. Whether its sponsor's right still holds is for `require_valid_token` to say."""
    now = timezone.now()
    token = _token_of_active_account(secret)
    if not token or any(end and end <= now for end in (token.expires_at, token.fresh_until)):
        return None
    if not token.last_used_at or now - token.last_used_at > _LAST_USE_PRECISION:
        Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


def invalid_token_error(secret: str) -> InvalidToken:
    """For a secret that `find_unexpired_token` does not find. Whoever holds an expired token may learn that it is."""
    expired = Token.objects.filter(digest=digest_of(secret), expires_at__lte=timezone.now()).first()
    if not expired:
        return InvalidToken()
    return InvalidToken(f"The token {quoted(expired.name)} expired on {expired.expires_at:%Y-%m-%d at %H:%M} UTC.")


def require_valid_token(token: Token) -> CredentialValidity:
    """Raises if the token has stopped. What it returns has the sponsors and roles that were read for the check."""
    validity = CredentialValidity.of_tokens([token])
    reason = validity.why_token_stopped(token)
    if not reason:
        return validity
    if token.account.kind != Account.Kind.SERVICE:
        raise Unauthenticated(reason)
    if validity.why_account_stopped(token.account):
        advice = "A site administrator can hand the account over to somebody else."
    else:
        advice = "Give the account a new token."
    raise Unauthenticated(f"This token has stopped. {reason} {advice}")


def keys_lapse_at(account: Account) -> datetime | None:
    return CredentialValidity([account]).keys_lapse_at(account)


@transaction.atomic
def create_sign_in_link(principal: Principal, person: Account) -> str:
    """Returns the link's URL. It replaces any earlier link that the person has not used."""
    principal.require_administrator("make a sign-in link")
    if not person.is_active:
        raise Conflict(f"{person.name} is deactivated. Activate the account first.")
    sponsorship.require_lasting_token(principal, "a sign-in link")
    SignInLink.objects.filter(account=person).delete()
    expires_at = sponsorship.no_later_than(sponsorship.calling_token(principal), timezone.now() + LINK_LIFETIME)
    link = SignInLink(account=person, expires_at=expires_at)
    link.record_origin(principal)
    audit.record(principal, "sign-in-link.create", person.name, Scope.objects.site())
    return mint_sign_in_link(link)


def mint_sign_in_link(link: SignInLink) -> str:
    """Saves a new link with a fresh code, and returns its URL. It checks nothing and writes no audit entry."""
    code = secrets.token_urlsafe(32)
    link.digest = digest_of(code)
    link.save()
    # The code is in the query, which request logs leave out.
    return f"{settings.PUBLIC_URL}{reverse('sign-in')}?code={code}"


@transaction.atomic
def revoke_sign_in_link(principal: Principal, link: SignInLink) -> None:
    principal.require_administrator("revoke a sign-in link")
    deleted, _ = SignInLink.objects.filter(pk=link.pk).delete()
    if deleted:
        audit.record(principal, "sign-in-link.revoke", link.account.name, Scope.objects.site())


def redeem_sign_in_link(code: str) -> Account:
    links = SignInLink.objects.filter(digest=digest_of(code), expires_at__gt=timezone.now(), account__is_active=True)
    link = links.select_related("account", "made_by").first()
    # Of two requests with the same code, only the one that deletes the row signs in.
    if not link or not SignInLink.objects.filter(pk=link.pk).delete()[0]:
        raise Forbidden("That link is wrong, used or expired. Ask an administrator for another.")
    if _maker_has_lost_access(link):
        raise Forbidden("Whoever made that link has lost the access to make it. Ask an administrator for another.")
    return link.account


def _token_of_active_account(secret: str) -> Token | None:
    """With its account loaded. Every call to the API runs this."""
    for token in fetch_instances(Token, "digest = %s", digest_of(secret)):
        for account in fetch_instances(Account, _ACTIVE_ACCOUNT_SQL, token.account_id):
            token.account = account
            return token
    return None


def _descendants_of(token: Token) -> list[Token]:
    """The tokens that were made with this one for its own account, and those made with them in turn."""
    family_ids = {token.pk}
    descendants = []
    for later in Token.objects.filter(account=token.account_id, pk__gt=token.pk).order_by("pk"):
        if later.parent_id in family_ids:
            family_ids.add(later.pk)
            descendants.append(later)
    return descendants


def _maker_has_lost_access(link: SignInLink) -> bool:
    if not link.made_by:
        return False
    if link.made_with_token_id:
        token = Token.objects.unexpired().filter(pk=link.made_with_token_id).first()
        if not token or CredentialValidity.of_tokens([token]).why_token_stopped(token):
            return True
    return not Principal.of(link.made_by).is_administrator
