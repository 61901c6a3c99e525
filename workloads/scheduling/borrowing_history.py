"""Works out from attempts how much each department and project has borrowed recently, in pools with a half-life."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from datetime import datetime, timedelta

from django.db.models import Case, Q, QuerySet, When
from django.utils import timezone

from quotas.models import Pool
from quotas.scheduler.borrowing import UsageSpan, update_recent_borrowing
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool_state
from workloads.models import Attempt, Borrowing
from workloads.models.attempts import QUOTA_TAKEN, shared_gpu_of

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
    spans = _usage_spans(attempts, state.shapes.scale, now)
    update_recent_borrowing(state, since.timestamp(), now.timestamp(), spans)


def _usage_spans(attempts: QuerySet[Attempt], scale: int, now: datetime) -> Iterator[UsageSpan]:
    """The time in which sharers of a GPU overlap counts once."""
    sharers = defaultdict[tuple[int, Hashable], list[tuple[float, float, int]]](list)
    sharers_nodes = Case(When(gpu_index__isnull=False, then="nodes"))  # no other attempt's are needed
    columns = "workload__project", QUOTA_TAKEN, "admitted_at", "ended_at", "gpu_index", sharers_nodes
    for project_id, gpus, admitted_at, ended_at, gpu_index, nodes in attempts.values_list(*columns):
        start = admitted_at.timestamp()
        end = (ended_at or now).timestamp()
        if gpu_index is None:
            yield UsageSpan(project_id, round(gpus * scale), start, end)
        else:
            sharers[project_id, shared_gpu_of(nodes, gpu_index)].append((start, end, round(gpus)))
    for (project_id, _), times in sharers.items():
        covered_until = 0.0
        for start, end, charge in sorted(times):
            if end > covered_until:
                yield UsageSpan(project_id, charge, max(start, covered_until), end)
                covered_until = end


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
