"""Guarantees that are raised inside a department which has temporary quota.

What fits the department's standing guarantee is raised for good. The rest becomes temporary quota that ends with the
department's, so that afterwards all guarantees are as before.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from django.db.models import Sum

from quotas.models import Pool, Quota, TemporaryQuota
from quotas.rules.temporary_cover import FOREVER
from quotas.services.quotas import write_quota
from quotas.services.temporary import covered_spans, mark_ended, start_temporary_quota
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import errors_under


@dataclass(frozen=True)
class GuaranteeIncrease:
    """The quota as it stands, and the guarantee and limit that an edit asks for."""

    quota: Quota
    guaranteed: int
    limit: int | None


@dataclass(frozen=True)
class _SplitIncrease:
    quota: Quota
    standing_guaranteed: int
    standing_limit: int | None
    temporary_gpus: int
    temporary_limit_gpus: int
    replaces: list[TemporaryQuota]  # what earlier edits passed on


class GuaranteeIncreases:
    """Collects a change's increases until its end, since it can also lower a sibling or raise the department."""

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._increases: list[GuaranteeIncrease] = []

    @cached_property
    def _scopes_and_pools_with_temporary_quota(self) -> set[tuple[int, int]]:
        return set(TemporaryQuota.objects.active().values_list("scope", "pool"))

    def has_temporary_quota_above(self, quota: Quota) -> bool:
        above = quota.scope.lineage[:-1]
        return any((scope_id, quota.pool_id) in self._scopes_and_pools_with_temporary_quota for scope_id in above)

    def add(self, increase: GuaranteeIncrease) -> None:
        self._increases.append(increase)

    def apply(self, input_paths: Mapping[int, str]) -> None:
        def parent_and_pool(increase: GuaranteeIncrease) -> tuple[list[int], int]:
            return increase.quota.scope.lineage[:-1], increase.quota.pool_id

        top_down = sorted(self._increases, key=parent_and_pool)
        for _, siblings in groupby(top_down, parent_and_pool):
            splits = _split_increases(list(siblings))
            for split in splits:
                standing = {"guaranteed": split.standing_guaranteed, "limit": split.standing_limit}
                write_quota(self.principal, split.quota, standing)
            changed = [split for split in splits if _changes_temporary_quota(split)]
            # All the old rows end before any new one starts, so that siblings can take over each other's cover.
            for split in changed:
                mark_ended(self.principal, split.replaces, "the guarantee was set anew")
            for split in changed:
                with errors_under(input_paths.get(split.quota.scope_id, "").removesuffix(".")):
                    self._pass_on_temporary_part(split)

    def _pass_on_temporary_part(self, split: _SplitIncrease) -> None:
        quota = split.quota
        if not (split.temporary_gpus or quota.is_temporary):
            return
        wanted = TemporaryQuota(
            scope=quota.scope,
            pool=quota.pool,
            gpus=split.temporary_gpus,
            limit_gpus=split.temporary_limit_gpus,
            ends_at=FOREVER,
            is_passed_on=True,
        )
        spans = covered_spans(wanted, field=f"quota.{quota.pool.name}.guaranteed")
        start_temporary_quota(self.principal, wanted, spans)


def _split_increases(siblings: list[GuaranteeIncrease]) -> list[_SplitIncrease]:
    """Splits them into standing and temporary parts. Where only some must be temporary, the last in the input are."""
    pool = siblings[0].quota.pool
    department = siblings[0].quota.scope.parent
    assert department
    total_rise = sum(increase.guaranteed - increase.quota.guaranteed for increase in siblings)
    excess = _excess_over_standing(department, pool, total_rise)
    splits = []
    for increase in reversed(siblings):
        quota = increase.quota
        limit = increase.limit
        rise = increase.guaranteed - quota.guaranteed
        # A guarantee over its limit stays whole, so that the check of the tree refuses it.
        is_within_limit = limit is None or increase.guaranteed <= limit
        gpus = min(excess, rise) if is_within_limit else 0
        excess -= gpus
        limit_gpus = 0
        if limit is not None and quota.limit is not None:  # a limit that is raised with the guarantee goes back too
            limit_gpus = max(0, min(gpus, limit - quota.limit))
            limit -= limit_gpus
        passed_on = list(pool.temporary_quotas.active().filter(scope=quota.scope, is_passed_on=True).with_related())
        becomes_standing = rise == sum(row.gpus for row in passed_on) and not quota.is_temporary
        splits.append(
            _SplitIncrease(
                quota,
                standing_guaranteed=increase.guaranteed - gpus,
                standing_limit=limit,
                temporary_gpus=gpus,
                temporary_limit_gpus=limit_gpus,
                replaces=passed_on if gpus or becomes_standing else [],
            )
        )
    return splits[::-1]


def _excess_over_standing(department: Scope, pool: Pool, rise: int) -> int:
    """How much of the rise does not fit the department's standing guarantee. It is 0 without temporary quota there."""
    if not pool.temporary_quotas.active().filter(scope=department).exists():
        return 0
    standing = pool.quotas.filter(scope=department).values_list("guaranteed", flat=True).first() or 0
    inside = pool.quotas.filter(scope__parent=department, scope__archived=False, scope__has_ended=False)
    given: int = inside.aggregate(total=Sum("guaranteed", default=0))["total"]
    return max(0, given + rise - standing)


def _changes_temporary_quota(split: _SplitIncrease) -> bool:
    """The same edit, made again, must change nothing."""
    if split.replaces:
        gpus = sum(row.gpus for row in split.replaces)
        limit_gpus = sum(row.limit_gpus for row in split.replaces)
        return (gpus, limit_gpus) != (split.temporary_gpus, split.temporary_limit_gpus)
    active = split.quota.pool.temporary_quotas.active().filter(scope=split.quota.scope)
    return bool(split.temporary_gpus) or (split.quota.is_temporary and not active.exists())
