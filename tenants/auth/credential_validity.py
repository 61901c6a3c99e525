"""Whether a credential still works, and if not, why.

A service account, a token for one, or a webhook "rests on" a sponsor: it works only while that account keeps the right
with which it was made. This is checked at every use, against the rights that hold then. So code that takes a right
away never has to find the credentials that rest on it.

A person's own tokens work while the account is active, and has signed in through SSO lately (`keys_lapse_after`). A
token that has expired or was revoked never gets this far: `find_unexpired_token` in `tenants.services.tokens` does not
find it. `tenants.api.authentication` calls both checks.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from django.conf import settings
from django.utils import timezone

from core.db.sql import fetch_by_ids
from tenants.auth.principal import Principal, with_sponsors
from tenants.auth.roles import Permission
from tenants.models import Account, Identity, Installation, Scope, Token
from tenants.services.access import access_settings

# How long before a credential stops people are warned. When a sponsor's own tokens lapse, their service accounts and
# webhooks work this much longer. So the team is warned only once those tokens have really lapsed.
NOTICE_PERIOD = timedelta(days=7)


class CredentialValidity:
    """Judges these accounts and their sponsors at one moment. A `why_` method returns "" for what works."""

    def __init__(
        self, accounts: Collection[Account], at: datetime | None = None, installation: Installation | None = None
    ) -> None:
        self.at = at or timezone.now()
        self._installation = installation or access_settings()
        self._accounts = with_sponsors(accounts)

    @classmethod
    def of_tokens(
        cls, tokens: Collection[Token], at: datetime | None = None, installation: Installation | None = None
    ) -> Self:
        accounts = [account for token in tokens for account in (token.account, token.sponsor) if account]
        return cls(accounts, at, installation)

    @cached_property
    def principals(self) -> dict[int, Principal]:
        return Principal.of_loaded(self._accounts, self.at)

    def keys_lapse_at(self, account: Account) -> datetime | None:
        """When a person's tokens stop working, unless they sign in through SSO. A later sign-in revives the tokens."""
        signed_in_at = self._sign_in_times.get(account.pk)
        return signed_in_at and self._installation.keys_lapse_at(signed_in_at)

    def lapse_warning(self, token: Token) -> str:
        """A warning for a response header, since somebody who only calls the API sees no notification."""
        lapse_at = self.keys_lapse_at(token.account)
        if not lapse_at or lapse_at > self.at + lapse_notice_period(self._installation):
            return ""
        return (
            f"Your tokens lapse at {lapse_at:%Y-%m-%d %H:%M} UTC, because you have not signed in through SSO lately. "
            f"Sign in at {settings.PUBLIC_URL} to keep them."
        )

    def why_token_stopped(self, token: Token) -> str:
        reason = self.why_account_stopped(token.account)
        if reason or token.is_in_grace(self.at):
            return reason
        return self.why_token_sponsor_fails(token)

    def why_token_sponsor_fails(self, token: Token) -> str:
        """Looks only at the token's own sponsor, and ignores its grace period and the state of its account."""
        return self._why_sponsor_fails(token.sponsor, token.account) if token.sponsor else ""

    def why_account_stopped(self, account: Account) -> str:
        """Why none of the account's tokens works."""
        if not account.is_active:
            return f"{account.name} is {'deactivated' if account.kind == Account.Kind.PERSON else 'deleted'}."
        lapse_at = self.keys_lapse_at(account)
        if lapse_at and lapse_at <= self.at:
            return (
                f"The tokens of {account.name} lapsed at {lapse_at:%Y-%m-%d %H:%M} UTC, because they have not signed "
                f"in through SSO lately. Sign in at {settings.PUBLIC_URL}, and they work again."
            )
        if not account.rests_on_id or account.is_in_grace(self.at):
            return ""
        return self._why_sponsor_fails(self._accounts[account.rests_on_id], account)

    def why_right_ended(self, sponsor: Account, permission: Permission, scope: Scope) -> str:
        """For a credential that is no account and rests on one permission of its sponsor, such as a webhook."""
        reason = self._why_sponsor_is_gone(sponsor)
        if not reason and not self.principals[sponsor.pk].can(permission, scope):
            return f"It rests on {sponsor.name}, whose right to it in {scope.label} has ended."
        return reason

    def _why_sponsor_fails(self, sponsor: Account, service_account: Account) -> str:
        reason = self._why_sponsor_is_gone(sponsor)
        if not reason and not self.principals[sponsor.pk].may_sponsor(service_account):
            return f"It rests on {sponsor.name}, whose right to manage {service_account.name} has ended."
        return reason

    def _why_sponsor_is_gone(self, sponsor: Account) -> str:
        if sponsor.kind == Account.Kind.SERVICE:
            reason = self.why_account_stopped(sponsor)
            return reason and f"It rests on service account {sponsor.name}, which has stopped. {reason}"
        if not sponsor.is_active:
            return f"It rests on {sponsor.name}, who is deactivated."
        lapse_at = self.keys_lapse_at(sponsor)
        if lapse_at and lapse_at + NOTICE_PERIOD <= self.at:
            signed_in_at = self._sign_in_times[sponsor.pk]
            return f"It rests on {sponsor.name}, who has not signed in through SSO since {signed_in_at:%Y-%m-%d}."
        return ""

    @cached_property
    def _sign_in_times(self) -> dict[int, datetime]:
        person_ids = [account.pk for account in self._accounts.values() if account.kind == Account.Kind.PERSON]
        identities = fetch_by_ids(Identity, person_ids, column="account_id")
        return {identity.account_id: identity.signed_in_at for identity in identities}


def lapse_notice_period(installation: Installation) -> timedelta:
    """How long before their tokens lapse a person is warned."""
    return min(NOTICE_PERIOD, timedelta(seconds=installation.seconds_until_keys_lapse) / 2)
