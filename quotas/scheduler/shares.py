"""Divides a pool among its tree of branches, in whole units."""

from collections.abc import Sequence

from quotas.scheduler.tree import QuotaTreeNode

_WEIGHT_SCALE = 10**6  # weights become whole numbers, so that equal remainders compare as equal
# A branch counts as having this many times its recent borrowing already. Then two that each want all the surplus get
# it for one half-life in turn.
_MEMORY = 3


def fit_guarantees(branches: Sequence[QuotaTreeNode], has: int, of: int) -> None:
    """Shrinks guarantees in proportion, where their parent `has` fewer than `of`."""
    promised = [branch.promised for branch in branches]
    parts = promised if has >= of else apportion(sum(promised) * has // of, promised)
    for branch, part in zip(branches, parts, strict=True):
        branch.guaranteed = part
        fit_guarantees(branch.children, part, branch.promised)


def divide(root: QuotaTreeNode, capacity: int) -> None:
    """Sets every branch's `demand` and `share`."""
    _measure(root)
    root.share = capacity
    _hand_down(root)


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Rounds down, and gives what is left to the largest remainders, the first in a tie."""
    whole = sum(weights) or 1
    parts = [total * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda index: -(total * weights[index] % whole))
    for index in by_remainder[: total - sum(parts)]:
        parts[index] += 1
    return parts


def _measure(branch: QuotaTreeNode) -> int:
    wanted = sum(map(_measure, branch.children)) if branch.children else branch.used + branch.queued
    branch.demand = wanted if branch.limit is None or wanted < branch.limit else branch.limit
    return branch.demand


def _hand_down(parent: QuotaTreeNode) -> None:
    left = parent.share
    ranks: dict[int, list[QuotaTreeNode]] = {}
    for child in parent.children:
        if child.demand <= child.guaranteed:
            child.share = child.demand
        else:
            child.share = child.guaranteed
            if child.weight:
                ranks.setdefault(child.rank, []).append(child)
        left -= child.share
    for rank in sorted(ranks, reverse=True):
        if left > 0:
            left = (_even_out if any(child.recent_borrowing for child in ranks[rank]) else _fill)(ranks[rank], left)
    for child in parent.children:
        if child.children:
            _hand_down(child)


def _fill(hungry: list[QuotaTreeNode], left: int) -> int:
    """Shares out `left` by weight, and returns what nobody wants."""
    weights = {branch: round(branch.weight * _WEIGHT_SCALE) or 1 for branch in hungry}
    total = sum(weights.values())
    for branch in sorted(hungry, key=lambda branch: (branch.demand - branch.share) / weights[branch]):
        unmet = branch.demand - branch.share
        if unmet * total > left * weights[branch]:
            break
        branch.share, left, total = branch.demand, left - unmet, total - weights.pop(branch)
    else:
        return left
    for branch, part in zip(weights, apportion(left, list(weights.values())), strict=True):
        branch.share += part
    return 0


def _even_out(hungry: list[QuotaTreeNode], left: int) -> int:
    """Like `_fill`, but those who have borrowed less are served first, until they have drawn level."""
    unmet = {branch: branch.demand - branch.share for branch in hungry}
    if sum(unmet.values()) <= left:
        return _fill(hungry, left)
    steps = sorted(
        ((_MEMORY * branch.recent_borrowing + extra) / branch.weight, sign * branch.weight)
        for branch in hungry
        for extra, sign in ((0, 1), (unmet[branch], -1))
    )
    level, given, rate = 0.0, 0.0, 0.0
    for at, change in steps:
        if given + rate * (at - level) >= left:
            level += (left - given) / rate
            break
        level, given, rate = at, given + rate * (at - level), rate + change
    exact = {
        branch: min(max(round(level * branch.weight - _MEMORY * branch.recent_borrowing, 6), 0), unmet[branch])
        for branch in hungry
    }
    for branch, part in exact.items():
        branch.share, left = branch.share + int(part), left - int(part)
    # Whoever uses an odd unit keeps it. It would otherwise change hands at every pass, as the averages cross.
    odd = sorted(
        (branch for branch in hungry if branch.share < branch.demand),
        key=lambda branch: (not (exact[branch] % 1 and branch.load > branch.share), -(exact[branch] % 1)),
    )
    for branch in odd[:left]:
        branch.share += 1
    return 0
