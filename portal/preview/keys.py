"""Finds the keys, which are tokens and webhooks, that a change stops or makes expire earlier."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import QuerySet

from events.models import Webhook
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Installation, Token
from tenants.selectors.effects import Effect, EffectKind, summarize_labels
from turnwell.quantities import format_count

# Maps ("token" or "webhook", id) to a label, which is empty for a key that the principal may not see.
KeyLabels = dict[tuple[str, int], str]


class KeysWatcher:
    def __init__(self, principal: Principal, *, only_own: bool) -> None:
        self.principal = principal
        self.only_own = only_own
        self._working_before = self._working_keys()
        self._expiries_before = self._token_expiries()

    def effects(self) -> Iterator[Effect]:
        after = self._working_keys()
        stopped = {key: label for key, label in self._working_before.items() if key not in after}
        if stopped:
            yield Effect(EffectKind.KEYS, f"This ends {_summarize_keys(stopped)}.", frozenset(stopped))
        yield from self._describe_earlier_expiries(after)

    def _describe_earlier_expiries(self, working: KeyLabels) -> Iterator[Effect]:
        new_expiries = {}
        for token_id, expiry in self._token_expiries().items():
            old_expiry = self._expiries_before.get(token_id, expiry)  # a new token shortens nothing
            if expiry and ("token", token_id) in working and (old_expiry is None or expiry < old_expiry):
                new_expiries["token", token_id] = expiry
        if new_expiries:
            summary = _summarize_keys({key: working[key] for key in new_expiries})
            detail = f"This ends {summary} by {max(new_expiries.values()):%Y-%m-%d}."
            yield Effect(EffectKind.KEYS, detail, frozenset(("later", key) for key in new_expiries))

    def _token_expiries(self) -> dict[int, datetime | None]:
        return dict(self._tokens().values_list("pk", "expires_at"))

    def _tokens(self) -> QuerySet[Token]:
        tokens = Token.objects.unexpired()
        return tokens.filter(account=self.principal.account) if self.only_own else tokens

    def _working_keys(self) -> KeyLabels:
        tokens = list(self._tokens().select_related("account__made_in", "sponsor").order_by("pk"))
        active_webhooks = Webhook.objects.filter(active=True).select_related("owner", "scope").order_by("pk")
        webhooks = [] if self.only_own else list(active_webhooks)
        accounts = [account for token in tokens for account in (token.account, token.sponsor) if account]
        accounts += [webhook.owner for webhook in webhooks if webhook.owner]
        validity = CredentialValidity(accounts, installation=Installation.objects.get())
        working = {}
        for token in tokens:
            if not validity.why_token_stopped(token):
                label = f"token {token.name} of {token.account.name}"
                working["token", token.pk] = label if self._may_see_tokens_of(token.account) else ""
        for webhook in webhooks:
            if not webhook.why_stopped(validity):
                may_see = self.principal.can(Permission.MANAGE_CATALOG, webhook.scope)
                working["webhook", webhook.pk] = f"webhook {webhook.name}" if may_see else ""
        return working

    def _may_see_tokens_of(self, account: Account) -> bool:
        if self.principal.is_administrator or account == self.principal.account:
            return True
        return account.made_in is not None and self.principal.can(Permission.MANAGE_MEMBERS, account.made_in)


def _summarize_keys(keys: KeyLabels) -> str:
    labels = [label for label in keys.values() if label]
    return summarize_labels(labels, len(keys)) if labels else f"{format_count(len(keys), 'key')} of others"
