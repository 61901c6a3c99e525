"""Records which queued workloads are waiting within their projects' guarantees, and since when.

`guarantee_causes.py` says why they wait, and `unkept_guarantees.py` reports the waits that last too long.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime

from django.db import transaction
from django.db.models import Max

from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Arrival, SchedulingRequest
from workloads.models import GuaranteeCheck, QueueEntry
from workloads.scheduling.guarantee_causes import CauseFinder
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.scheduling.unkept_guarantees import record_unkept_guarantees


def record_guarantee_waits(snapshot: PoolSnapshot) -> None:
    """The snapshot must be a full one that no estimate has used up. It is only read."""
    # What a cycle has started on this snapshot keeps its mark, from which its admission takes the wait.
    waiting = snapshot.queued.keys() - snapshot.state.running.keys()
    if not waiting:
        return
    marks = snapshot.pool.queue.filter(guaranteed_since__isnull=False).values_list("workload", "guaranteed_since")
    stored = {key: since for key, since in marks if since and key in waiting}
    unused = _unused_guarantees(snapshot.state)
    candidates = _candidates(snapshot, waiting, unused, stored)
    causes = CauseFinder(snapshot, candidates)
    covered = []
    for request in candidates:  # The guarantee must cover them together.
        charge = snapshot.state.shapes.size(request.wanted).charge
        if 0 < charge <= unused[request.project] and not causes.has_own_reason(request):
            unused[request.project] -= charge
            covered.append(request)

    waits = {request.id: stored[request.id] for request in covered if request.id in stored}
    waits |= _starts_of_waits(snapshot, [request for request in covered if request.id not in stored])
    _save_waits(snapshot, stored, waits)
    record_unkept_guarantees(snapshot, {request: waits[request.id] for request in covered}, causes)


def _unused_guarantees(state: PoolState) -> Counter[int]:
    """By project. A guarantee counts as promised, so that a pool which is too small does not hide its waits."""
    unused = Counter({project_id: branch.promised - branch.load for project_id, branch in state.branches.items()})
    for nomination in state.nominations.values():  # A project's load includes its nominations, which still wait.
        if not nomination.request.guest and not nomination.size.is_part:
            unused[nomination.request.project] += nomination.size.charge
    for gpu in state.shared_gpus.values():
        if not gpu.staying:  # so it is only kept for parts
            unused[gpu.project] += gpu.charges.load
    return unused


def _candidates(
    snapshot: PoolSnapshot, waiting: Collection[int], unused: Counter[int], covered_before: Collection[int]
) -> list[SchedulingRequest]:
    """The requests of projects that have some guarantee left, in the order in which they get it."""
    state = snapshot.state
    rows = [snapshot.queued[key] for key in waiting if key not in snapshot.impossible]
    requests = [
        state.queue.get(row.workload.id) or row.workload.to_request(since=row.since)
        for row in rows
        if row.leads and unused[row.workload.project] > 0
    ]

    def precedence(request: SchedulingRequest) -> tuple[bool, bool, int, Arrival]:
        return request.id not in state.nominations, request.id not in covered_before, -request.priority, request.arrival

    return sorted(requests, key=precedence)


def _starts_of_waits(snapshot: PoolSnapshot, requests: list[SchedulingRequest]) -> dict[int, datetime]:
    """When each of these requests, which no earlier check found within its guarantee, came to fit it.

    One that was seen before did not fit then, and counts from now. Any other counts from its arrival, from the end of
    its back-off, or from when its project last gave something back.
    """
    newest_seen = _advance_check(snapshot)
    starts = {request.id: snapshot.at for request in requests}
    rows = [snapshot.queued[request.id] for request in requests]
    unseen = [row for row in rows if not newest_seen or row.since > newest_seen]
    if not unseen:
        return starts
    ended = snapshot.pool.attempts.filter(ended_at__gt=min(row.since for row in unseen), charge__gt=0)
    last_ends = dict(ended.order_by().values_list("project").annotate(Max("ended_at")))
    for row in unseen:
        moments = row.since, row.retry_at, last_ends.get(row.workload.project)
        starts[row.workload.id] = min(snapshot.at, max(filter(None, moments)))
    return starts


def _advance_check(snapshot: PoolSnapshot) -> datetime | None:
    """Notes that the snapshot's entries have been seen, and returns the newest `since` that had been before."""
    previous = GuaranteeCheck.objects.filter(pool=snapshot.pool).values_list("newest_since", flat=True).first()
    newest = max((row.since for row in snapshot.queued.values()), default=None)
    if newest and (not previous or newest > previous):
        check = GuaranteeCheck(pool=snapshot.pool, newest_since=newest)
        GuaranteeCheck.objects.bulk_create(
            [check], update_conflicts=True, unique_fields=["pool"], update_fields=["newest_since"]
        )
    return previous


def _save_waits(snapshot: PoolSnapshot, stored: Mapping[int, datetime], waits: Mapping[int, datetime]) -> None:
    """A locked entry is on its way out of the queue, and waiting for it could deadlock with a cycle."""
    changes = {snapshot.queued[key].entry_id: waits.get(key) for key in stored.keys() ^ waits.keys()}
    if not changes:
        return
    with transaction.atomic():
        entries = list(QueueEntry.objects.select_for_update(skip_locked=True).filter(pk__in=changes).only("pk"))
        for entry in entries:
            entry.guaranteed_since = changes[entry.pk]
        QueueEntry.objects.bulk_update(entries, ["guaranteed_since"], batch_size=500)
