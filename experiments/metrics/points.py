"""Stores a run's points, and reads them back."""

import math
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from core.db import locks
from experiments.models import Chunk, Series
from workloads.models import Run

# Part of the storage format: a chunk holds this many points, each a step, a timestamp and a value.
CHUNK = 256
_PACKED = struct.Struct("<qqd")

MAX_SERIES = 5000  # of one run
_COMPARED = 64  # chunks in which a point that is sent again is looked for, beside each series' last
_SUMMARY = "first_step", "last_step", "last_timestamp", "low", "low_step", "high", "high_step", "bad_step"


class Point(NamedTuple):
    step: int
    timestamp: int  # in milliseconds
    value: float


def unpacked(data: bytes | memoryview) -> Iterator[tuple[int, int, float]]:
    return _PACKED.iter_unpack(data)


def points_of(series: Series, start: int = 0, most: int = 2**62) -> list[Point]:
    """In the order of their arrival."""
    series.require_points()
    first = start // CHUNK * CHUNK
    chunks = series.chunks.filter(position__gte=first, position__lt=start + most).order_by("position")
    found = [Point(*each) for data in chunks.values_list("points", flat=True) for each in unpacked(data)]
    return found[start - first :][:most]


def for_json(value: float) -> float | str:
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


@transaction.atomic
def record(run: Run, batch: Mapping[str, Sequence[Point]], essential: Collection[str] = ()) -> list[str]:
    """Returns the new names for which the run has no room. There is always room for the `essential` ones."""
    locks.lock(f"run:{run.pk}")
    every = _series_for(run, batch, essential)
    if every:
        _append(every, {key: points for key, points in batch.items() if key in every})
    return [key for key in batch if key not in every]


def _append(every: Mapping[str, Series], batch: Mapping[str, Sequence[Point]]) -> None:
    """A point that is there already is left out, so a batch can be sent again."""
    stored = _nearby(every, batch)
    chunks = []
    for key, points in batch.items():
        series, near = every[key], stored[every[key].pk]
        size = _PACKED.size
        known = {data[at : at + size] for data in near.values() for at in range(0, len(data), size)}
        new = {packed: point for point in points if (packed := _PACKED.pack(*point)) not in known}
        if not new:
            continue
        start = series.count // CHUNK * CHUNK
        data = near.get(start, b"") + b"".join(new)
        for at in range(0, len(data), CHUNK * size):
            chunks.append(_chunk(series, start + at // size, data[at : at + CHUNK * size]))
        last = max(reversed(new.values()), key=lambda point: point[:2])
        if not series.count or last[:2] >= (series.step, series.timestamp):
            series.step, series.timestamp = last[:2]
            series.value = None if math.isnan(last.value) else last.value
        series.count, series.changed_at = series.count + len(new), timezone.now()
    Chunk.objects.bulk_create(
        chunks, update_conflicts=True, unique_fields=["series", "position"], update_fields=["points", *_SUMMARY]
    )
    changing = ["count", "step", "timestamp", "value", "changed_at"]
    Series.objects.bulk_create(every.values(), update_conflicts=True, unique_fields=["id"], update_fields=changing)


def _series_for(run: Run, batch: Mapping[str, object], essential: Collection[str]) -> dict[str, Series]:
    found = {series.key: series for series in run.series.filter(key__in=batch)}
    if missing := [key for key in batch if key not in found]:
        room = MAX_SERIES - run.series.count()
        new = [Series(run=run, key=key) for index, key in enumerate(missing) if index < room or key in essential]
        found |= {series.key: series for series in Series.objects.bulk_create(new)}
    return found


def _nearby(every: Mapping[str, Series], batch: Mapping[str, Sequence[Point]]) -> dict[int, dict[int, bytes]]:
    """By series and position: each one's unfilled chunk, and those that could hold these points."""
    open_at = {series.pk: series.count // CHUNK * CHUNK for series in every.values() if series.count % CHUNK}
    points = [point for each in batch.values() for point in each]
    rows = Chunk.objects.values_list("series", "position", "points")
    overlapping = rows.filter(
        series__in=[series.pk for series in every.values() if series.count >= CHUNK],
        last_timestamp__gte=min(point.timestamp for point in points),
        last_step__gte=min(point.step for point in points),
        first_step__lte=max(point.step for point in points),
    )
    by_position = defaultdict(list)
    for pk, position in open_at.items():
        by_position[position].append(pk)
    found = list(overlapping.order_by("-last_timestamp")[: _COMPARED + 2 * len(every)])
    found += [row for position, pks in by_position.items() for row in rows.filter(series__in=pks, position=position)]
    near: dict[int, dict[int, bytes]] = defaultdict(dict)
    for pk, position, data in found:
        near[pk][position] = bytes(data)
    return near


def _chunk(series: Series, position: int, data: bytes) -> Chunk:
    steps, timestamps, values = zip(*unpacked(data), strict=True)
    chunk = Chunk(series=series, position=position, points=data, last_timestamp=max(timestamps))
    chunk.first_step, chunk.last_step = min(steps), max(steps)
    if finite := [pair for pair in zip(values, steps, strict=True) if math.isfinite(pair[0])]:
        (chunk.low, chunk.low_step), (chunk.high, chunk.high_step) = min(finite), max(finite)
    if len(finite) < len(values):
        chunk.bad_step = next(step for value, step in zip(values, steps, strict=True) if not math.isfinite(value))
    return chunk
