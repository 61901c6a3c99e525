"""Begins an `UnkeptGuarantee` when a project's work has waited too long within its guarantee, and later ends it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction

from core.db import locks
from quotas.models import Pool
from quotas.scheduler.obstacles import ObstacleCause
from quotas.scheduler.work import SchedulingRequest
from workloads import signals
from workloads.models import UnkeptGuarantee
from workloads.models.guarantees import UNKEPT_AFTER
from workloads.scheduling.guarantee_causes import CYCLE_MARGIN_SECONDS, Cause, CauseFinder
from workloads.scheduling.snapshot import PoolSnapshot

# An administrator who sets `min_runtime` and grace periods has accepted that these last as long. A department's
# limit is one of them, because borrowers that `min_runtime` protects can fill it.
_EXPECTED_CAUSES = (
    ObstacleCause.MIN_RUNTIME,
    ObstacleCause.VICTIMS_STOPPING,
    ObstacleCause.KEPT_FOR_OTHERS,
    ObstacleCause.QUOTA,
)


class _Episode(NamedTuple):
    """The fields of an `UnkeptGuarantee` that can change."""

    since: datetime
    cause: str
    explanation: str


def record_unkept_guarantees(
    snapshot: PoolSnapshot, waits: Mapping[SchedulingRequest, datetime], causes: CauseFinder
) -> None:
    """`waits` says since when each request has waited within its guarantee."""
    pool = snapshot.pool
    stored = _stored_episodes(pool)
    episodes: dict[int, _Episode] = {}
    for request, since in sorted(waits.items(), key=lambda wait: wait[1]):
        waited = snapshot.at - since
        if waited < UNKEPT_AFTER or request.project in episodes:
            continue
        cause = causes.find(request)
        # An episode goes on through any change of cause, so that nobody is told of it twice.
        if request.project in stored or waited >= _expected_wait(pool, cause):
            episodes[request.project] = _Episode(since, cause.kind.value, cause.explanation)
    if episodes != stored:
        _save_episodes(pool, episodes)


def _expected_wait(pool: Pool, cause: Cause) -> timedelta:
    if cause.kind not in _EXPECTED_CAUSES:
        return timedelta()
    return timedelta(seconds=pool.min_runtime + pool.longest_grace_period + CYCLE_MARGIN_SECONDS)


def _stored_episodes(pool: Pool) -> dict[int, _Episode]:
    """By project."""
    rows = UnkeptGuarantee.objects.filter(pool=pool).values_list("project", *_Episode._fields)
    return {project_id: _Episode._make(values) for project_id, *values in rows}


@transaction.atomic
def _save_episodes(pool: Pool, episodes: Mapping[int, _Episode]) -> None:
    """Reads the rows again under a lock, so that two checks at once do not both announce an episode."""
    locks.lock(f"guarantees:{pool.pk}")
    stored = _stored_episodes(pool)
    rows = UnkeptGuarantee.objects.filter(pool=pool)
    rows.filter(project__in=stored.keys() - episodes.keys()).delete()
    changed = [
        UnkeptGuarantee(pool=pool, project_id=project_id, **episode._asdict())
        for project_id, episode in episodes.items()
        if episode != stored.get(project_id)
    ]
    UnkeptGuarantee.objects.bulk_create(
        changed, update_conflicts=True, unique_fields=["pool", "project"], update_fields=_Episode._fields
    )
    begun = list(rows.filter(project__in=episodes.keys() - stored.keys()).select_related("pool", "project"))
    if begun:
        signals.guarantees_unkept.send(UnkeptGuarantee, episodes=begun)


def end_unkept_guarantees(pool_id: int) -> None:
    """For a pool whose queue is empty. A row that was left would make its project's next episode look like this one."""
    UnkeptGuarantee.objects.filter(pool=pool_id).delete()
