"""Why work waits, and why it was stopped. A reason gives numbers, and never names other work or other projects."""

from math import inf

from quotas.scheduler.admission import Preemption, PreemptionCause
from quotas.scheduler.holds import Holds, Terms
from quotas.scheduler.limits import why_over_quota
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation, Nomination, SchedulingRequest, format_node_names
from turnwell.quantities import format_count, format_duration

BACKFILL_NOTICE = "It uses room that is held for larger work, and will be stopped when that can start."


def waiting_reasons(pool: PoolState, now: float = 0) -> dict[int, str]:
    """For everything in the queue, after a pass."""
    pool.update_shares()
    explainer = _Explainer(pool, now)
    reasons = {key: explainer.claim(claim) for key, claim in pool.nominations.items()}
    for project in pool.waiting.values():
        for line in project.lines.values():
            reason = explainer.request(line.requests[0], line.size)
            reasons.update((request.id, reason) for request in line.requests)
    return reasons


def preemption_reason(pool: PoolState, victim: Allocation, stop: Preemption) -> str:
    if not (project := pool.branches.get(victim.request.project)):
        return f"Preempted: its project has no quota in {pool.name} any more, and other work needs the room."
    uses = f"{project.name} was using {format_count(stop.load, f'{pool.name} {pool.shapes.unit}')}"
    match stop.cause:
        case PreemptionCause.BACKFILL:
            return "Preempted: it was lent room that was held for larger work, and that room is needed now."
        case PreemptionCause.PRIORITY:
            return f"Preempted: work of higher priority in {project.name} needs the room."
        case PreemptionCause.GUARANTEE:
            return f"Preempted: {uses} on a guarantee of {project.guaranteed}, and another project needs its own back."
    return f"Preempted: {uses} on a share of {project.share}, and another project is below its share."


class _Explainer:
    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.holds = pool, Holds(pool, now)
        self.unit = pool.shapes.unit
        self._no_room: dict[object, str] = {}
        self._held_room: dict[object, bool] = {}

    def claim(self, claim: Nomination) -> str:
        tenants = (tenant for name in set(claim.nodes) for tenant in self.pool.nodes[name].allocations.values())
        stopping = len({tenant.request.id for tenant in tenants if tenant.stopping})
        kept = f"Room for {format_count(claim.size.charge, self.unit)}" if claim.size.charge else "Room"
        kept += f" is kept for it on {format_node_names(claim.nodes)}."
        if not stopping:
            return f"{kept} It starts when work that is stopping no longer counts against its limit."
        return f"{kept} It starts when {format_count(stopping, 'workload')} there {_has(stopping)} stopped."

    def request(self, request: SchedulingRequest, size: Size) -> str:
        hold = self.pool.holds.get(request.id)
        held = f" {format_node_names(hold.nodes)} {_is(len(set(hold.nodes)))} being held for it." if hold else ""
        project = self.pool.branches[request.project]
        if project.unmanaged and size.charge:
            held += f" Pods that others started in its namespace count as {project.unmanaged} for {project.name}."
        if reason := why_over_quota(self.pool, request, size) or self.held_for_others(request, size):
            return reason + held
        key = size, request.avoid
        if key not in self._no_room:
            self._no_room[key] = self.no_room(request, size)
        return self._no_room[key] + self.no_preemption(request, size) + held

    def held_for_others(self, request: SchedulingRequest, size: Size) -> str | None:
        pool, key = self.pool, (size, request.avoid)
        if key not in self._held_room:
            self._held_room[key] = bool(pool.holds and find_placement(pool, request, size, pool.holds))
        if not self._held_room[key]:
            return None
        nodes = find_placement(pool, request, size, pool.holds) or ()
        holds = [*self.holds.on_nodes(request, size, nodes), *self.holds.on_quota(request, size)]
        barring = [hold for hold in holds if self.holds.terms(hold, request, size) is Terms.BARRED]
        if not barring:
            return None
        reason = f"The room on {format_node_names(nodes)} that it needs is held for larger work that has waited long."
        ways = [] if request.preemptible else ["preemptible"]
        if 60 <= (window := min(map(self.holds.window, barring))) < inf:
            ways.append(f"limited to {format_duration(window, parts=1)}")
        return f"{reason} Work that is {' or '.join(ways)} may use it meanwhile." if ways else reason

    def no_room(self, request: SchedulingRequest, size: Size) -> str:
        pool, each = self.pool, size.per_worker
        if not pool.nodes:
            return f"Pool {pool.name} has no nodes yet."
        nodes = [node for node in pool.nodes.values() if node.admits(request)]
        free = sum(max(node.room.gpus, 0) for node in nodes)
        are_free = f"{format_count(free, 'GPU')} {_is(free)} free in {pool.name}"
        if free < each.gpus * size.workers:
            reason = f"{are_free}; this needs {each.gpus * size.workers}."
        elif (room := sum(each.copies_in(node.room) for node in nodes)) >= size.workers and size.launcher:
            reason = f"{pool.name} has room for its workers, but not for its launcher, which needs {size.launcher}."
        elif size.workers > 1 and room:
            reason = f"{pool.name} has room for {room} of its {size.workers} workers, which start together."
        elif each.gpus and all(node.room.gpus < each.gpus for node in nodes):
            reason = f"{are_free}, but no node has {each.gpus}."
        else:
            reason = f"No node in {pool.name} has {each} free."

        if kept := sum(max(node.free.gpus, 0) - max(node.room.gpus, 0) for node in nodes):
            reason += f" {kept} more {_is(kept)} kept for work that is about to start."
        if out := sum(not node.usable for node in pool.nodes.values()):
            reason += f" {out} of its {format_count(len(pool.nodes), 'node')} cannot take work now."
        if avoided := len(request.avoid & pool.nodes.keys()):
            reason += f" It may not use {avoided} of the pool's nodes."
        return reason

    def no_preemption(self, request: SchedulingRequest, size: Size) -> str:
        pool, project = self.pool, self.pool.branches[request.project]
        if not size.charge or not pool.capacity:
            return ""
        if not project.has_guarantee_for(size.charge) and project.load + size.charge > project.share:
            uses = (
                f" {project.name} uses {project.load}, and {size.charge} more would pass its share of {project.share}"
            )
            lately = (
                f" Of late it has borrowed {project.recent_borrowing:.1f} on average."
                if project.recent_borrowing >= 0.05
                else ""
            )
            return f"{uses}, so this may stop only its own project's work of lower priority.{lately}"
        fresh = f", or have not yet run for {format_duration(pool.rules.min_runtime)}" if pool.rules.min_runtime else ""
        return f" The workloads in its way may not be stopped for it{fresh}." if pool.running else ""


def _is(count: int) -> str:
    return "is" if count == 1 else "are"


def _has(count: int) -> str:
    return "has" if count == 1 else "have"


why_waiting = waiting_reasons  # MOVED

why_stopped = preemption_reason  # MOVED

LENT = BACKFILL_NOTICE  # MOVED
