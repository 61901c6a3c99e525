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
from quotas.services import temporary
from quotas.services.quotas import write_quota
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import errors_under


@dataclass(frozen=True)
class Raise:
    """What an edit asks for, beside the quota as it stands."""

    quota: Quota
    guaranteed: int
    limit: int | None


@dataclass(frozen=True)
class _Placed:
    quota: Quota
    standing: dict[str, int | None]
    gpus: int  # these two are temporary
    limit_gpus: int
    replaces: list[TemporaryQuota]  # what earlier edits passed on


class Raises:
    """They are placed at the end of a change, since it can also lower a sibling or raise the department."""

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._raises: list[Raise] = []

    @cached_property
    def _held(self) -> set[tuple[int, int]]:
        return set(TemporaryQuota.objects.active().values_list("scope", "pool"))

    @property
    def is_needed(self) -> bool:
        return bool(self._held)

    def has_temporary_quota_above(self, quota: Quota) -> bool:
        return any((scope_id, quota.pool_id) in self._held for scope_id in quota.scope.lineage[:-1])

    def add(self, raised: Raise) -> None:
        self._raises.append(raised)

    def place(self, paths: Mapping[int, str]) -> None:
        def family_of(raised: Raise) -> tuple[list[int], int]:
            return raised.quota.scope.lineage[:-1], raised.quota.pool_id

        for _, members in groupby(sorted(self._raises, key=family_of), family_of):  # departments before their insides
            family = _divide(list(members))
            for placed in family:
                write_quota(self.principal, placed.quota, placed.standing)
            changed = [placed for placed in family if _changes_temporary_quota(placed)]
            for placed in changed:
                temporary.mark_ended(self.principal, placed.replaces, "the guarantee was set anew")
            for placed in changed:
                with errors_under(paths.get(placed.quota.scope_id, "").removesuffix(".")):
                    self._pass_on(placed)

    def _pass_on(self, placed: _Placed) -> None:
        quota = placed.quota
        if not (placed.gpus or quota.is_temporary):
            return
        wanted = TemporaryQuota(
            scope=quota.scope,
            pool=quota.pool,
            gpus=placed.gpus,
            limit_gpus=placed.limit_gpus,
            ends_at=FOREVER,
            is_passed_on=True,
        )
        parts = temporary.covered_parts(wanted, f"quota.{quota.pool.name}.guaranteed")
        temporary.start(self.principal, wanted, parts)


def _divide(family: list[Raise]) -> list[_Placed]:
    """Into standing and temporary parts. Where only some must be temporary, those are the last in the input."""
    pool = family[0].quota.pool
    department = family[0].quota.scope.parent
    assert department
    excess = _excess(department, pool, sum(raised.guaranteed - raised.quota.guaranteed for raised in family))
    divided = []
    for raised in reversed(family):
        quota = raised.quota
        rise = raised.guaranteed - quota.guaranteed
        is_within_limit = raised.limit is None or raised.guaranteed <= raised.limit  # the tree's check refuses the rest
        gpus = min(excess, rise) if is_within_limit else 0
        excess -= gpus
        limit = raised.limit
        limit_gpus = 0
        if limit is not None and quota.limit is not None:  # a limit that is raised with the guarantee goes back too
            limit_gpus = max(0, min(gpus, limit - quota.limit))
            limit -= limit_gpus
        earlier = list(pool.temporary_quotas.active().filter(scope=quota.scope, is_passed_on=True).with_related())
        now_stands = rise == sum(row.gpus for row in earlier) and not quota.is_temporary
        standing = {"guaranteed": raised.guaranteed - gpus, "limit": limit}
        divided.append(_Placed(quota, standing, gpus, limit_gpus, earlier if gpus or now_stands else []))
    return divided[::-1]


def _excess(department: Scope, pool: Pool, rise: int) -> int:
    """How much of the rise does not fit the department's standing guarantee. None is temporary unless it has some."""
    if not pool.temporary_quotas.active().filter(scope=department).exists():
        return 0
    own = pool.quotas.filter(scope=department).values_list("guaranteed", flat=True).first() or 0
    inside = pool.quotas.filter(scope__parent=department, scope__archived=False)
    given: int = inside.aggregate(total=Sum("guaranteed", default=0))["total"]
    return max(0, given + rise - own)


def _changes_temporary_quota(placed: _Placed) -> bool:
    """The same edit, made again, changes nothing."""
    if placed.replaces:
        gpus = sum(row.gpus for row in placed.replaces)
        limit_gpus = sum(row.limit_gpus for row in placed.replaces)
        return (gpus, limit_gpus) != (placed.gpus, placed.limit_gpus)
    held = placed.quota.pool.temporary_quotas.active().filter(scope=placed.quota.scope)
    return bool(placed.gpus) or (placed.quota.is_temporary and not held.exists())
