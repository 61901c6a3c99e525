"""Which nodes a request may not use because of maintenance windows."""

from dataclasses import replace
from math import inf

from django.conf import settings

from quotas.models import Pool, Window
from quotas.models.windows import windows_affecting
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from workloads.scheduling.node_constraints import UNCONSTRAINED, NodeConstraints

ASSUMED_RUN_SECONDS = 86400  # A workload without a time limit is kept off nodes that are drained within this long.
_MAX_WINDOWS_NAMED = 3  # in one reason


class WindowConstraints:
    """Times are Unix timestamps, as in the scheduler. It is valid until one of the windows begins or ends."""

    def __init__(self, pool: Pool, state: PoolState) -> None:
        self.pool = pool
        self.windows = [window for window in windows_affecting(pool) if window.covers(pool.pk, state.nodes)]
        self._constraints_by_windows: dict[tuple[Window, ...], NodeConstraints] = {}

    def for_request(self, request: SchedulingRequest, grace_period: int | None, now: float) -> NodeConstraints:
        if not self.windows:
            return UNCONSTRAINED
        last_starts = self._last_starts(request, grace_period)
        windows = _due_by(last_starts, now)
        if windows not in self._constraints_by_windows:
            self._constraints_by_windows[windows] = _constraints_from(windows, now)
        next_conflict_at = min((moment for moment in last_starts.values() if moment > now), default=inf)
        return replace(self._constraints_by_windows[windows], until=next_conflict_at)

    def conflicting_windows(
        self, request: SchedulingRequest, grace_period: int | None, start: float
    ) -> tuple[Window, ...]:
        """The windows that will have begun by `start`, and the drains that would begin before the request ends."""
        return _due_by(self._last_starts(request, grace_period), start)

    def _last_starts(self, request: SchedulingRequest, grace_period: int | None) -> dict[Window, float]:
        """For each window, the moment from which the request may no longer start on its nodes."""
        run_seconds = ASSUMED_RUN_SECONDS if request.time_left == inf else request.time_left
        seconds_to_leave = run_seconds + self.pool.grace_period_for(grace_period) + settings.UPLOAD_TIMEOUT
        return {
            window: window.starts_at.timestamp() - (seconds_to_leave if window.drain else 0) for window in self.windows
        }


def _due_by(last_starts: dict[Window, float], start: float) -> tuple[Window, ...]:
    return tuple(window for window, moment in last_starts.items() if moment <= start)


def _constraints_from(windows: tuple[Window, ...], now: float) -> NodeConstraints:
    if not windows:
        return UNCONSTRAINED
    on_whole_pool = [window for window in windows if not window.nodes]
    deciding = on_whole_pool[:1] or windows
    reason = " ".join(window.description for window in deciding[:_MAX_WINDOWS_NAMED])
    if any(window.starts_at.timestamp() > now for window in deciding):
        reason += " Only work whose time limit ends before that starts there."
    avoid = frozenset(name for window in windows for name in window.nodes)
    return NodeConstraints(avoid, reason, must_wait=bool(on_whole_pool))
