"""The scheduling cycle: runs the pure scheduler on a snapshot of one pool, and writes its decisions back.

A cycle is one transaction, under the pool's lock. In a large pool it costs by what has changed since the last one.
"""

from itertools import islice

from django.db import transaction

from core.db import locks
from core.db.sql import fetch_by_ids, fetch_related
from quotas.models import Pool
from quotas.scheduler.admission import schedule
from workloads.lifecycle.transitions import JUST_QUEUED
from workloads.models import QueueEntry
from workloads.scheduling import journal, queue_status
from workloads.scheduling.decisions import DecisionWriter, end_backfill
from workloads.scheduling.live_snapshot import LiveSnapshot
from workloads.scheduling.snapshot_cache import current_snapshot, is_large
from workloads.scheduling.unkept_guarantees import end_unkept_guarantees
from workloads.scheduling.waiting import explain_waits, open_next_pools, save_reasons

_MAX_EXPLAINED = 20  # by one cycle of a large pool. The others get their reasons with the queue's status.


@transaction.atomic
def run_scheduling_cycle(pool_id: int) -> None:
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"pool:{pool_id}")
    journal.advance_version(pool_id)
    if not QueueEntry.objects.filter(pool=pool_id, is_open=True).exists():
        end_backfill(pool_id, still_backfilled=())
        end_unkept_guarantees(pool_id)
        return
    [pool] = fetch_by_ids(Pool, [pool_id])
    fetch_related([pool], "cluster")
    with current_snapshot(pool) as snapshot:
        is_small = not is_large(snapshot)
        if not pool.cluster.unavailable_reason:
            writer = DecisionWriter(snapshot, schedule(snapshot.state, snapshot.now))
            if writer.cancel_unauthorized():
                return  # The decisions are void, and the cancellation has enqueued another cycle.
            writer.write()
        if is_small:
            queue_status.record_queue_status(snapshot)
        else:
            _attend_to_changed_workloads(snapshot)


def _attend_to_changed_workloads(snapshot: LiveSnapshot) -> None:
    """Gives a reason to what has just arrived, or has won or lost a reservation, so that it need not wait for one."""
    queued = snapshot.queued
    running = snapshot.state.running
    arrived = [key for key in snapshot.fresh_ids if key in queued and queued[key].reason == JUST_QUEUED]
    waiting = (key for key in (*snapshot.stale_ids, *arrived) if key in queued and key not in running)
    reasons = explain_waits(snapshot, list(islice(waiting, _MAX_EXPLAINED)))
    save_reasons(snapshot, reasons)
    snapshot.stale_ids.update(reasons)  # so that the snapshot has the reasons that are stored
    open_next_pools(snapshot, snapshot.fresh_ids)
    if any(key not in running for key in queued):
        queue_status.enqueue_queue_status_if_due(snapshot.pool.pk, snapshot.size)
