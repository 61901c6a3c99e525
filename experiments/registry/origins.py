"""Copies into a model version the facts of its origin that deleting its workload would erase, or time would change."""

import json

from core.json_numbers import json_number
from experiments.metrics.points import Point, unpack_points
from experiments.models import Chunk, Label, Series, Trial, Version
from workloads.models import Checkpoint, Run


def copy_origin(version: Version) -> None:
    run = version.run
    workload = run.workload
    trial = Trial.objects.select_related("experiment").filter(workload=workload).first()
    parameters = run.labels.filter(kind=Label.Kind.PARAM).order_by("key").values_list("key", "value")
    version.values = trial.values if trial else json.dumps(dict(parameters))
    version.code = workload.code
    version.env = workload.env
    version.launcher_env = workload.launcher["env"] if workload.launcher else {}

    if version.checkpoint:
        step = version.checkpoint.step
        points = _points_of_checkpoint(version.checkpoint)
    else:
        step, points = _step_and_points_of_artifacts(run, version.path)
    version.step = max((point.step for point in points.values()), default=None) if step is None else step
    version.metrics = {name: json_number(point.value) for name, point in points.items()}


def _points_of_checkpoint(checkpoint: Checkpoint) -> dict[str, Point]:
    """The points at the checkpoint's step or, if there are none, those nearest to the time it was written."""
    points = {} if checkpoint.step is None else _points_at_step(checkpoint.run, checkpoint.step)
    if points:
        return points
    timestamp = round(checkpoint.written_at.timestamp() * 1000)
    nearest = {series.key: _point_nearest_to(series, timestamp) for series in checkpoint.run.series.order_by("pk")}
    return {name: point for name, point in nearest.items() if point}


def _step_and_points_of_artifacts(run: Run, path: str) -> tuple[int | None, dict[str, Point]]:
    """MLflow can log a model at a step. Other artifacts are taken to be the run's latest."""
    for logged in run.logged_models.exclude(step=0):
        points = _points_at_step(run, logged.step) if logged.path == path else {}
        if points:
            return logged.step, points
    return None, {series.key: _last_point(series) for series in run.series.order_by("pk")}


def _points_at_step(run: Run, step: int) -> dict[str, Point]:
    """Where a step was reported again after a restart, the later value counts."""
    points = {series.key: _last_point(series) for series in run.series.filter(step=step).order_by("pk")}
    chunks = Chunk.objects.filter(series__run=run, series__step__gt=step, first_step__lte=step, last_step__gte=step)
    for name, data in chunks.order_by("series", "position").values_list("series__key", "points").iterator():
        for point in map(Point._make, unpack_points(data)):
            if point.step == step:
                points[name] = point
    return points


def _point_nearest_to(series: Series, timestamp: int) -> Point | None:
    """None if that part of its curve has expired."""
    if series.timestamp <= timestamp:
        return _last_point(series)
    chunks = series.chunks.values_list("points", flat=True)
    before = chunks.filter(last_timestamp__lte=timestamp).order_by("-last_timestamp", "-position")[:1]
    after = chunks.filter(last_timestamp__gt=timestamp).order_by("last_timestamp", "position")[:1]
    points = [Point._make(fields) for data in (*before, *after) for fields in unpack_points(data)]
    return min(reversed(points), key=lambda point: abs(point.timestamp - timestamp), default=None)


def _last_point(series: Series) -> Point:
    return Point(series.step, series.timestamp, series.last_value)
