"""Why work waits, and why it was preempted. A reason gives numbers, and never names other work or other projects."""

from collections.abc import Collection, Hashable, Iterable
from math import inf

from quotas.scheduler.admission import Preemption, PreemptionCause
from quotas.scheduler.domain_reasons import lack_of_domain_reason
from quotas.scheduler.extras import FABRIC_CLAIM, amount_of, format_extra, is_device_extra
from quotas.scheduler.holds import HoldAccess, HoldRules
from quotas.scheduler.limits import MUST_STRAND_NO_GPU, fits_limits, over_quota_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.obstacles import ObstacleFinder
from quotas.scheduler.part_reasons import cannot_join_reason
from quotas.scheduler.pinned_work import is_pinned
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation, EquivalenceClass, Nomination, SchedulingRequest, format_node_names
from turnwell.quantities import as_gpus, format_count, format_duration

BACKFILL_NOTICE = "It uses room that is held for larger work, and will be stopped when that can start."
_SHORTEST_WINDOW_SUGGESTED_SECONDS = 60
_LEAST_BORROWING_MENTIONED = 0.05


def waiting_reasons(pool: PoolState, now: float = 0, only: Collection[int] | None = None) -> dict[int, str]:
    """A reason for every request that is still in the queue after a cycle, or for those of `only` that are."""
    pool.update_shares()
    explainer = _Explainer(pool, now)
    if only is not None:
        return {key: explainer.explain(pool.queue[key]) for key in only if key in pool.queue}
    reasons = {key: explainer.explain_nomination(nomination) for key, nomination in pool.nominations.items()}
    for project in pool.waiting_projects.values():
        for peers in project.equivalence_classes.values():
            reason = explainer.explain(peers.requests[0])
            reasons.update((request.id, reason) for request in peers.requests)
    return reasons


def preemption_reason(pool: PoolState, victim: Allocation, preemption: Preemption) -> str:
    project = pool.branches.get(victim.request.project)
    if not project:
        return f"Preempted: its project has no quota in {pool.name} any more, and other work needs the room."
    unit = f"{pool.name} {pool.shapes.unit}"
    use = f"{project.name} was using {pool.shapes.counted(preemption.load, unit)}"
    guaranteed = pool.shapes.shown(project.guaranteed)
    share = pool.shapes.shown(project.share)
    match preemption.cause:
        case PreemptionCause.BACKFILL:
            return "Preempted: it was lent room that was held for larger work, and that room is needed now."
        case PreemptionCause.PRIORITY:
            return f"Preempted: work of higher priority in {project.name} needs the room."
        case PreemptionCause.GUARANTEE:
            return f"Preempted: {use} on a guarantee of {guaranteed}, and another project needs its own back."
        case PreemptionCause.SHARE:
            return f"Preempted: {use} on a share of {share}, and another project is below its share."
        case PreemptionCause.UNCHARGED:
            return (
                "Preempted: it is charged nothing, and the CPU or memory that it took kept GPUs from work within a "
                "guarantee. It starts again as soon as there is room."
            )
        case PreemptionCause.MOVE:
            needs = "the CPU or memory that it took" if not victim.size.charge else "its place"
            return (
                f"Moved: work within a guarantee needs {needs} on {format_node_names(victim.nodes)}, and fits nowhere "
                f"else. Room is kept for it on {format_node_names(victim.moves_to)}."
            )


