"""What a scheduling cycle records for the workloads that it leaves waiting: reasons, positions and estimated starts.

It also opens their entries in their next pools.
"""

from collections import defaultdict
from collections.abc import Collection

from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.reasons import waiting_reasons
from quotas.services.enqueueing import enqueue_scheduling
from workloads.models import QueueEntry, QueueStatus, Workload
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.specs.states import State


def record_queue_status(snapshot: PoolSnapshot) -> None:
    """The snapshot cannot be used afterwards, since estimating plays its state forward."""
    state = snapshot.state
    cluster_error = snapshot.pool.cluster.unavailable_reason
    if cluster_error:
        reasons = dict.fromkeys(state.queue, f"{cluster_error} This keeps its place in the queue.")
    else:
        reasons = waiting_reasons(state, snapshot.now)
        for workload_id in snapshot.avoidance_reasons.keys() & reasons.keys():
            reasons[workload_id] += f" {snapshot.avoidance_reasons[workload_id]}"
    left_out = snapshot.blocked | snapshot.impossible
    reasons |= left_out
    _save_reasons(snapshot, reasons)
    _open_next_pools(snapshot, passed_over=reasons.keys() - state.nominations.keys())

    order = [workload_id for workload_id in queue_order(state) if snapshot.queued[workload_id].leads]
    starts = {} if cluster_error else snapshot.estimate_starts(snapshot.returning)
    estimates = {str(workload_id): round(start) for workload_id, start in starts.items()}
    values = {"order": order, "estimates": estimates, "left_out": sorted(left_out)}
    if not QueueStatus.objects.filter(pool=snapshot.pool).update(**values):
        QueueStatus.objects.create(pool=snapshot.pool, **values)


def _save_reasons(snapshot: PoolSnapshot, reasons: dict[int, str]) -> None:
    """Only the leading pool gives a workload its reason, and not if it is about to pass the lead to the next pool."""
    ids_by_reason = defaultdict(list)
    for workload_id, reason in reasons.items():
        row = snapshot.queued[workload_id]
        has_next_pool = workload_id in snapshot.with_next_pool
        if not row.leads or (has_next_pool and workload_id in snapshot.impossible):
            continue
        if has_next_pool and workload_id not in snapshot.state.nominations:
            reason += " Its other pools are tried too."
        if reason != row.reason:
            ids_by_reason[reason].append(workload_id)
    if not ids_by_reason:
        return
    changed = [workload_id for workload_ids in ids_by_reason.values() for workload_id in workload_ids]
    # A locked workload is on its way out of the queue. Waiting for it could deadlock with another pool's cycle.
    rows = Workload.objects.select_for_update(skip_locked=True).filter(state=State.QUEUED, pk__in=changed)
    locked = set(rows.values_list("pk", flat=True))
    for reason, workload_ids in ids_by_reason.items():
        Workload.objects.filter(pk__in=locked.intersection(workload_ids)).update(reason=reason)


def _open_next_pools(snapshot: PoolSnapshot, passed_over: Collection[int]) -> None:
    """Opens each workload's entry in its next pool. That pool takes the lead if this one led and could never run it."""
    if snapshot.with_next_pool.isdisjoint(passed_over):
        return
    entry_ids_by_lead = defaultdict(list)
    others = QueueEntry.objects.filter(workload__in=snapshot.pool.queue.values("workload")).exclude(pool=snapshot.pool)
    for entry in others.values_list("id", "workload_id", "position", "is_open", "leads", named=True):
        if entry.workload_id not in passed_over:
            continue
        own = snapshot.queued[entry.workload_id]
        should_lead = own.leads and entry.workload_id in snapshot.impossible
        if entry.position == own.position + 1 and (not entry.is_open or entry.leads != should_lead):
            entry_ids_by_lead[should_lead].append(entry.id)
    for leads, entry_ids in entry_ids_by_lead.items():
        entries = QueueEntry.objects.select_for_update(skip_locked=True).filter(pk__in=entry_ids)
        pool_by_entry = dict(entries.values_list("pk", "pool"))
        QueueEntry.objects.filter(pk__in=pool_by_entry).update(is_open=True, leads=leads)
        enqueue_scheduling(pool_by_entry.values())
