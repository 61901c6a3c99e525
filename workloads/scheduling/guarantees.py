"""Records which queued workloads are waiting within their projects' guarantees, and since when."""

from collections.abc import Mapping
from datetime import datetime

from django.db import transaction
from django.db.models import Max

from quotas.scheduler.work import SchedulingRequest
from workloads.models import GuaranteeCheck, QueueEntry
from workloads.scheduling.snapshot import PoolSnapshot


def record_guarantee_waits(snapshot: PoolSnapshot) -> None:
    """Call this outside the pool's lock, with a full snapshot that no estimate has used up. It only reads that."""
    stored = _stored_waits(snapshot)
    covered = _covered_requests(snapshot, stored)
    newly_covered = [request for request in covered if request.id not in stored]
    waits = {request.id: stored[request.id] for request in covered if request.id in stored}
    waits |= _starts_of_waits(snapshot, newly_covered)
    _save_waits(snapshot, stored, waits)


def _stored_waits(snapshot: PoolSnapshot) -> dict[int, datetime]:
    rows = snapshot.pool.queue.values_list("workload", "guaranteed_since").exclude(guaranteed_since=None)
    return {workload_id: since for workload_id, since in rows if since and workload_id in snapshot.queued}


def _covered_requests(snapshot: PoolSnapshot, stored: Mapping[int, datetime]) -> list[SchedulingRequest]:
    """As much of each project's queue as the unused part of its guarantee covers together.

    The guarantee counts as it was promised, so that a pool which is too small does not hide the waits that it causes.
    """
    state = snapshot.state
    unused = {project_id: branch.promised - branch.load for project_id, branch in state.branches.items()}
    for nomination in state.nominations.values():  # A project's load has its nominations already.
        unused[nomination.request.project] += nomination.size.charge
    requests = [request for request in state.queue.values() if not request.guest and unused[request.project] > 0]

    def precedence(request: SchedulingRequest) -> tuple[bool, bool, int, int]:
        return request.id not in state.nominations, request.id not in stored, -request.priority, request.id

    covered = []
    for request in sorted(requests, key=precedence):
        charge = state.shapes.size(request.wanted).charge
        if 0 < charge <= unused[request.project]:
            unused[request.project] -= charge
            covered.append(request)
    return covered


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
