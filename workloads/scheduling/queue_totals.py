"""A long queue is read as the totals that were last recorded of it, so that a page costs the same at any length."""

from quotas.models import Pool
from quotas.scheduler.queue_summary import QueueTotal
from quotas.scheduler.state import PoolState
from workloads.models import QueueStatus

MAX_QUEUE_READ = 200


def add_totals_of_long_queue(pool: Pool, state: PoolState) -> list[QueueTotal] | None:
    """Adds the totals to the projects' demand, and returns them. Returns None if the queue is short enough to read.

    The totals leave out the workloads that have a nomination or a hold, which the caller reads in either case.
    """
    if not pool.queue.filter(is_open=True)[MAX_QUEUE_READ:].exists():
        return None
    stored = QueueStatus.objects.filter(pool=pool).values_list("totals", flat=True).first()
    totals = [total for total in map(QueueTotal._make, stored or ()) if total.project in state.branches]
    for total in totals:
        state.branches[total.project].queued += total.charge
    return totals
