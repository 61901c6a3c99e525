"""What a pass does for the work that it leaves waiting: a reason, a place in line, an estimate, and its next pool."""

from collections import defaultdict

from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.reasons import waiting_reasons
from quotas.services.enqueueing import enqueue_scheduling
from workloads.models import QueueEntry, QueueStatus, Workload
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.specs.states import State


def record_queue_status(live: PoolSnapshot) -> None:
    """This uses up `live`, since the estimates play its state forward."""
    state, trouble = live.state, live.pool.cluster.trouble
    if trouble:
        reasons = dict.fromkeys(state.queue, f"{trouble} This keeps its place in the queue.")
    else:
        reasons = waiting_reasons(state, live.now)
        reasons |= {key: f"{reasons[key]} {note}" for key, note in live.notes.items() if key in reasons}
    reasons |= live.barred | live.impossible
    _give_reasons(live, reasons)
    _offer_to_next_pools(live, {key: reason for key, reason in reasons.items() if key not in state.claims})
    order = [key for key in queue_order(state) if live.queued[key].leads]
    estimates = {} if trouble else live.estimates(live.returning)
    values = {"order": order, "estimates": {str(key): round(at) for key, at in estimates.items()}}
    values["left_out"] = sorted(live.barred | live.impossible)
    if not QueueStatus.objects.filter(pool=live.pool).update(**values):
        QueueStatus.objects.create(pool=live.pool, **values)


def _give_reasons(live: PoolSnapshot, reasons: dict[int, str]) -> None:
    changed = defaultdict(list)
    for key, reason in reasons.items():
        queued = live.queued[key]
        has_more = queued.position + 1 < queued.pools
        reason += " Its other pools are tried too." if has_more and key not in live.state.claims else ""
        if queued.leads and not (has_more and key in live.impossible) and reason != queued.reason:
            changed[reason].append(key)
    if not changed:
        return
    # A locked row is on its way out of the queue. Waiting for it could deadlock with another pool's pass.
    rows = Workload.objects.select_for_update(skip_locked=True).filter(state=State.QUEUED)
    free = set(rows.filter(pk__in=[key for keys in changed.values() for key in keys]).values_list("pk", flat=True))
    for reason, keys in changed.items():
        Workload.objects.filter(pk__in=free.intersection(keys)).update(reason=reason)


def _offer_to_next_pools(live: PoolSnapshot, waiting: dict[int, str]) -> None:
    """The next pool leads if this one did, and could never run the workload."""
    if not any(live.queued[key].position + 1 < live.queued[key].pools for key in waiting):
        return
    due = defaultdict(list)
    others = QueueEntry.objects.filter(workload__in=live.pool.queue.values("workload")).exclude(pool=live.pool)
    for pk, key, position, *now in others.values_list("pk", "workload", "position", "is_open", "leads"):
        if key in waiting and position == live.queued[key].position + 1:
            leads = live.queued[key].leads and key in live.impossible
            if now != [True, leads]:
                due[leads].append(pk)
    for leads, entries in due.items():
        free = dict(
            QueueEntry.objects.select_for_update(skip_locked=True).filter(pk__in=entries).values_list("pk", "pool")
        )
        QueueEntry.objects.filter(pk__in=free).update(is_open=True, leads=leads)
        enqueue_scheduling(free.values())
