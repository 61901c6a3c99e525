"""Who loses which rights by a change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Grant, Scope
from tenants.models.scopes import lineage_of
from tenants.selectors.effects import MAX_NAMED, Effect, EffectKind, summarize_labels
from turnwell.quantities import format_count
from workloads.models import Workload

_EVERYTHING = frozenset(Permission)


@dataclass(frozen=True)
class _Reading:
    scopes: dict[int, Scope]
    principals: dict[int, Principal]  # of the active accounts

    def permissions(self, account_id: int, scope_id: int) -> frozenset[Permission]:
        principal = self.principals.get(account_id)
        if not principal:
            return frozenset()
        return frozenset(permission for permission in Permission if principal.can(permission, self.scopes[scope_id]))


@dataclass(frozen=True)
class _Loss:
    scope: Scope
    permissions: frozenset[Permission]  # all of them, if none is left

    @property
    def is_total(self) -> bool:
        return self.permissions == _EVERYTHING


class AccessWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._before = _read()
        self._ends: dict[int, datetime | None] = dict(Grant.objects.values_list("pk", "until"))

    def effects(self) -> Iterator[Effect]:
        losers: dict[_Loss, list[Account]] = defaultdict(list)
        for account, loss in _losses(self._before, _read()):
            losers[loss].append(account)
        for loss, accounts in losers.items():
            yield self._describe(loss, accounts)
            if Permission.SUBMIT in loss.permissions:
                yield from self._their_work(loss.scope, accounts)
        yield from self._earlier_ends()

    def _earlier_ends(self) -> Iterator[Effect]:
        ends = {}
        for key, until in Grant.objects.filter(until__isnull=False).values_list("pk", "until"):
            before = self._ends.get(key, until)
            if until and (before is None or until < before):
                ends[key] = until
        if not ends:
            return
        labels = [
            f"{grant.role} of {grant.holder} in {grant.scope.label} (at {ends[grant.pk]:%Y-%m-%d %H:%M} UTC)"
            for grant in Grant.objects.filter(pk__in=list(ends)[:MAX_NAMED]).with_related().order_by("pk")
        ]
        detail = f"This gives {format_count(len(ends), 'role')} an earlier end: {summarize_labels(labels, len(ends))}."
        yield Effect(EffectKind.ACCESS, detail, frozenset(ends))

    def _describe(self, loss: _Loss, accounts: list[Account]) -> Effect:
        subjects = frozenset((account.pk, loss.scope.pk, *sorted(loss.permissions)) for account in accounts)
        if not self.principal.can(Permission.VIEW, loss.scope):
            return Effect(
                EffectKind.ACCESS, f"{format_count(len(accounts), 'account')} would lose rights elsewhere.", subjects
            )
        who = summarize_labels(sorted(account.name for account in accounts))
        if loss.is_total:
            return Effect(EffectKind.ACCESS, f"{who} would lose all access to {loss.scope.label}.", subjects)
        lost = "; ".join(permission for permission in Permission if permission in loss.permissions)
        return Effect(EffectKind.ACCESS, f"In {loss.scope.label}, {who} could no longer: {lost}.", subjects)

    def _their_work(self, scope: Scope, accounts: list[Account]) -> Iterator[Effect]:
        inside = Workload.objects.visible_to(self.principal).filter(project__path__startswith=scope.path)
        count = inside.unfinished().filter(requester__in=accounts).count()
        if count:
            fate = "What runs goes on, and what waits is cancelled when its turn comes."
            yield Effect(EffectKind.NOTE, f"They have {format_count(count, 'unfinished workload')} there. {fate}")


def _read() -> _Reading:
    accounts = Account.objects.filter(is_active=True)
    return _Reading(Scope.objects.without_rules().in_bulk(), Principal.of_all(list(accounts)))


def _losses(before: _Reading, after: _Reading) -> Iterator[tuple[Account, _Loss]]:
    """Rights are compared where an account had a role, and in the departments and projects that have moved."""
    moved = {key for key, scope in after.scopes.items() if before.scopes.get(key, scope).parent_id != scope.parent_id}
    for account_id, was in before.principals.items():
        now = after.principals.get(account_id)
        if now and set(now.scoped_permissions) == set(was.scoped_permissions) and not moved:
            continue
        assert was.account
        held_on = {lineage_of(reach.path)[-1] for reach in was.scoped_permissions}
        for scope_id in sorted(held_on | moved):
            had = before.permissions(account_id, scope_id)
            has = after.permissions(account_id, scope_id) if scope_id in after.scopes else frozenset()
            if had - has:
                yield (
                    was.account,
                    _Loss(after.scopes.get(scope_id, before.scopes[scope_id]), had - has if has else _EVERYTHING),
                )
