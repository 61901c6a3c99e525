"""Records the status of a pool's whole queue: every workload's reason, position and estimated start.

That costs by the queue's length, since one start moves all that are behind it. So only a small pool's scheduling cycle
does it. For a large pool it is a task of its own, which runs now and then, outside the pool's lock.
"""

from collections.abc import Collection
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.enqueueing import RECORD_QUEUE_STATUS, enqueue
from quotas.models import Pool
from quotas.scheduler.admission import Decisions, schedule
from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.queue_summary import summarize_queue
from workloads.models import QueueStatus
from workloads.scheduling import journal
from workloads.scheduling.guarantees import record_guarantee_waits
from workloads.scheduling.queue_positions import save_queue_positions
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.scheduling.waiting import explain_waits, open_next_pools, save_reasons

_INTERVAL_PER_ROW = timedelta(milliseconds=1)  # of the snapshot. That is about ten times what the task takes.
_INTERVAL_WITHOUT_CHANGES = timedelta(minutes=1)


def enqueue_queue_status_if_due(pool_id: int, snapshot_size: int) -> None:
    """One that is not due yet is enqueued by a later cycle, since the sweep asks for those while there is a queue."""
    last = QueueStatus.objects.filter(pool=pool_id).values_list("at", "version").first()
    if last:
        at, version = last
        age = timezone.now() - at
        if age < snapshot_size * _INTERVAL_PER_ROW:
            return
        if age < _INTERVAL_WITHOUT_CHANGES and version == journal.latest_version(pool_id):
            return
    transaction.on_commit(lambda: enqueue(RECORD_QUEUE_STATUS, pool_id))


def refresh_queue_status(pool_id: int) -> None:
    with exclusive(f"queue status:{pool_id}", wait=False) as held:
        pool = Pool.objects.select_related("cluster").filter(pk=pool_id).first() if held else None
        if not pool:
            return
        version = journal.latest_version(pool_id)
        snapshot = PoolSnapshot(pool)
        # The snapshot may have changes that no cycle has seen. What that cycle is about to decide gets no reason here.
        state = snapshot.state
        nominated = set(state.nominations)
        decisions = Decisions() if pool.cluster.unavailable_reason else schedule(state, snapshot.now)
        snapshot.returning.update(decisions.stops)
        record_queue_status(snapshot, undecided=state.nominations.keys() - nominated, version=version)


def record_queue_status(snapshot: PoolSnapshot, *, undecided: Collection[int] = (), version: int = 0) -> None:
    """A cycle must have run on the snapshot. It cannot be used afterwards, since estimating plays its state forward."""
    state = snapshot.state
    pool = snapshot.pool
    reasons = explain_waits(snapshot, snapshot.queued.keys() - undecided)
    save_reasons(snapshot, reasons)
    open_next_pools(snapshot, reasons)
    record_guarantee_waits(snapshot)

    values = {
        "at": snapshot.at,
        "version": version,
        "left_out": sorted(reasons.keys() - state.queue.keys()),
        "totals": summarize_queue(state, leaving_out=state.nominations.keys() | state.holds.keys()),
    }
    if reasons or state.queue:
        order = [workload_id for workload_id in queue_order(state) if snapshot.queued[workload_id].leads]
        estimates = {} if pool.cluster.unavailable_reason else snapshot.estimate_starts(snapshot.returning)
        save_queue_positions(pool.pk, order, estimates)
    if not QueueStatus.objects.filter(pool=pool).update(**values):
        QueueStatus.objects.bulk_create([QueueStatus(pool=pool, **values)], ignore_conflicts=True)
