"""Finds who loses which permissions through a change."""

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

_ALL_PERMISSIONS = frozenset(Permission)


@dataclass(frozen=True)
class _AccessSnapshot:
    scopes: dict[int, Scope]
    principals: dict[int, Principal]  # by account id, for the active accounts

    def permissions(self, account_id: int, scope_id: int) -> frozenset[Permission]:
        principal = self.principals.get(account_id)
        if not principal:
            return frozenset()
        return frozenset(permission for permission in Permission if principal.can(permission, self.scopes[scope_id]))


@dataclass(frozen=True)
class _Loss:
    scope: Scope
    permissions: frozenset[Permission]  # every permission, if the account has none left in the scope

    @property
    def is_total(self) -> bool:
        return self.permissions == _ALL_PERMISSIONS


class AccessWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._before = _take_snapshot()
        self._ends_before: dict[int, datetime | None] = dict(Grant.objects.values_list("pk", "until"))

    def effects(self) -> Iterator[Effect]:
        accounts_by_loss: dict[_Loss, list[Account]] = defaultdict(list)
        for account, loss in _find_losses(self._before, _take_snapshot()):
            accounts_by_loss[loss].append(account)
        for loss, accounts in accounts_by_loss.items():
            yield self._describe_loss(loss, accounts)
            if Permission.SUBMIT in loss.permissions:
                yield from self._describe_unfinished_work(loss.scope, accounts)
        yield from self._describe_shortened_grants()

    def _describe_shortened_grants(self) -> Iterator[Effect]:
        new_ends = {}
        for grant_id, until in Grant.objects.filter(until__isnull=False).values_list("pk", "until"):
            old_until = self._ends_before.get(grant_id, until)  # a new grant shortens nothing
            if until and (old_until is None or until < old_until):
                new_ends[grant_id] = until
        if not new_ends:
            return
        labels = [
            f"{grant.role} of {grant.holder} in {grant.scope.label} (at {new_ends[grant.pk]:%Y-%m-%d %H:%M} UTC)"
            for grant in Grant.objects.filter(pk__in=list(new_ends)[:MAX_NAMED]).with_related().order_by("pk")
        ]
        count = len(new_ends)
        detail = f"This gives {format_count(count, 'role')} an earlier end: {summarize_labels(labels, count)}."
        yield Effect(EffectKind.ACCESS, detail, frozenset(new_ends))

    def _describe_loss(self, loss: _Loss, accounts: list[Account]) -> Effect:
        names = summarize_labels(sorted(account.name for account in accounts))
        if not self.principal.can(Permission.VIEW, loss.scope):
            detail = f"{format_count(len(accounts), 'account')} would lose rights elsewhere."
        elif loss.is_total:
            detail = f"{names} would lose all access to {loss.scope.label}."
        else:
            lost = "; ".join(permission for permission in Permission if permission in loss.permissions)
            detail = f"In {loss.scope.label}, {names} could no longer: {lost}."
        subjects = frozenset((account.pk, loss.scope.pk, *sorted(loss.permissions)) for account in accounts)
        return Effect(EffectKind.ACCESS, detail, subjects)

    def _describe_unfinished_work(self, scope: Scope, accounts: list[Account]) -> Iterator[Effect]:
        in_scope = Workload.objects.visible_to(self.principal).filter(project__path__startswith=scope.path)
        count = in_scope.unfinished().filter(requester__in=accounts).count()
        if count:
            outcome = "What runs goes on, and what waits is cancelled when its turn comes."
            yield Effect(EffectKind.NOTE, f"They have {format_count(count, 'unfinished workload')} there. {outcome}")


def _take_snapshot() -> _AccessSnapshot:
    accounts = Account.objects.filter(is_active=True)
    return _AccessSnapshot(Scope.objects.without_rules().in_bulk(), Principal.of_all(list(accounts)))


def _find_losses(before: _AccessSnapshot, after: _AccessSnapshot) -> Iterator[tuple[Account, _Loss]]:
    """Compares permissions in the scopes where an account had a role, and in the scopes that have moved."""
    moved_scope_ids = {
        scope_id
        for scope_id, scope in after.scopes.items()
        if scope_id in before.scopes and before.scopes[scope_id].parent_id != scope.parent_id
    }
    for account_id, old in before.principals.items():
        new = after.principals.get(account_id)
        if new and set(new.scoped_permissions) == set(old.scoped_permissions) and not moved_scope_ids:
            continue
        assert old.account
        granted_scope_ids = {lineage_of(granted.path)[-1] for granted in old.scoped_permissions}
        for scope_id in sorted(granted_scope_ids | moved_scope_ids):
            kept = after.permissions(account_id, scope_id) if scope_id in after.scopes else frozenset()
            lost = before.permissions(account_id, scope_id) - kept
            if lost:
                scope = after.scopes.get(scope_id, before.scopes[scope_id])
                yield old.account, _Loss(scope, lost if kept else _ALL_PERMISSIONS)
