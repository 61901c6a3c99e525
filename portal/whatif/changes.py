"""The changes that a what-if tries, with the values that they start from, as `WhatIf.changes` records them."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from django.db.models import Q

from portal.models import WhatIf
from portal.simulator.descriptions import Values, describe_node_change, describe_quota_change
from quotas.models import Quota
from quotas.services.quotas import QUOTA_FIELDS
from tenants.models import Scope
from turnwell.quantities import format_count

QuotaKey = tuple[int, int]  # the ids of a scope and a pool


class StandingQuota(NamedTuple):
    """`WhatIf.quotas_then` is a list of these."""

    scope_id: int
    pool_id: int
    kind: str
    name: str
    pool: str
    values: Values


@dataclass(frozen=True)
class QuotaChange:
    scope_id: int
    pool_id: int
    kind: str
    name: str
    pool: str
    before: Values | None  # None stands for no quota in the pool
    after: Values | None

    @property
    def key(self) -> QuotaKey:
        return self.scope_id, self.pool_id

    @property
    def changed_values(self) -> dict[str, Any] | None:
        """What a site file would give for the quota, so that its other values stay as they are."""
        if self.after is None:
            return None
        return {field: value for field, value in self.after.items() if not self.before or self.before[field] != value}

    @property
    def description(self) -> str:
        return describe_quota_change(self.kind, self.name, self.pool, self.before, self.after)


@dataclass(frozen=True)
class NodeChange:
    pool_id: int
    pool: str
    before: int
    after: int
    more_gpus: int = 0  # in the added nodes, if GPUs were asked for
    scales_quotas: bool = False  # only in the replay

    @property
    def description(self) -> str:
        description = describe_node_change(self.pool, self.before, self.after)
        return f"{description} ({format_count(self.more_gpus, 'more GPU')})" if self.more_gpus else description


@dataclass(frozen=True)
class Changes:
    nodes: list[NodeChange]
    quotas: list[QuotaChange]

    @classmethod
    def of(cls, what_if: WhatIf) -> Self:
        return cls(
            nodes=[NodeChange(**values) for values in what_if.changes["nodes"]],
            quotas=[QuotaChange(**values) for values in what_if.changes["quotas"]],
        )

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def all(self) -> list[NodeChange | QuotaChange]:
        return [*self.nodes, *self.quotas]

    @property
    def pool_ids(self) -> set[int]:
        return {change.pool_id for change in self.all}

    @property
    def pool_names(self) -> list[str]:
        return sorted({change.pool for change in self.all})

    @property
    def descriptions(self) -> list[str]:
        return [change.description for change in self.all]

    @property
    def summary(self) -> str:
        """One line, however many changes there are."""
        first, *others = self.descriptions
        return f"{first}; and {len(others)} more" if others else first


def standing_quotas(branch: Scope, pool_ids: Collection[int]) -> dict[QuotaKey, StandingQuota]:
    """Those in the branch and above it, which are the ones that its head may see."""
    is_in_or_above = Q(scope__path__startswith=branch.path) | Q(scope__in=branch.lineage)
    quotas = Quota.objects.standing().filter(
        is_in_or_above, pool__in=pool_ids, scope__archived=False, scope__has_ended=False
    )
    rows = quotas.values_list("scope", "pool", "scope__kind", "scope__name", "pool__name", *QUOTA_FIELDS)
    return {
        (scope_id, pool_id): StandingQuota(
            scope_id, pool_id, kind, name, pool, dict(zip(QUOTA_FIELDS, values, strict=True))
        )
        for scope_id, pool_id, kind, name, pool, *values in rows
    }
