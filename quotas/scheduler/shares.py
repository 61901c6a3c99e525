"""Fair share: divides a pool among its tree of branches, in whole units.

From the root down, every child first gets its guarantee, or its demand if that is less. The surplus goes to the
highest rank that wants more, by weight, and then to the next rank.
"""

from collections.abc import Mapping, Sequence

from quotas.scheduler.tree import QuotaTreeNode

_WEIGHT_SCALE = 10**6  # weights become whole numbers, so that equal remainders compare as equal
# A branch counts as having this many times its recent borrowing already. Then two branches that both want the whole
# surplus get it for one half-life in turn.
_HISTORY_FACTOR = 3


def fit_guarantees(branches: Sequence[QuotaTreeNode], *, available: int, promised: int) -> None:
    """Sets every branch's `guaranteed`. It shrinks in proportion where the parent has less than it was promised."""
    parts = [branch.promised for branch in branches]
    if available < promised:
        parts = apportion(sum(parts) * available // promised, parts)
    for branch, part in zip(branches, parts, strict=True):
        branch.guaranteed = part
        fit_guarantees(branch.children, available=part, promised=branch.promised)


def compute_fair_shares(root: QuotaTreeNode, capacity: int) -> None:
    """Sets every branch's `demand` and `share`."""
    _update_demand(root)
    root.share = capacity
    _divide_among_children(root)


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Divides by weight and rounds down. What is left goes to the largest remainders, the first in a tie."""
    weight_sum = sum(weights) or 1
    parts = [total * weight // weight_sum for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda index: -(total * weights[index] % weight_sum))
    for index in by_remainder[: total - sum(parts)]:
        parts[index] += 1
    return parts


def _update_demand(branch: QuotaTreeNode) -> int:
    wanted = sum(map(_update_demand, branch.children)) if branch.children else branch.used + branch.queued
    branch.demand = wanted if branch.limit is None or wanted < branch.limit else branch.limit
    return branch.demand


def _divide_among_children(parent: QuotaTreeNode) -> None:
    surplus = parent.share
    unsatisfied_by_rank: dict[int, list[QuotaTreeNode]] = {}
    for child in parent.children:
        if child.demand <= child.guaranteed:
            child.share = child.demand
        else:
            child.share = child.guaranteed
            if child.weight:
                unsatisfied_by_rank.setdefault(child.rank, []).append(child)
        surplus -= child.share
    for rank in sorted(unsatisfied_by_rank, reverse=True):
        if surplus <= 0:
            break
        branches = unsatisfied_by_rank[rank]
        if any(branch.recent_borrowing for branch in branches):
            surplus = _divide_by_weight_and_history(branches, surplus)
        else:
            surplus = _divide_by_weight(branches, surplus)
    for child in parent.children:
        if child.children:
            _divide_among_children(child)


def _divide_by_weight(branches: list[QuotaTreeNode], surplus: int) -> int:
    """Adds the surplus to the branches' shares by weighted max-min fairness, and returns what nobody wants."""
    weights = {branch: round(branch.weight * _WEIGHT_SCALE) or 1 for branch in branches}
    weight_sum = sum(weights.values())
    # A branch that wants no more than its part is satisfied in full, which leaves more for the others.
    for branch in sorted(branches, key=lambda branch: (branch.demand - branch.share) / weights[branch]):
        unmet = branch.demand - branch.share
        if unmet * weight_sum > surplus * weights[branch]:
            break
        branch.share = branch.demand
        surplus -= unmet
        weight_sum -= weights.pop(branch)
    if not weights:
        return surplus
    for branch, part in zip(weights, apportion(surplus, list(weights.values())), strict=True):
        branch.share += part
    return 0


def _divide_by_weight_and_history(branches: list[QuotaTreeNode], surplus: int) -> int:
    """Like `_divide_by_weight`, but branches that have borrowed less are served first, until they have drawn level."""
    unmet = {branch: branch.demand - branch.share for branch in branches}
    if sum(unmet.values()) <= surplus:
        return _divide_by_weight(branches, surplus)
    level = _find_water_level(unmet, surplus)
    fractions = {}
    for branch in branches:
        uncapped = round(level * branch.weight - _HISTORY_FACTOR * branch.recent_borrowing, 6)
        part = min(max(uncapped, 0), unmet[branch])
        branch.share += int(part)
        surplus -= int(part)
        fractions[branch] = part % 1

    def precedence(branch: QuotaTreeNode) -> tuple[bool, float]:
        # A branch that uses an odd unit keeps it. It would otherwise change hands every cycle, as the averages cross.
        uses_odd_unit = fractions[branch] and branch.load > branch.share
        return not uses_odd_unit, -fractions[branch]

    unsatisfied = [branch for branch in branches if branch.share < branch.demand]
    for branch in sorted(unsatisfied, key=precedence)[:surplus]:
        branch.share += 1
    return 0


def _find_water_level(unmet: Mapping[QuotaTreeNode, int], surplus: int) -> float:
    """The level at which the surplus is used up.

    At a level, a branch gets `level * weight - _HISTORY_FACTOR * recent_borrowing`, between 0 and its unmet demand.
    """
    # The total rises linearly with the level. Its slope changes where a branch starts to fill, and where it is full.
    slope_changes = []
    for branch, wanted in unmet.items():
        head_start = _HISTORY_FACTOR * branch.recent_borrowing
        slope_changes.append((head_start / branch.weight, branch.weight))
        slope_changes.append(((head_start + wanted) / branch.weight, -branch.weight))
    level = given = slope = 0.0
    for next_level, slope_change in sorted(slope_changes):
        given_there = given + slope * (next_level - level)
        if given_there >= surplus:
            return level + (surplus - given) / slope
        level = next_level
        given = given_there
        slope += slope_change
    return level
