"""Which report a checkpoint belongs to, and which checkpoints are kept."""

import math
import re
from bisect import bisect_left
from collections.abc import Sequence

from experiments.metrics import Point, points_of
from tenants import locks
from workloads.models import Checkpoint, Run


def lock_checkpoints(run: Run) -> None:
    locks.lock(f"checkpoints:{run.pk}")


def number_in(name: str) -> int | None:
    """The last whole one, but not that of .h5 or fp16."""
    bare = re.sub(r"(\.[a-z][a-z0-9]*)+$|(?<![a-z])(fp|bf|int)[0-9]+", "", name, flags=re.IGNORECASE)
    found = re.findall(r"(?<![0-9])(?<![0-9]\.)[0-9]{1,18}(?![0-9]|\.[0-9])", bare)
    return int(found[-1]) if found else None


def nearest(points: Sequence[Point], timestamp: float) -> Point:
    """`points` are in the order of their times. Of those at one time, the last is taken."""
    after = bisect_left(points, timestamp, key=lambda point: point.timestamp)
    best = min(points[max(0, after - 1) : after + 1], key=lambda point: abs(point.timestamp - timestamp))
    return points[bisect_left(points, best.timestamp + 1, key=lambda point: point.timestamp) - 1]


def match_with_reports(run: Run, metric: str) -> list[Checkpoint]:
    """By the number in the name, where any of the names has a reported step; else by the nearest time.

    Returns the run's checkpoints, the oldest first.
    """
    lock_checkpoints(run)
    checkpoints = list(run.checkpoints.kept())
    series = run.series.filter(key=metric).first() if checkpoints else None
    points = sorted(points_of(series), key=lambda point: point.timestamp) if series and not series.is_expired else []
    if series and len(points) < series.count:  # they have expired, and the last match stands
        return _oldest_first(checkpoints)
    by_step: dict[int | None, Point] = {point.step: point for point in points}
    are_numbered = not points or any(number_in(each.name) in by_step for each in checkpoints)
    for each in checkpoints:
        step = number_in(each.name)
        point = by_step.get(step) if are_numbered else nearest(points, each.written_at.timestamp() * 1000)
        step = point.step if point else step
        value = point.value if point and math.isfinite(point.value) else None
        if (step, value) != (each.step, each.metric):
            each.step, each.metric = step, value
            each.save(update_fields=["step", "metric"])
    return _oldest_first(checkpoints)


def _oldest_first(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    return sorted(checkpoints, key=lambda each: (each.attempt, each.written_at, each.step or 0, each.pk))


def latest_of(checkpoints: Sequence[Checkpoint], count: int) -> list[Checkpoint]:
    """With them stays what has no number and is still in the folder: a final model's loose files, or a link."""
    numbered = [each for each in checkpoints if number_in(each.name) is not None]
    loose = [each for each in checkpoints if each.is_present and number_in(each.name) is None]
    return [*(numbered or checkpoints)[-count:], *loose] if count else []


def best_of(checkpoints: Sequence[Checkpoint], count: int, *, smaller_is_better: bool) -> list[Checkpoint]:
    """Of equals, the later."""
    sign = 1 if smaller_is_better else -1
    measured = [each for each in reversed(checkpoints) if each.metric is not None]
    return sorted(measured, key=lambda each: sign * (each.metric or 0))[:count]


def with_fallbacks(kept: Sequence[Checkpoint], checkpoints: Sequence[Checkpoint]) -> set[Checkpoint]:
    """A provisional one may be half written. So the one before it stays: the one it replaced, or else the last."""
    found = set(kept)
    for each in (each for each in kept if not each.is_complete):
        earlier = checkpoints[: checkpoints.index(each)]
        found.update([other for other in earlier if other.name == each.name][-1:] or earlier[-1:])
    return found
