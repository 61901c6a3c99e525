"""Which report a checkpoint belongs to, and which checkpoints are kept."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence

from experiments.metrics.points import Point, points_of
from workloads.backends.agent.naming import family_of, step_number
from workloads.models import Checkpoint, Run
from workloads.storage.runs import lock_checkpoints
from workloads.storage.steps import guess_step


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
    are_numbered = not points or any(guess_step(each.name) in by_step for each in checkpoints)
    for each in checkpoints:
        step = guess_step(each.name)
        point = by_step.get(step) if are_numbered else nearest(points, each.written_at.timestamp() * 1000)
        point = None if each.held_back else point
        step = point.step if point else step
        value = point.value if point and math.isfinite(point.value) else None
        if (step, value) != (each.step, each.metric):
            each.step, each.metric = step, value
            each.save(update_fields=["step", "metric"])
    return _oldest_first(checkpoints)


def _oldest_first(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    return sorted(checkpoints, key=lambda each: (each.attempt, each.written_at, each.step or 0, each.pk))


def latest_of(checkpoints: Sequence[Checkpoint], count: int) -> list[Checkpoint]:
    """The last `count` steps of each family, such as actor-step-N and critic-step-N. Without steps, the last saves."""
    steps: dict[str, dict[int, None]] = defaultdict(dict)  # by family, in the order of their last writing
    for checkpoint in checkpoints:
        if (step := step_number(checkpoint.name)) is not None:
            steps[family_of(checkpoint.name)].pop(step, None)
            steps[family_of(checkpoint.name)][step] = None
    if not count or not steps:
        return list(checkpoints[-count:]) if count else []
    latest = {step for family in steps.values() for step in list(family)[-count:]}
    newest_by_name = {checkpoint.name: checkpoint for checkpoint in checkpoints}
    return [checkpoint for checkpoint in newest_by_name.values() if step_number(checkpoint.name) in latest]


def not_provably_steps(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """What is still in the folder, and whose name does not say that it is a step: shards, a final model, a link."""
    return [checkpoint for checkpoint in checkpoints if checkpoint.is_present and step_number(checkpoint.name) is None]


def with_companions(kept: Collection[Checkpoint], checkpoints: Sequence[Checkpoint]) -> set[Checkpoint]:
    """The entries of one step stay together, and what a kept link leads to stays with it.

    opt-100.pt is not provably a step, and so stays. It may be a part of checkpoint-100, which then stays too.
    """
    found = set(kept)
    newest_by_name = {checkpoint.name: checkpoint for checkpoint in checkpoints if not checkpoint.held_back}
    while True:
        whole = [checkpoint for checkpoint in found if not checkpoint.held_back]
        steps = {_likely_step(checkpoint.name) for checkpoint in whole} - {None}
        linked = {name for checkpoint in whole for name in checkpoint.links_to}
        taken = {checkpoint.name for checkpoint in whole}
        more = {
            checkpoint
            for name, checkpoint in newest_by_name.items()
            if name not in taken and (name in linked or step_number(name) in steps)
        }
        if not more:
            return found
        found |= more


def _likely_step(name: str) -> int | None:
    step = step_number(name)
    return guess_step(name) if step is None else step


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
