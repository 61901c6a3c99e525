"""The metrics file: on each line a JSON object of numbers, and perhaps a `step`."""

import json
from collections import defaultdict

from experiments.entries import BIGGEST, MetricLines
from experiments.metrics import Point
from turnwell.errors import quoted
from turnwell.schema import as_text, as_whole


def read_lines(lines: MetricLines) -> tuple[dict[str, list[Point]], str]:
    """Also a sentence about the first line that was left out. Lines without a step are counted."""
    batch, note = defaultdict(list), ""
    for number, line in enumerate(lines.text.split("\n"), start=lines.first_line):
        try:
            step, values = _read(line, lines.earlier_steps + number) if line.strip() else (0, {})
        except (ValueError, RecursionError, OverflowError):
            note = note or f'Line {number} of its metrics file, {quoted(line)}, is not like {{"step": 1, "loss": 0.5}}'
            continue
        for key, value in values.items():
            batch[key].append(Point(step, lines.timestamp, value))
    return batch, note


def _read(line: str, number: int) -> tuple[int, dict[str, float]]:
    if not isinstance(fields := json.loads(line.lstrip("\ufeff")), dict):
        raise ValueError
    # MLflow's own words for one point are understood too.
    if fields.keys() - {"step", "timestamp"} == {"key", "value"} and isinstance(fields["key"], str):
        fields = {"step": fields.get("step"), fields["key"]: fields["value"]}
    steps = [fields.pop(key) for key in list(fields) if key.strip().lower() == "step"]
    numbers = {
        as_text(key, 250): float(value)
        for key, value in fields.items()
        if key and (isinstance(value, int | float) or value in ("NaN", "Infinity", "-Infinity"))
    }
    if not numbers:
        raise ValueError
    return as_whole(steps[0], -BIGGEST, BIGGEST) if steps and steps[0] is not None else number, numbers
