"""What is done for the workloads that a scheduling cycle leaves waiting: each gets a reason, and its next pool."""

from collections import defaultdict
from collections.abc import Collection

from django.db import transaction

from quotas.scheduler.reasons import waiting_reasons
from quotas.services.enqueueing import Change, record_changes, request_cycles
from workloads.models import QueueEntry, Workload
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.specs.states import State

_BATCH_SIZE = 200  # workloads. A cycle that wants one of them waits only for that batch's transaction.


def explain_waits(snapshot: PoolSnapshot, workload_ids: Collection[int]) -> dict[int, str]:
    """Why these workloads wait, after a cycle has run on the snapshot. Those that it has started are left out."""
    state = snapshot.state
    in_line = [workload_id for workload_id in workload_ids if workload_id in state.queue]
    cluster_error = snapshot.pool.cluster.unavailable_reason
    if cluster_error:
        reasons = dict.fromkeys(in_line, f"{cluster_error} This keeps its place in the queue.")
    else:
        reasons = waiting_reasons(state, snapshot.now, only=in_line) if in_line else {}
        for workload_id in reasons.keys() & snapshot.avoidance_reasons.keys():
            reasons[workload_id] += f" {snapshot.avoidance_reasons[workload_id]}"
    for workload_id in workload_ids:
        left_out_reason = snapshot.impossible.get(workload_id) or snapshot.blocking_reason(workload_id)
        if left_out_reason:
            reasons[workload_id] = left_out_reason
    return reasons


def save_reasons(snapshot: PoolSnapshot, reasons: dict[int, str]) -> None:
    """Only the leading pool gives a workload its reason, and not if it is about to pass the lead to the next pool."""
    changed = []
    for workload_id, reason in reasons.items():
        row = snapshot.queued[workload_id]
        is_nominated = workload_id in snapshot.state.nominations
        has_next_pool = workload_id in snapshot.with_next_pool
        if not (row.leads or is_nominated) or (has_next_pool and workload_id in snapshot.impossible):
            continue
        if has_next_pool and not is_nominated:
            reason += " Its other pools are tried too."
        if reason != row.reason:
            changed.append((workload_id, reason))
    changed.sort(key=lambda change: change[1])  # so that a batch has few different reasons
    for start in range(0, len(changed), _BATCH_SIZE):
        _update_reasons(dict(changed[start : start + _BATCH_SIZE]))


def open_next_pools(snapshot: PoolSnapshot, workload_ids: Collection[int]) -> None:
    """Opens the entry in the next pool, for those of the workloads that this pool has passed over.

    The next pool takes the lead if this one led and could never run the workload.
    """
    state = snapshot.state
    with_next_pool = snapshot.with_next_pool.intersection(workload_ids)
    passed_over = [key for key in with_next_pool if key not in state.running and key not in state.nominations]
    if not passed_over:
        return
    entry_ids_by_lead = defaultdict(list)
    others = QueueEntry.objects.filter(workload__in=passed_over).exclude(pool=snapshot.pool)
    for entry in others.values_list("id", "workload_id", "position", "is_open", "leads", named=True):
        own = snapshot.queued[entry.workload_id]
        should_lead = own.leads and entry.workload_id in snapshot.impossible
        if entry.position == own.position + 1 and (not entry.is_open or entry.leads != should_lead):
            entry_ids_by_lead[should_lead].append(entry.id)
    for leads, entry_ids in entry_ids_by_lead.items():
        _open_entries(entry_ids, leads=leads)


@transaction.atomic(savepoint=False)
def _update_reasons(reasons: dict[int, str]) -> None:
    # A locked workload is on its way out of the queue. Waiting for it could deadlock with another pool's cycle.
    rows = Workload.objects.select_for_update(skip_locked=True).filter(state=State.QUEUED, pk__in=reasons)
    ids_by_reason = defaultdict(list)
    for workload_id in rows.values_list("pk", flat=True):
        ids_by_reason[reasons[workload_id]].append(workload_id)
    for reason, workload_ids in ids_by_reason.items():
        Workload.objects.filter(pk__in=workload_ids).update(reason=reason)


@transaction.atomic(savepoint=False)
def _open_entries(entry_ids: Collection[int], *, leads: bool) -> None:
    entries = QueueEntry.objects.select_for_update(skip_locked=True).filter(pk__in=entry_ids)
    changes = {
        pk: Change(pool_id, workload_id) for pk, pool_id, workload_id in entries.values_list("pk", "pool", "workload")
    }
    QueueEntry.objects.filter(pk__in=changes).update(is_open=True, leads=leads)
    record_changes(changes.values())
    request_cycles(change.pool_id for change in changes.values())
