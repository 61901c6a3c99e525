"""Reads a trial's new values of the searcher's metric, each with the progress at which it was made."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from experiments.controller.checkpoint_retention import nearest_point
from experiments.metrics.points import Point, points_in_chunks, read_points
from experiments.models import Series, Trial

INVALID_METRIC = "turnwell.invalid"  # a metric by which a trial declares its hyperparameters unusable
# A script may log the metric and its progress in two calls, so a point waits this long for the second.
PAIRING_WINDOW = timedelta(seconds=2)
_PAIRING_RANGE_MILLISECONDS = 60_000


@dataclass(frozen=True)
class TrialReport:
    trial: Trial
    point: Point
    progress: float


def read_new_reports(
    trial: Trial, series: Series | None, clock: Series | None, *, expects_clock: bool
) -> list[TrialReport]:
    """`clock` is the series of the time metric, if the trial has logged that. Without it, a step is the progress."""
    if not series or series.count <= trial.points_read:
        return []
    points = read_points(series, trial.points_read, series.count - trial.points_read)
    ticks = _clock_points(clock, since=min(point.timestamp for point in points))
    ticks_by_step = defaultdict(list)
    for tick in ticks:
        ticks_by_step[tick.step].append(tick)

    is_recent = not trial.workload.is_final and timezone.now() - series.changed_at < PAIRING_WINDOW
    lacks_tick = points[-1].step not in ticks_by_step or (clock and not series.step and clock.count < series.count)
    may_get_tick = clock or (expects_clock and not trial.points_read)
    if is_recent and lacks_tick and may_get_tick:
        points.pop()  # the next reconciliation reads it again

    if not ticks:
        return [TrialReport(trial, point, progress=point.step) for point in points]
    return [
        TrialReport(trial, point, progress=nearest_point(ticks_by_step.get(point.step) or ticks, point.timestamp).value)
        for point in points
    ]


def _clock_points(clock: Series | None, since: int) -> list[Point]:
    """The time metric's finite points from shortly before `since`, and at least its last, in the order of time."""
    if not clock:
        return []
    earliest = min(since - _PAIRING_RANGE_MILLISECONDS, clock.timestamp)
    points = points_in_chunks(clock.chunks.filter(last_timestamp__gte=earliest))
    return sorted((point for point in points if math.isfinite(point.value)), key=lambda point: point.timestamp)
