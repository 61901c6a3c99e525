"""Whether a credential still works, and if not, why.

This is worked out at each use from the rights that hold then. So no code that takes a right away, by whatever means,
has to remember the credentials that rest on it.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django.conf import settings
from django.utils import timezone

from core.db.statements import prepared
from tenants.auth.principal import Principal, with_sponsors
from tenants.auth.roles import Permission
from tenants.models import Account, Identity, Installation, Scope, Token
from tenants.services.access import access_settings

# How long before a credential stops people are told. A team's automation outlasts its sponsor's own keys by as much,
# so that the team is told only once those have really lapsed.
NOTICE = timedelta(days=7)


class CredentialValidity:
    """Of these accounts and their sponsors, at one moment. A `why` method returns "" for what works."""

    def __init__(
        self, accounts: Collection[Account], at: datetime | None = None, installation: Installation | None = None
    ) -> None:
        self.at = at or timezone.now()
        self._installation = installation or access_settings()
        self._accounts = with_sponsors(accounts)

    @classmethod
    def of_tokens(
        cls, tokens: Collection[Token], at: datetime | None = None, installation: Installation | None = None
    ) -> "CredentialValidity":
        return cls(
            [account for token in tokens for account in (token.account, token.sponsor) if account], at, installation
        )

    def keys_lapse_at(self, account: Account) -> datetime | None:
        """When a person's tokens stop working, unless they sign in through SSO. That also brings them back."""
        signed_in_at = self._sign_ins.get(account.pk)
        return signed_in_at and self._installation.keys_lapse_at(signed_in_at)

    def warning_for(self, token: Token) -> str:
        """For somebody who only ever calls the API, and so sees no notification."""
        lapse_at = self.keys_lapse_at(token.account)
        if lapse_at and lapse_at <= self.at + lapse_notice(self._installation):
            advice = f"Sign in at {settings.PUBLIC_URL} to keep them."
            return f"Your tokens lapse at {lapse_at:%Y-%m-%d %H:%M} UTC, for want of a sign-in through SSO. {advice}"
        return ""

    def why_token_stopped(self, token: Token) -> str:
        if reason := self.why_account_stopped(token.account):
            return reason
        return "" if token.is_in_grace(self.at) else self.why_own_sponsor_fails(token)

    def why_own_sponsor_fails(self, token: Token) -> str:
        """Whatever its grace, and whatever has become of its account."""
        return self._why_sponsor_fails(token.sponsor, token.account) if token.sponsor else ""

    def why_account_stopped(self, account: Account) -> str:
        """Why none of its keys work."""
        if not account.is_active:
            return f"{account.name} is {'deactivated' if account.kind == Account.Kind.PERSON else 'deleted'}."
        lapse_at = self.keys_lapse_at(account)
        if lapse_at and lapse_at <= self.at:
            return (
                f"The tokens of {account.name} lapsed at {lapse_at:%Y-%m-%d %H:%M} UTC, for want of a sign-in through "
                f"SSO. Sign in at {settings.PUBLIC_URL}, and they work again."
            )
        if not account.rests_on_id or account.is_in_grace(self.at):
            return ""
        return self._why_sponsor_fails(self._accounts[account.rests_on_id], account)

    def why_right_ended(self, sponsor: Account, permission: Permission, scope: Scope) -> str:
        """For something other than an account that rests on a permission, such as a webhook."""
        if reason := self._why_absent(sponsor):
            return reason
        if not self.principals[sponsor.pk].can(permission, scope):
            return f"It rests on {sponsor.name}, whose right to it in {scope.label} has ended."
        return ""

    @cached_property
    def principals(self) -> dict[int, Principal]:
        return Principal.of_all(self._accounts.values(), self.at)

    def _why_sponsor_fails(self, sponsor: Account, service_account: Account) -> str:
        if reason := self._why_absent(sponsor):
            return reason
        if not self.principals[sponsor.pk].may_sponsor(service_account):
            return f"It rests on {sponsor.name}, whose right to manage {service_account.name} has ended."
        return ""

    def _why_absent(self, sponsor: Account) -> str:
        if sponsor.kind == Account.Kind.SERVICE:
            reason = self.why_account_stopped(sponsor)
            return reason and f"It rests on service account {sponsor.name}, which has stopped. {reason}"
        if not sponsor.is_active:
            return f"It rests on {sponsor.name}, who is deactivated."
        lapse_at = self.keys_lapse_at(sponsor)
        if lapse_at and lapse_at + NOTICE <= self.at:
            since = self._sign_ins[sponsor.pk]
            return f"It rests on {sponsor.name}, who has not signed in through SSO since {since:%Y-%m-%d}."
        return ""

    @cached_property
    def _sign_ins(self) -> dict[int, datetime]:
        return dict(_sign_ins_of({key for key, account in self._accounts.items() if account.kind == "person"}))


def lapse_notice(installation: Installation) -> timedelta:
    """How long before their keys lapse a person is told."""
    return min(NOTICE, timedelta(seconds=installation.seconds_until_keys_lapse) / 2)


@prepared
def _sign_ins_of(account_ids: Collection[int]) -> Any:
    return Identity.objects.filter(account__in=account_ids).values_list("account", "signed_in_at")