class _Explainer:
    """Caches each class's reason, and what depends only on a size and its nodes, since that takes a scan."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool = pool
        self.hold_rules = HoldRules(pool, now)
        self.obstacles = ObstacleFinder(pool, now)
        self._reasons: dict[EquivalenceClass, str] = {}
        self._lack_of_room: dict[Hashable, str] = {}
        self._fits_held_room: dict[Hashable, bool] = {}

    def explain(self, request: SchedulingRequest) -> str:
        nomination = self.pool.nominations.get(request.id)
        if nomination:
            return self.explain_nomination(nomination)
        peers = self.pool.class_of(request)
        if peers not in self._reasons:
            self._reasons[peers] = self.explain_request(peers.requests[0], peers.size)
        return self._reasons[peers]

    def explain_nomination(self, nomination: Nomination) -> str:
        stopping = set()
        for name in set(nomination.nodes):
            stopping |= {key for key, allocation in self.pool.nodes[name].allocations.items() if allocation.stopping}
        charge = nomination.size.charge
        room = f"Room for {self.pool.shapes.counted(charge)}" if charge else "Room"
        if nomination.size.is_part:
            room = f"Room for {as_gpus(nomination.size.gpu_part)} of a GPU"
        kept = f"{room} is kept for it on {format_node_names(nomination.nodes)}."
        if not stopping:
            return f"{kept} It starts when work that is stopping no longer counts against its limit."
        verb = "has" if len(stopping) == 1 else "have"
        return f"{kept} It starts when {format_count(len(stopping), 'workload')} there {verb} stopped."

    def explain_request(self, request: SchedulingRequest, size: Size) -> str:
        pool = self.pool
        reason = (
            self._explain_unhealthy_devices(request, size)
            or self._explain_quota(request, size)
            or self._explain_held_room(request, size)
            or self._explain_lack_of_spare_room(request, size)
        )
        if not reason:
            key = size, request.node_rules
            if key not in self._lack_of_room:
                self._lack_of_room[key] = self._explain_lack_of_room(request, size)
            reason = self._lack_of_room[key] + self._explain_lack_of_victims(request, size)
        if size.is_part:
            reason = f"{cannot_join_reason(pool, request, size)} {reason}"
        hold = pool.holds.get(request.id)
        if hold:
            reason += f" {format_node_names(hold.nodes)} {_is_or_are(len(set(hold.nodes)))} being held for it."
        project = pool.branches[request.project]
        if project.unmanaged and size.charge:
            unmanaged = pool.shapes.shown(project.unmanaged)
            reason += f" Pods that others started in its namespace count as {unmanaged} for {project.name}."
        return reason

    def _explain_unhealthy_devices(self, request: SchedulingRequest, size: Size) -> str | None:
        """The reason of a request that would not fit even an idle pool, until its devices are healthy again."""
        pool = self.pool
        unhealthy = [node for node in pool.unhealthy_nodes if node.admits(request)]
        if not unhealthy:
            return None
        worker = size.per_worker
        slots = 0
        for node in pool.nodes.values():
            slots += worker.copies_in(node.offered) if node.admits(request) else 0
            if slots >= size.workers:
                return None
        lost = {
            node: worker.copies_in(node.offered + node.unhealthy) - worker.copies_in(node.offered) for node in unhealthy
        }
        if slots + sum(lost.values()) < size.workers:
            return None
        needed_nodes = [node for node in unhealthy if lost[node]]
        devices = sum((node.unhealthy for node in needed_nodes), NOTHING)
        amounts = [format_count(devices.gpus, "GPU")] if devices.gpus and not pool.shapes.slices else []
        amounts += [format_extra(name, amount) for name, amount in devices.extras]
        count = sum(devices.amounts) - (devices.gpus if pool.shapes.slices else 0)
        return (
            f"{' and '.join(amounts)} on {format_node_names(node.name for node in needed_nodes)} "
            f"{_is_or_are(count)} unhealthy, and the rest of {pool.name} is too small for it. "
            "It keeps its place in the queue until that is mended."
        )

    def _explain_quota(self, request: SchedulingRequest, size: Size) -> str | None:
        reason = over_quota_reason(self.pool, request, size)
        if not reason:
            return None
        if not size.charge:
            remedy = "ask for less CPU and memory"
        elif fits_limits(self.pool.branches[request.project], size):
            remedy = "make this preemptible"
        else:
            remedy = "ask for more quota"
        project = self.pool.branches[request.project]
        if size.charge and project.guaranteed < project.promised:
            reason += self._mention_unhealthy_gpus()
        return f"{reason} To start sooner, stop some of that work, or {remedy}."

    def _mention_unhealthy_gpus(self) -> str:
        """A sentence to append to a reason, with a leading space."""
        count = self.pool.shapes.shown(self.pool.unhealthy_gpus)
        return f" {format_count(count, 'GPU')} in {self.pool.name} {_is_or_are(count)} unhealthy." if count else ""

    def _explain_held_room(self, request: SchedulingRequest, size: Size) -> str | None:
        """The reason of a request that would fit, but for holds that bar it."""
        pool = self.pool
        rules = self.hold_rules
        key = size, request.node_rules, is_pinned(request, size)
        if key not in self._fits_held_room:
            self._fits_held_room[key] = bool(pool.holds and find_placement(pool, request, size, pool.holds))
        if not self._fits_held_room[key]:
            return None
        nodes = find_placement(pool, request, size, pool.holds) or ()
        holds = [*rules.holds_on_nodes(request, size, nodes), *rules.holds_on_quota(request, size)]
        barring = [hold for hold in holds if rules.access(hold, request, size) is HoldAccess.BARRED]
        if not barring:
            return None
        reason = f"The room on {format_node_names(nodes)} that it needs is held for larger work that has waited long."
        remedies = [] if request.preemptible else ["preemptible"]
        window = min(map(rules.backfill_window, barring))
        if _SHORTEST_WINDOW_SUGGESTED_SECONDS <= window < inf:
            remedies.append(f"limited to {format_duration(window, parts=1)}")
        return f"{reason} Work that is {' or '.join(remedies)} may use it meanwhile." if remedies else reason

    def _explain_lack_of_spare_room(self, request: SchedulingRequest, size: Size) -> str | None:
        """The reason of pinned work that would fit if it were preemptible."""
        if not is_pinned(request, size) or not find_placement(self.pool, request._replace(preemptible=True), size):
            return None
        return (
            f"{MUST_STRAND_NO_GPU} No node of {self.pool.name} that it may use has {size.per_worker} to spare"
            f"{' for each worker' if size.workers > 1 else ''}. Work that is preemptible could start now."
        )

    def _explain_lack_of_room(self, request: SchedulingRequest, size: Size) -> str:
        pool = self.pool
        if not pool.nodes:
            return f"Pool {pool.name} has no nodes yet."
        worker = size.per_worker
        nodes = [node for node in pool.nodes.values() if node.admits(request)]
        free_gpus = sum(max(node.room.gpus, 0) for node in nodes)
        free = f"{format_count(free_gpus, 'GPU')} {_is_or_are(free_gpus)} free in {pool.name}"
        slots = sum(worker.copies_in(node.room) for node in nodes) if free_gpus >= size.gpus else 0
        lack_of_extras = self._explain_lack_of_extras(size, nodes)
        lack_of_slices = self._explain_lack_of_slices(size, nodes)
        lack_of_domain = lack_of_domain_reason(pool, request, size, nodes)
        if lack_of_domain:
            reason = lack_of_domain
        elif lack_of_slices:
            reason = lack_of_slices
        elif free_gpus < size.gpus:
            reason = f"{free}." if size.is_part else f"{free}; this needs {size.gpus}."
        elif lack_of_extras:
            reason = lack_of_extras
        elif slots >= size.workers and size.launcher:
            reason = f"{pool.name} has room for its workers, but not for its launcher, which needs {size.launcher}."
        elif size.workers > 1 and slots:
            reason = f"{pool.name} has room for {slots} of its {size.workers} workers, which start together."
        elif worker.gpus and all(node.room.gpus < worker.gpus for node in nodes):
            reason = f"{free}, but no node has {worker.gpus}."
        else:
            reason = f"No node in {pool.name} has {worker} free."

        nominated_gpus = pool.shapes.shown(sum(max(node.free.gpus, 0) for node in nodes) - free_gpus)
        if nominated_gpus:
            reason += f" {nominated_gpus} more {_is_or_are(nominated_gpus)} kept for work that is about to start."
        if size.gpus:
            reason += self._mention_unhealthy_gpus()
        unusable_count = sum(not node.usable for node in pool.nodes.values())
        if unusable_count:
            reason += f" {unusable_count} of its {format_count(len(pool.nodes), 'node')} cannot take work now."
        avoided_count = len(request.avoid & pool.nodes.keys())
        if avoided_count:
            reason += f" It may not use {avoided_count} of the pool's nodes."
        return reason

    def _explain_lack_of_slices(self, size: Size, nodes: list[NodeState]) -> str | None:
        """In a pool with slices, free GPUs are of no use to a request unless they are the devices that it needs."""
        slices = self.pool.shapes.slices
        if not slices:
            return None
        for kind, needed in slices.counts_in(size.per_worker).items():
            counts = [slices.counts_in(node.room).get(kind, 0) for node in nodes]
            if not any(counts):
                return f"No {kind.noun} is free in {self.pool.name}."
            free = f"{self.pool.name} has {format_count(sum(counts), f'free {kind.noun}')}"
            if sum(counts) < needed * size.workers:
                return f"{free}; this needs {needed * size.workers}."
            if max(counts) < needed:
                return f"{free}, but no node has {needed}."
        return None

    def _explain_lack_of_extras(self, size: Size, nodes: list[NodeState]) -> str | None:
        """The reason of a request whose workers would fit, but for their disk or their fabric's devices."""
        worker = size.per_worker
        rest = worker._replace(extras=tuple(extra for extra in worker.extras if is_device_extra(extra[0])))
        extras = (worker - rest).extras
        if not extras or _count_slots(rest, nodes) < size.workers:
            return None
        for count, (name, amount) in enumerate(extras, start=1):
            slots = _count_slots(rest + Resources(extras=extras[:count]), nodes)
            if slots >= size.workers:
                continue
            needs = format_extra(name, amount)
            if size.workers > 1:
                lack = f"It waits for {needs} for each of its {size.workers} workers."
                lack += f" {self.pool.name} has that free for {slots}."
                return f"{lack} A node serves one worker at a time." if name == FABRIC_CLAIM else lack
            hosts = [node for node in nodes if rest.fits_in(node.room)]
            most = max(0, *(amount_of(node.room.extras, name) for node in hosts))
            free = format_extra(name, most)
            return f"It waits for {needs}. Nodes of {self.pool.name} with room for the rest have at most {free} free."
        return None

    def _explain_lack_of_victims(self, request: SchedulingRequest, size: Size) -> str:
        """Sentences to append to a reason, with a leading space."""
        pool = self.pool
        project = pool.branches[request.project]
        if not size.charge or not pool.capacity:
            return ""
        if not project.has_guarantee_for(size.charge) and project.load + size.charge > project.share:
            shown = pool.shapes.shown
            reason = (
                f" {project.name} uses {shown(project.load)}, and {shown(size.charge)} more would pass its share of "
                f"{shown(project.share)}, so it waits for other work to end."
            )
            borrowed = project.recent_borrowing / pool.shapes.scale
            if borrowed >= _LEAST_BORROWING_MENTIONED:
                reason += f" Of late it has borrowed {borrowed:.1f} on average."
            if not project.load:
                return f"{reason} To start sooner, ask for more quota."
            return (
                f"{reason} To start sooner, stop other work of {project.name}, give this a higher priority than that "
                "work, or ask for more quota."
            )
        if not pool.running:
            return ""
        obstacle = self.obstacles.find(request)
        if obstacle:
            return f" {obstacle.sentence}"
        reason = " The workloads in its way may not be stopped for it"
        if pool.rules.min_runtime:
            reason += f", or have not yet run for {format_duration(pool.rules.min_runtime)}"
        return f"{reason}."


def _count_slots(worker: Resources, nodes: Iterable[NodeState]) -> int:
    return sum(worker.copies_in(node.room) for node in nodes)


def _is_or_are(count: float) -> str:
    return "is" if count == 1 else "are"
