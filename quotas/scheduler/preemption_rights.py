"""Whom a request may stop, as a list of ever wider rights that are tried in order."""

from collections.abc import Iterator
from itertools import takewhile
from math import inf
from typing import NamedTuple

from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest


class Reach(NamedTuple):
    """The borrowers in `department`: work that is above the floor at every level below it."""

    department: QuotaTreeNode
    to_guarantee: bool  # whether the floor is a branch's guarantee, or its share

    def floor(self, branch: QuotaTreeNode) -> int:
        return branch.guaranteed if self.to_guarantee or branch.share < branch.guaranteed else branch.share


class Rights(NamedTuple):
    reaches: tuple[Reach, ...] = ()
    own: frozenset[int] = frozenset()  # work that no floor protects: its loans, and its project's of lower priority
    caps: tuple[tuple[QuotaTreeNode, int], ...] = ()  # loads that the move must leave it within, to have these reaches
    growth: float = inf  # the most that the move may add to its project's load


def rights_of(pool: PoolState, request: SchedulingRequest, size: Size, loans: frozenset[int]) -> Iterator[Rights]:
    project = pool.branches[request.project]
    reaches = _reaches(pool, project, size.charge) if size.charge else []
    lower: frozenset[int] = frozenset()
    if project.priorities and min(project.priorities) < request.priority:
        lower = frozenset(key for key, each in project.stoppable.items() if each.request.priority < request.priority)
    if not (loans or reaches or lower):
        return
    yield Rights((), loans)
    for stage in reaches:
        yield Rights(stage, loans)
    own = loans | lower
    # Stopping its project's own work can make the project a borrower, or earn the request a claim on others. Either
    # can be undone by the next claim, so one that was often preempted does neither, or they could swap for ever.
    growth = max(project.guaranteed - project.load, project.share - project.load, 0) if request.often_preempted else inf
    if lower:
        yield Rights((), own, growth=growth)
    if reaches and lower:
        yield Rights(reaches[-1], own, growth=growth)
    relief = sum(project.stoppable[key].size.charge for key in own & project.stoppable.keys())
    if request.often_preempted or not (size.charge and relief):
        return
    if (wider := _reaches(pool, project, size.charge - relief)) and wider[-1:] != reaches[-1:]:
        if wider[-1][-1].to_guarantee:
            within = [(project, project.guaranteed)]
        else:
            top = max((reach.department for reach in wider[-1]), key=lambda each: (each is pool.root, -len(each.chain)))
            within = [(branch, branch.share) for branch in takewhile(lambda each: each is not top, project.chain)]
        yield Rights(wider[-1], own, tuple(within))


def _reaches(pool: PoolState, project: QuotaTreeNode, charge: int) -> list[tuple[Reach, ...]]:
    """Each reach is tried alone, and then together with all before it."""
    pool.update_shares()
    guaranteed = project.has_guarantee_for(charge)
    owed: list[QuotaTreeNode] = []  # departments in which the project's side is within its guarantee, the highest first
    others: list[QuotaTreeNode] = []  # the nearest first
    for branch in project.chain:
        if not guaranteed and branch.load + charge > branch.share:
            break
        if len((department := branch.parent or pool.root).children) > 1 or pool.strays:
            if branch is not project and branch.has_guarantee_for(charge):
                owed.insert(0, department)
            else:
                others.append(department)
    steps = [Reach(department, deep) for department in owed for deep in (False, True)[: 1 + guaranteed]]
    steps += [Reach(department, deep) for deep in (False, True)[: 1 + guaranteed] for department in others]
    stages: list[tuple[Reach, ...]] = []
    reached: dict[QuotaTreeNode, Reach] = {}
    for step in steps:
        reached[step.department] = step
        stages += [(step,), tuple(reached.values())] if len(reached) > 1 else [(step,)]
    return stages
