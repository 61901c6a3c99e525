"""A snapshot of a pool for pages, from sums that the database makes. It is several times quicker than a full one."""

from django.db.models import Q, Sum

from quotas.scheduler.resources import ResourceRequest, Size
from quotas.scheduler.tree import QuotaTreeNode
from workloads.models import QueueStatus
from workloads.models.workloads import REQUEST_FIELDS, resource_request
from workloads.scheduling.queue_totals import add_totals_of_long_queue
from workloads.scheduling.rows import read_attempts, read_queue, resources_by_node
from workloads.scheduling.snapshot import PoolSnapshot

_SIZE_COLUMNS = [f"workload__{field}" for field in ("id", "project", *REQUEST_FIELDS)]


class AggregatePoolSnapshot(PoolSnapshot):
    """Has the free room and the fair shares, but of single workloads only sharers and those that start or stop.

    So its state cannot be scheduled. It takes from the last scheduling cycle which workloads are blocked.
    """

    @property
    def used(self) -> int:
        return self._summed_charge + super().used

    def _read_work(self) -> None:
        self._read_attempts()
        self._complete_state()
        self._read_queue()

    def _read_attempts(self) -> None:
        attempts = self.pool.attempts.filter(ended_at=None)
        is_steady = Q(outcome="", gpu_index=None) & (Q(adds_nodes=False) | Q(started_at__isnull=False))
        if self.state.shapes.slices:  # The database cannot sum slices of several sizes, so every attempt is read.
            is_steady = Q(pk=None)
        steady = attempts.filter(is_steady).order_by()
        sums = steady.values_list("project", "workload__preemptible").annotate(total=Sum("charge"))
        charges = [(project_id, charge, is_preemptible) for project_id, is_preemptible, charge in sums]
        self._summed_charge = sum(charge for _, charge, _ in charges)
        self.state.add_usage_totals(resources_by_node(steady), charges)
        for row in read_attempts(self.pool.pk, ~is_steady):
            self._add_allocation(row, row.workload.to_request())

    def _read_queue(self) -> None:
        state = self.state
        self.waiting: set[tuple[QuotaTreeNode, Size]] = set()  # which sizes each project has in the queue
        totals = add_totals_of_long_queue(self.pool, state)
        if totals is None:
            self._read_unreserved_entries()
        for total in totals or ():
            self.waiting.add((state.branches[total.project], state.shapes.size(ResourceRequest(total.fewest_gpus))))
        for row in read_queue(self.pool.pk, ~Q(reservation_kind="")):
            request = row.workload.to_request(since=row.since, guest=not row.leads)
            if request.project in state.branches:
                state.enqueue(request)
                self.waiting.add((state.branches[request.project], state.shapes.size(request.wanted)))
                self._restore_reservation(request.id, row.reservation._replace(related_ids=[]))

    def _read_unreserved_entries(self) -> None:
        state = self.state
        blocked = set(QueueStatus.objects.filter(pool=self.pool).values_list("left_out", flat=True).first() or ())
        entries = self.pool.queue.filter(is_open=True, leads=True, reservation_kind="", workload__never_preempts=False)
        for workload_id, project_id, *wanted in entries.values_list(*_SIZE_COLUMNS):
            if workload_id not in blocked and project_id in state.branches:
                size = state.shapes.size(resource_request(*wanted))
                state.add_demand(project_id, size)
                self.waiting.add((state.branches[project_id], size))
