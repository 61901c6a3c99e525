"""Matches checkpoints with reports of the metric, for `garbage_collection.py`, which decides which of them to keep.

Lists of checkpoints have the oldest first.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence

from experiments.metrics.points import Point, read_points
from workloads.backends.agent.file_names import family_of, step_number
from workloads.models import Checkpoint, Run
from workloads.storage.runs import lock_checkpoints
from workloads.storage.steps import guess_step


def nearest_point(points: Sequence[Point], timestamp: float) -> Point:
    """`points` must be sorted by timestamp. Among points with the same timestamp, the last wins."""
    after = bisect_left(points, timestamp, key=lambda point: point.timestamp)
    best = min(points[max(0, after - 1) : after + 1], key=lambda point: abs(point.timestamp - timestamp))
    return points[bisect_left(points, best.timestamp + 1, key=lambda point: point.timestamp) - 1]


def match_with_reports(run: Run, metric: str) -> list[Checkpoint]:
    """Saves the step and the metric of the run's checkpoints, and returns them, the oldest first.

    If any checkpoint's name holds a reported step, all are matched by the number in their names. Otherwise they are
    matched with the report that is nearest in time.
    """
    lock_checkpoints(run)
    checkpoints = list(run.checkpoints.kept())
    series = run.series.filter(key=metric).first() if checkpoints else None
    points = []
    if series and not series.is_expired:
        points = sorted(read_points(series), key=lambda point: point.timestamp)
    if series and len(points) < series.count:  # the points have expired, so the last match stands
        return _oldest_first(checkpoints)
    by_step: dict[int | None, Point] = {point.step: point for point in points}
    are_numbered = not points or any(guess_step(checkpoint.name) in by_step for checkpoint in checkpoints)
    for checkpoint in checkpoints:
        step = guess_step(checkpoint.name)
        if checkpoint.held_back:
            point = None
        elif are_numbered:
            point = by_step.get(step)
        else:
            point = nearest_point(points, checkpoint.written_at.timestamp() * 1000)
        step = point.step if point else step
        value = point.value if point and math.isfinite(point.value) else None
        if step != checkpoint.step or value != checkpoint.metric:
            checkpoint.step = step
            checkpoint.metric = value
            checkpoint.save(update_fields=["step", "metric"])
    return _oldest_first(checkpoints)


def _oldest_first(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    return sorted(
        checkpoints,
        key=lambda checkpoint: (checkpoint.attempt, checkpoint.written_at, checkpoint.step or 0, checkpoint.pk),
    )


def latest_checkpoints(checkpoints: Sequence[Checkpoint], count: int) -> list[Checkpoint]:
    """The last `count` steps of each family, such as actor-step-N and critic-step-N. Without steps, the last saves."""
    steps: dict[str, dict[int, None]] = defaultdict(dict)  # by family, in the order of their last writing
    for checkpoint in checkpoints:
        step = step_number(checkpoint.name)
        if step is not None:
            steps[family_of(checkpoint.name)].pop(step, None)
            steps[family_of(checkpoint.name)][step] = None
    if not count:
        return []
    if not steps:
        return list(checkpoints[-count:])
    latest = {step for family in steps.values() for step in list(family)[-count:]}
    newest_by_name = {checkpoint.name: checkpoint for checkpoint in checkpoints}
    return [checkpoint for checkpoint in newest_by_name.values() if step_number(checkpoint.name) in latest]


def unnumbered_checkpoints(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """The checkpoints in the folder whose names do not prove them to be steps: shards, a final model, a link."""
    return [checkpoint for checkpoint in checkpoints if checkpoint.is_present and step_number(checkpoint.name) is None]


def with_companions(kept: Collection[Checkpoint], checkpoints: Sequence[Checkpoint]) -> set[Checkpoint]:
    """Adds the other checkpoints of a kept one's step, and the targets of a kept link.

    opt-100.pt is not provably a step, and so stays. It may be a part of checkpoint-100, which then stays too.
    """
    result = set(kept)
    newest_by_name = {checkpoint.name: checkpoint for checkpoint in checkpoints if not checkpoint.held_back}
    while True:
        whole = [checkpoint for checkpoint in result if not checkpoint.held_back]
        steps = {_likely_step(checkpoint.name) for checkpoint in whole} - {None}
        linked = {name for checkpoint in whole for name in checkpoint.links_to}
        taken = {checkpoint.name for checkpoint in whole}
        missing = {
            checkpoint
            for name, checkpoint in newest_by_name.items()
            if name not in taken and (name in linked or step_number(name) in steps)
        }
        if not missing:
            return result
        result |= missing


def _likely_step(name: str) -> int | None:
    step = step_number(name)
    return guess_step(name) if step is None else step


def best_checkpoints(checkpoints: Sequence[Checkpoint], count: int, *, smaller_is_better: bool) -> list[Checkpoint]:
    """Among checkpoints with equal metrics, the later one wins."""
    sign = 1 if smaller_is_better else -1
    measured = [checkpoint for checkpoint in reversed(checkpoints) if checkpoint.metric is not None]
    return sorted(measured, key=lambda checkpoint: sign * (checkpoint.metric or 0))[:count]


def with_fallbacks(kept: Sequence[Checkpoint], checkpoints: Sequence[Checkpoint]) -> set[Checkpoint]:
    """A provisional checkpoint may be half written. So keep the one that it replaced, or else the one before it."""
    result = set(kept)
    for checkpoint in kept:
        if not checkpoint.is_complete:
            earlier = checkpoints[: checkpoints.index(checkpoint)]
            replaced = [other for other in earlier if other.name == checkpoint.name]
            result.update(replaced[-1:] or earlier[-1:])
    return result
