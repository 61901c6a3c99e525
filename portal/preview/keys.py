"""Which tokens and webhooks stop working by a change."""

from collections.abc import Iterator

from events.models import Webhook
from tenants.effects import Effect, EffectKind, some_of
from tenants.models import Account, Installation, Token
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.standing import Standing
from turnwell.quantities import counted


class KeysWatcher:
    def __init__(self, principal: Principal, *, only_own: bool) -> None:
        self.principal = principal
        self.only_own = only_own
        self._before = self._working()

    def effects(self) -> Iterator[Effect]:
        after = self._working()
        stopped = {key: label for key, label in self._before.items() if key not in after}
        if not stopped:
            return
        labels = [label for label in stopped.values() if label]
        named = some_of(labels, len(stopped)) if labels else f"{counted(len(stopped), 'key')} of others"
        yield Effect(EffectKind.KEYS, f"This ends {named}.", frozenset(stopped))

    def _working(self) -> dict[tuple[str, int], str]:
        """Each key with its label, which is empty for one that the principal may not see."""
        token_rows = Token.objects.unexpired().select_related("account__made_in", "sponsor").order_by("pk")
        tokens = list(token_rows.filter(account=self.principal.account) if self.only_own else token_rows)
        webhook_rows = Webhook.objects.filter(active=True).select_related("owner", "scope").order_by("pk")
        webhooks = [] if self.only_own else list(webhook_rows)
        accounts = [account for token in tokens for account in (token.account, token.sponsor) if account]
        accounts += [webhook.owner for webhook in webhooks if webhook.owner]
        standing = Standing(accounts, installation=Installation.objects.get())
        working = {}
        for token in tokens:
            if not standing.why_token_stopped(token):
                label = f"token {token.name} of {token.account.name}"
                working["token", token.pk] = label if self._may_see_tokens_of(token.account) else ""
        for webhook in webhooks:
            if not webhook.why_stopped(standing):
                may_see = self.principal.can(Permission.MANAGE_CATALOG, webhook.scope)
                working["webhook", webhook.pk] = f"webhook {webhook.name}" if may_see else ""
        return working

    def _may_see_tokens_of(self, account: Account) -> bool:
        if self.principal.is_administrator or account == self.principal.account:
            return True
        return account.made_in is not None and self.principal.can(Permission.MANAGE_MEMBERS, account.made_in)
