"""Cheap upper bounds on what a waiting request could get. They spare most projects and requests a real search."""

from math import inf

from quotas.scheduler.fair_order import QueuePhase
from quotas.scheduler.preemption_candidates import CandidateIndex
from quotas.scheduler.resources import Size
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, EquivalenceClass, SchedulingRequest
from turnwell.quantities import WHOLE_GPU


class Prospects:
    """Lives for one round of a cycle, like its index of candidates."""

    def __init__(self, candidates: CandidateIndex, *, may_stop: bool = True) -> None:
        self.pool = candidates.pool
        self.candidates = candidates
        self.may_stop = may_stop
        self.has_counted_borrowers = False  # then work that starts later in the round is missing from the bounds

    def projects_in(self, phase: QueuePhase) -> list[QuotaTreeNode]:
        """The projects that may have a request to admit, going by their totals alone."""
        pool = self.pool
        projects = pool.waiting_projects.values()
        if phase.is_guaranteed:
            return [one for one in projects if one.load + one.queue_bounds.least_charge <= one.guaranteed]
        most_gpus = pool.nodes.most_gpus
        if phase.is_for_guests:
            return [one for one in projects if one.queue_bounds.least_gpus_of_guests <= most_gpus]
        return [one for one in projects if self._has_claim(one, most_gpus) or one.least_gpus_to_outrank is not None]

    def classes_in(self, project: QuotaTreeNode, phase: QueuePhase) -> list[EquivalenceClass]:
        """The project's classes that belong to the phase, and might fit or preempt."""
        nodes = self.pool.nodes
        only_guaranteed, is_for_guests = phase
        most_gpus = nodes.most_gpus
        is_borrowing = not (only_guaranteed or is_for_guests)
        if is_borrowing and not (self._has_claim(project, most_gpus) or self._might_outrank(project)):
            return []
        # Parts leave scraps of room on most nodes, so the bounds by GPUs alone rule out too little.
        needs_free_room = not self.may_stop or (self.pool.rules.gpu_sharing and self._can_no_room_be_made())
        classes = []
        for peers in project.equivalence_classes.values():
            first = peers.requests[0]
            per_worker, workers, charge, _, gpu_part = peers.size
            if first.guest != is_for_guests:
                continue
            if needs_free_room and not self._has_room(first, peers.size):
                continue
            might_join = gpu_part < WHOLE_GPU and self._might_join(project, first, peers.size)
            if only_guaranteed and not (charge and project.has_guarantee_for(0 if might_join else charge)):
                continue
            might_fit = per_worker.gpus <= most_gpus and per_worker.gpus * workers <= nodes.idle_gpus
            if might_fit or might_join or self._might_preempt(project, first, peers.size):
                classes.append(peers)
        return classes

    def _might_join(self, project: QuotaTreeNode, request: SchedulingRequest, size: Size) -> bool:
        """Whether a GPU of the project has room for the part, or sharers that the part may preempt."""
        if not project.shared_gpus:
            return False
        if project.has_work_below(request.priority) or request.id in self.pool.holds:
            return True
        return any(self.pool.shared_gpus.with_room_for(request.project, size))

    def _can_no_room_be_made(self) -> bool:
        """Whether no room is coming free, and `min_runtime` protects all preemptible work."""
        pool = self.pool
        protected_since = self.candidates.now - pool.rules.min_runtime
        if pool.nominations or pool.nodes.are_freeing:
            return False
        if pool.earliest_start <= protected_since:
            earliest = inf
            for allocation in pool.running.values():
                if allocation.request.preemptible:
                    earliest = min(earliest, allocation.started_at)
                    if earliest <= protected_since:
                        return False
            pool.earliest_start = earliest
        return True

    def _has_room(self, request: SchedulingRequest, size: Size) -> bool:
        """Whether any node has room for one worker. No start can change a no, so that is kept until work has gone."""
        pool = self.pool
        key = size, request.project if size.is_part else None
        if key in pool.without_room:
            return False
        if any(pool.nodes.with_room_for(size.per_worker)):
            return True
        if size.is_part:
            beside = size.joining().per_worker
            if any(beside.fits_in(node.room) for _, node in pool.shared_gpus.with_room_for(request.project, size)):
                return True
        pool.without_room.add(key)
        return False

    def _has_claim(self, project: QuotaTreeNode, most_gpus: int) -> bool:
        """Whether a request might fit, has a hold, or is within the project's guarantee or share."""
        bounds = project.queue_bounds
        if bounds.least_gpus <= most_gpus or project.hold:
            return True
        self.pool.update_shares()
        load = project.load + bounds.least_charge
        return load <= project.share or load <= project.guaranteed

    def _might_outrank(self, project: QuotaTreeNode) -> bool:
        """Whether a request might get a node's room by preempting its own project's work, and borrowers with that."""
        needed = project.least_gpus_to_outrank
        if needed is None:
            return False
        self.has_counted_borrowers = True
        clearable = self.candidates.clearable_for(project, to_guarantee=True)
        own_gpus, most_own_gpus = project.preemptible_gpus
        if needed > clearable.most + most_own_gpus:
            return needed <= self.pool.nodes.most_gpus_later
        return needed <= clearable.most_with(self.pool.nodes, own_gpus)

    def _might_preempt(self, project: QuotaTreeNode, request: SchedulingRequest, size: Size) -> bool:
        if request.guest:
            return False
        pool = self.pool
        hold = pool.holds.get(request.id)
        # What the request may preempt without regard to quota: its hold's backfill, and its project's lower priorities.
        unprotected: list[Allocation] = [pool.running[key] for key in hold.backfilled] if hold else []
        if project.has_work_below(request.priority):
            unprotected += [work for work in project.preemptible.values() if work.request.priority < request.priority]
        relief = sum([work.size.charge for work in unprotected]) if unprotected else 0
        pool.update_shares()
        fits_guarantee = project.has_guarantee_for(size.charge - relief)
        may_reclaim = fits_guarantee or project.load - relief + size.charge <= project.share
        if not (may_reclaim or hold or unprotected):
            return False
        self.has_counted_borrowers = True
        if not (hold or project.has_guarantee_for(size.charge)):  # so nothing is moved for it, and it takes no backfill
            clearable = self.candidates.clearable_for(project, to_guarantee=fits_guarantee)
            own_gpus = project.preemptible_gpus.by_node if unprotected else {}
            if size.per_worker.gpus > clearable.most_with(pool.nodes, own_gpus):
                return False
        if pool.nodes.are_freeing or (fits_guarantee and any(other.backfilled for other in pool.holds.values())):
            return True
        attainable = pool.nodes.idle_gpus + relief
        if may_reclaim:
            attainable += self.candidates.reclaimable_gpus(to_guarantee=fits_guarantee)
        return size.gpus <= attainable
