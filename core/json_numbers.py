"""Floats in JSON."""

import math


def json_number(value: float) -> float | str:
    """JSON has no NaN and no infinities, so those become text."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"
