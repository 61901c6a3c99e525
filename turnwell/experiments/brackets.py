"""The arithmetic of ASHA, as Determined 0.38 does it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Bracket:
    rungs: list[int]  # the progress at which trials are compared; the last is the end
    trials: int
    at_once: int


def rung_lengths(count: int, max_time: int, divisor: float) -> list[int]:
    return [max(1, int(max_time / divisor ** (count - 1 - index))) for index in range(count)]


def rung_counts(mode: str, max_rungs: int, max_time: int, max_trials: int, divisor: float) -> list[int]:
    """One for each bracket. The logarithms' rounding is Determined's too."""
    most = min(max_rungs, *(int(math.log(each) / math.log(divisor)) + 1 for each in (max_time, max_trials)))
    least = {"aggressive": most, "standard": math.ceil(most / 2), "conservative": 1}[mode]
    return list(range(most, least - 1, -1))


def trials_per_bracket(max_trials: int, divisor: float, counts: Sequence[int]) -> list[int]:
    """So that each bracket costs about the same."""
    weights = [divisor ** (count - 1) / count for count in counts]
    trials = [max(1, int(weight / sum(weights) * max_trials)) for weight in weights]
    trials[0] += max(0, max_trials - sum(trials))
    return trials


def brackets_for(counts: Sequence[int], max_time: int, max_trials: int, at_once: int, divisor: float) -> list[Bracket]:
    trials = trials_per_bracket(max_trials, divisor, counts)
    each, extra = divmod(max(at_once, len(counts)), len(counts)) if at_once else (max(trials[-1], int(divisor)), 0)
    return [
        Bracket(rung_lengths(count, max_time, divisor), trials[index], each + (index < extra))
        for index, count in enumerate(counts)
    ]


def survivors(count: int, divisor: float) -> int:
    return max(1, int(count / divisor))


def expected_endings(brackets: Sequence[Bracket], divisor: float) -> dict[int, int]:
    """How many trials would end at each length, if each rung let its share through."""
    endings: Counter[int] = Counter()
    for bracket in brackets:
        left = bracket.trials
        for length in bracket.rungs[:-1]:
            endings[length] += left - (left := survivors(left, divisor))
        endings[bracket.rungs[-1]] += left
    return {length: count for length, count in sorted(endings.items()) if count}
