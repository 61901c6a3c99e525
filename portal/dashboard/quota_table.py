"""Chooses the rows of one pool's table on the dashboard: its tree of departments and projects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.selectors.usage import BranchUsage, PoolUsage


class QuotaTableRow(NamedTuple):
    branch: BranchUsage
    may_edit: bool


@dataclass(frozen=True)
class QuotaTable:
    usage: PoolUsage
    rows: list[QuotaTableRow]
    scale: float  # the amount that fills a row's meter
    indent: int  # the depth of the highest rows, which are drawn without indentation
    is_partial: bool  # whether matching rows were left out for lack of room
    shows_left_to_give: bool

    @property
    def top_department(self) -> BranchUsage | None:
        """The department at the top of those whose remainder is shown, if there is only one."""
        departments = [row.branch for row in self.rows if row.branch.left_to_give is not None]
        is_one_branch = all(branch.scope.path.startswith(departments[0].scope.path) for branch in departments)
        return departments[0] if departments and is_one_branch else None


def matching_branches(usage: PoolUsage, within: Scope, search_text: str) -> list[BranchUsage]:
    """`search_text` is in lower case, and may be empty."""
    inside = [branch for branch in usage.branches if branch.scope.path.startswith(within.path)]
    return [branch for branch in inside if search_text in f"{branch.scope.name} {branch.scope.title}".lower()]


def scope_ids_under(usages: Sequence[PoolUsage], within: Scope, search_text: str) -> set[int]:
    """The matching branches, and all that is inside them."""
    matching = {branch.scope.pk for usage in usages for branch in matching_branches(usage, within, search_text)}
    scopes = {branch.scope.pk: branch.scope for usage in usages for branch in usage.branches}
    return {scope_id for scope_id, scope in scopes.items() if matching.intersection(scope.lineage)}


def top_levels(branches: list[BranchUsage], max_rows: int) -> list[BranchUsage]:
    """As many whole levels of the tree as fit in `max_rows`.

    The level below a single row is shown even if it does not fit, or the reader would have nothing to choose from.
    """
    counts_by_depth = Counter(branch.scope.depth for branch in branches)
    max_depth = 0
    row_count = 0
    count_above = 1
    for depth, count in sorted(counts_by_depth.items()):
        row_count += count
        if row_count > max_rows and count_above > 1:
            break
        max_depth = depth
        count_above = count
    return [branch for branch in branches if branch.scope.depth <= max_depth]


def build_quota_table(
    principal: Principal, usage: PoolUsage, branches: list[BranchUsage], *, is_partial: bool
) -> QuotaTable:
    meter_ends = [max(branch.in_effect, branch.used + branch.queued, branch.limit or 0) for branch in branches]
    # A limit or a queue beyond the pool's capacity is cut off, but what is in use always fits its meter.
    longest_meter = min(max(meter_ends, default=0), usage.capacity)
    return QuotaTable(
        usage,
        rows=[QuotaTableRow(branch, principal.can_above(Permission.ORGANISE, branch.scope)) for branch in branches],
        scale=max(1, longest_meter, *(branch.used for branch in branches)),
        indent=min((branch.scope.depth for branch in branches), default=0),
        is_partial=is_partial,
        shows_left_to_give=any(branch.left_to_give is not None for branch in branches),
    )
