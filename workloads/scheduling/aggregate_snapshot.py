"""A pool as it is now, from sums that the database makes. It is several times quicker to read than a `PoolSnapshot`."""

from django.db.models import Q, Sum

from quotas.scheduler.resources import ResourceRequest, Size
from quotas.scheduler.tree import QuotaTreeNode
from workloads.models import QueueStatus
from workloads.models.workloads import wanted_by
from workloads.scheduling.snapshot import HOLDING_FIELDS, REQUEST_FIELDS, PoolSnapshot, request_of, taken_by


class AggregatePoolSnapshot(PoolSnapshot):
    """Its state has the room and the shares, but of single workloads only those that are coming or going.

    So it cannot be scheduled. Which work may not start for now, it takes from the last pass.
    """

    @property
    def used(self) -> int:
        return self._charged + super().used

    def _read_attempts(self) -> None:
        attempts = self.pool.attempts.filter(ended_at=None)
        is_steady = Q(outcome="") & (Q(adds_nodes=False) | Q(started_at__isnull=False))
        live = attempts.filter(is_steady).order_by()
        rows = live.values_list("project", "workload__preemptible").annotate(total=Sum("charge"))
        charges = [(project, charge, is_preemptible) for project, is_preemptible, charge in rows]
        self._charged = sum(charge for _, charge, _ in charges)
        self.state.add_usage_totals(taken_by(live), charges)
        self._run(attempts.exclude(is_steady).order_by("pk").values_list(*HOLDING_FIELDS))

    def _read_queue(self) -> None:
        state = self.state
        self.waiting: set[tuple[QuotaTreeNode, Size]] = set()
        left_out = set(QueueStatus.objects.filter(pool=self.pool).values_list("left_out", flat=True).first() or ())
        entries = self.pool.queue.filter(is_open=True, leads=True)
        for key, project, gpus, cpu, memory, workers, launcher in entries.filter(kept_as="").values_list(
            *REQUEST_FIELDS[:7]
        ):
            if key not in left_out and (branch := state.branches.get(project)):
                size = state.shapes.size(ResourceRequest(gpus, cpu, memory, workers, wanted_by(launcher)))
                branch.queued += size.charge
                self.waiting.add((branch, size))
        kept = entries.exclude(kept_as="").values_list("kept_as", "nodes", "since", *REQUEST_FIELDS)
        for kept_as, nodes, since, *asked in kept:
            if (request := request_of(*asked, since=since)).project in state.branches:
                state.enqueue(request)
                self.waiting.add((state.branches[request.project], state.shapes.size(request.wanted)))
                self._restore(request.id, kept_as, nodes, [])
