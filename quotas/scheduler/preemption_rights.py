"""Whom a request may preempt, as a series of ever wider rights. The first rights under which it fits are used."""

from collections.abc import Iterator
from itertools import takewhile
from math import inf
from typing import NamedTuple

from quotas.scheduler.resources import Size
from quotas.scheduler.shared_gpus import relief_from
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest


class Reach(NamedTuple):
    """The borrowers in `department`: work whose branches are above their floors at every level below it."""

    department: QuotaTreeNode
    to_guarantee: bool  # whether a branch's floor is its guarantee, or else its share

    def floor(self, branch: QuotaTreeNode) -> int:
        return branch.guaranteed if self.to_guarantee or branch.share < branch.guaranteed else branch.share


_Reaches = tuple[Reach, ...]
_LoadCaps = tuple[tuple[QuotaTreeNode, int], ...]


class PreemptionRights(NamedTuple):
    reaches: _Reaches = ()
    # Work that no floor protects from this request: backfill, and its own project's work of lower priority.
    unprotected: frozenset[int] = frozenset()
    load_caps: _LoadCaps = ()  # the request has these reaches only if its branches end up within these loads
    max_growth: float = inf  # the most that the preemption may add to the load of the request's project
    takes_uncharged: bool = False  # no floor protects work that is charged nothing from guaranteed work


def widening_rights(
    pool: PoolState, request: SchedulingRequest, size: Size, backfill: frozenset[int]
) -> Iterator[PreemptionRights]:
    """First room that is coming free and `backfill`, then borrowers, then its own project's work, then both.

    At every stage, guaranteed work may also preempt work that is charged nothing.
    """
    project = pool.branches[request.project]
    stages = _reach_stages(pool, project, size.charge) if size.is_charged else []
    # The demand of parts depends on where they run, so a preemption can shift the shares and earn its own reversal.
    if request.often_preempted and (size.is_part or pool.shared_gpus) and not project.has_guarantee_for(size.charge):
        stages = []
    lower_priority = _lower_priority_work(project, request, size)
    takes_uncharged = bool(pool.uncharged_work) and is_guaranteed(pool, request, size)
    if not (backfill or stages or lower_priority or takes_uncharged):
        return
    yield PreemptionRights((), backfill, takes_uncharged=takes_uncharged)
    for reaches in stages:
        yield PreemptionRights(reaches, backfill, takes_uncharged=takes_uncharged)

    # Preempting its own project's work can make that project a borrower, or earn the request the right to preempt
    # others. The next preemption can undo either. So a request that was often preempted may do neither, or two
    # projects could swap for ever.
    unprotected = backfill | lower_priority
    if lower_priority:
        max_growth = inf
        if request.often_preempted:
            max_growth = max(project.guaranteed - project.load, project.share - project.load, 0)
        yield PreemptionRights((), unprotected, max_growth=max_growth, takes_uncharged=takes_uncharged)
        if stages:
            yield PreemptionRights(stages[-1], unprotected, max_growth=max_growth, takes_uncharged=takes_uncharged)
    own_relief = relief_from(project.preemptible[key] for key in unprotected & project.preemptible.keys())
    if request.often_preempted or not (size.is_charged and own_relief):
        return
    earned_stages = _reach_stages(pool, project, size.charge - own_relief)
    if earned_stages and earned_stages[-1:] != stages[-1:]:
        yield PreemptionRights(earned_stages[-1], unprotected, _load_caps(pool, project, earned_stages[-1]))


def widest_rights(
    pool: PoolState, request: SchedulingRequest, size: Size, backfill: frozenset[int]
) -> PreemptionRights:
    """All that a request within its project's guarantee may preempt."""
    project = pool.branches[request.project]
    stages = _reach_stages(pool, project, size.charge)
    unprotected = backfill | _lower_priority_work(project, request, size)
    return PreemptionRights(stages[-1] if stages else (), unprotected, takes_uncharged=True)


def is_guaranteed(pool: PoolState, request: SchedulingRequest, size: Size) -> bool:
    """Whether the request has its project's guarantee behind it."""
    return size.is_charged and not request.guest and pool.branches[request.project].has_guarantee_for(size.charge)


def _lower_priority_work(project: QuotaTreeNode, request: SchedulingRequest, size: Size) -> frozenset[int]:
    if not project.has_work_below(request.priority):
        return frozenset()
    # Charged work that came back within the guarantee would preempt an uncharged request in turn, and so on for ever.
    takes_charged = size.is_charged or (project.load > project.guaranteed and not request.often_preempted)
    return frozenset(
        key
        for key, allocation in project.preemptible.items()
        if allocation.request.priority < request.priority and (takes_charged or not allocation.size.charge)
    )


def _load_caps(pool: PoolState, project: QuotaTreeNode, reaches: _Reaches) -> _LoadCaps:
    """The loads within which the project and its departments must stay, to be entitled to these reaches."""
    if reaches[-1].to_guarantee:
        return ((project, project.guaranteed),)
    departments = (reach.department for reach in reaches)
    highest = max(departments, key=lambda department: (department is pool.root, -len(department.chain)))
    below_highest = takewhile(lambda branch: branch is not highest, project.chain)
    return tuple((branch, branch.share) for branch in below_highest)


def _reach_stages(pool: PoolState, project: QuotaTreeNode, charge: int) -> list[_Reaches]:
    """The borrowers that a project may preempt for that charge, in stages.

    A department gets its guarantee back from outside before its own projects take from each other. Borrowers above
    their share go before those that are only above their guarantee, whom only guaranteed work may preempt.
    """
    pool.update_shares()
    fits_guarantee = project.has_guarantee_for(charge)
    owing: list[QuotaTreeNode] = []  # those in which the project's department is within its guarantee, highest first
    others: list[QuotaTreeNode] = []  # the nearest first
    for branch in project.chain:
        if not fits_guarantee and branch.load + charge > branch.share:
            break
        department = branch.parent or pool.root
        if len(department.children) > 1 or pool.orphans:
            if branch is not project and branch.has_guarantee_for(charge):
                owing.insert(0, department)
            else:
                others.append(department)
    depths = (False, True) if fits_guarantee else (False,)
    reaches = [Reach(department, to_guarantee) for department in owing for to_guarantee in depths]
    reaches += [Reach(department, to_guarantee) for to_guarantee in depths for department in others]
    # Every reach is tried alone, and then together with all those before it.
    stages: list[_Reaches] = []
    widest: dict[QuotaTreeNode, Reach] = {}
    for reach in reaches:
        widest[reach.department] = reach
        stages.append((reach,))
        if len(widest) > 1:
            stages.append(tuple(widest.values()))
    return stages
