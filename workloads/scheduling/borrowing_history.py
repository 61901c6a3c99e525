"""Works out from attempts what each branch has borrowed of late, in pools that have a half-life."""

from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone

from quotas.models import Pool
from quotas.scheduler.borrowing import UsageSpan, update_recent_borrowing
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool_state
from workloads.models import Borrowing

_HALF_LIVES = 8  # what is older than so many counts for under half a percent
_NOTED_EVERY = timedelta(minutes=1)


def recall_borrowing(pool: Pool, state: PoolState, now: datetime) -> None:
    if not pool.borrowing_half_life:
        return
    since = max(pool.created_at, now - timedelta(seconds=min(_HALF_LIVES * pool.borrowing_half_life, 10**9)))
    if noted := Borrowing.objects.filter(pool=pool, at__gt=since).first():
        since = noted.at
        for key, branch in state.branches.items():
            branch.recent = noted.recent.get(str(key), 0)
    attempts = pool.attempts.filter(Q(ended_at=None) | Q(ended_at__gt=since), charge__gt=0).order_by()
    spans = (
        UsageSpan(project, charge, start.timestamp(), (end or now).timestamp())
        for project, charge, start, end in attempts.values_list(
            "workload__project", "charge", "admitted_at", "ended_at"
        )
    )
    update_recent_borrowing(state, since.timestamp(), now.timestamp(), spans)


def record_borrowing() -> None:
    """So that a pass has few attempts to read."""
    now = timezone.now()
    fresh = Borrowing.objects.filter(at__gt=now - _NOTED_EVERY).values("pool")
    for pool in Pool.objects.filter(borrowing_half_life__gt=0).exclude(pk__in=fresh):
        recall_borrowing(pool, state := empty_pool_state(pool), now)
        recent = {key: branch.recent for key, branch in state.branches.items() if branch.recent > 1e-6}
        Borrowing.objects.update_or_create(pool=pool, defaults={"at": now, "recent": recent})
