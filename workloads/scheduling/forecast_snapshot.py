"""A snapshot for dry runs, which costs the same however long the queue is."""

from django.db.models import Q

from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.queue_summary import QueueTotal, estimate_requests_ahead
from quotas.scheduler.work import SchedulingRequest
from tenants.models import Scope
from workloads.scheduling.ordered_limit import Candidate
from workloads.scheduling.queue_positions import QueuePosition
from workloads.scheduling.queue_totals import add_totals_of_long_queue
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.scheduling.turns import load_last_starts


class ForecastSnapshot(PoolSnapshot):
    """Of a long queue it reads only the nominations and holds. The rest is the totals in the pool's `QueueStatus`.

    The scheduler has already tried that rest and left it waiting. So it matters to a new request only as demand, which
    sets the shares, and as the work that is ahead in line.
    """

    is_queue_long: bool
    totals: list[QueueTotal]  # of what was not read

    def reason_at_the_end(self, candidate: Candidate) -> str:
        """Why a request would be blocked by a budget or a limit if it joined the queue, or nothing."""
        own = [total for total in self.totals if total.person == candidate.request.person]
        paths = dict(Scope.objects.filter(pk__in={total.project for total in own}).values_list("pk", "path"))
        return self.admission_checks.reason_at_the_end(
            candidate, [(paths[total.project], total.charge / self.state.shapes.scale) for total in own]
        )

    def position_of(self, request: SchedulingRequest) -> QueuePosition:
        """For a request that has been added to the state's queue. Behind a long queue, its place is an estimate."""
        state = self.state
        order = [key for key in queue_order(state) if key == request.id or not state.queue[key].guest]
        place = order.index(request.id) + 1
        if self.totals and request.id not in state.nominations:
            place += estimate_requests_ahead(state, self.totals, request)
        length = len(order) + sum(total.requests for total in self.totals)
        return QueuePosition(self.pool.name, place, length, estimated_start=None)

    def _read_work(self) -> None:
        totals = add_totals_of_long_queue(self.pool, self.state)
        self.is_queue_long = totals is not None
        self.totals = totals or []
        load_last_starts(self.pool.pk, self.state)
        self._read_workloads(attempts=Q(), entries=~Q(reservation_kind="") if self.is_queue_long else Q())
        self._complete_state()
