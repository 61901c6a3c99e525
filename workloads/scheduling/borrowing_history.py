"""Works out from attempts how much each department and project has borrowed recently, in pools with a half-life."""

from datetime import datetime, timedelta

from django.db.models import F, Q
from django.utils import timezone

from quotas.models import Pool
from quotas.scheduler.borrowing import UsageSpan, update_recent_borrowing
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool_state
from workloads.models import Borrowing
from workloads.models.attempts import USED_GPUS

_HALF_LIVES_READ = 8  # Borrowing that is older than this many half-lives counts for under half a percent.
_MAX_LOOK_BACK_SECONDS = 10**9  # keeps the date in range
_RECORD_INTERVAL = timedelta(minutes=1)


def load_borrowing(pool: Pool, state: PoolState, now: datetime) -> None:
    """Sets `recent_borrowing` on the state's branches, from the last `Borrowing` row and the attempts since."""
    if not pool.borrowing_half_life:
        return
    look_back = timedelta(seconds=min(_HALF_LIVES_READ * pool.borrowing_half_life, _MAX_LOOK_BACK_SECONDS))
    since = max(pool.created_at, now - look_back)
    recorded = Borrowing.objects.filter(pool=pool, at__gt=since).first()
    if recorded:
        since = recorded.at
        for scope_id, branch in state.branches.items():
            branch.recent_borrowing = recorded.recent.get(str(scope_id), 0) * state.shapes.scale
    attempts = pool.attempts.filter(Q(ended_at=None) | Q(ended_at__gt=since), charge__gt=0).order_by()
    charges = USED_GPUS * state.shapes.scale if state.shapes.slices else F("charge")
    rows = attempts.values_list("workload__project", charges, "admitted_at", "ended_at")
    spans = (
        UsageSpan(project_id, round(charge), admitted_at.timestamp(), (ended_at or now).timestamp())
        for project_id, charge, admitted_at, ended_at in rows
    )
    update_recent_borrowing(state, since.timestamp(), now.timestamp(), spans)


def record_borrowing() -> None:
    """Renews each pool's `Borrowing` row, so that a scheduling cycle has few attempts to read."""
    now = timezone.now()
    up_to_date = Borrowing.objects.filter(at__gt=now - _RECORD_INTERVAL).values("pool")
    for pool in Pool.objects.filter(borrowing_half_life__gt=0).exclude(pk__in=up_to_date):
        state = empty_pool_state(pool)
        load_borrowing(pool, state, now)
        recent = {
            scope_id: branch.recent_borrowing / state.shapes.scale
            for scope_id, branch in state.branches.items()
            if branch.recent_borrowing > 1e-6
        }
        Borrowing.objects.update_or_create(pool=pool, defaults={"at": now, "recent": recent})
