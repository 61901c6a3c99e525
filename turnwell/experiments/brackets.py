"""The arithmetic of ASHA's brackets and rungs, as Determined 0.38 does it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Bracket:
    rungs: list[int]  # The progress at which trials are compared. At the last one, a trial is complete.
    trials: int
    at_once: int  # How many of its trials run at a time.


def rung_lengths(count: int, max_time: int, divisor: float) -> list[int]:
    return [max(1, int(max_time / divisor ** (count - 1 - index))) for index in range(count)]


def rung_counts(mode: str, *, max_rungs: int, max_time: int, max_trials: int, divisor: float) -> list[int]:
    """The number of rungs in each bracket. The logarithms are rounded exactly as Determined rounds them."""
    rungs_by_time = int(math.log(max_time) / math.log(divisor)) + 1
    rungs_by_trials = int(math.log(max_trials) / math.log(divisor)) + 1
    most = min(max_rungs, rungs_by_time, rungs_by_trials)
    fewest = {"aggressive": most, "standard": math.ceil(most / 2), "conservative": 1}[mode]
    return list(range(most, fewest - 1, -1))


def trials_per_bracket(max_trials: int, divisor: float, counts: Sequence[int]) -> list[int]:
    """Divides the trials so that every bracket costs about the same."""
    weights = [divisor ** (count - 1) / count for count in counts]
    trials = [max(1, int(weight / sum(weights) * max_trials)) for weight in weights]
    trials[0] += max(0, max_trials - sum(trials))
    return trials


def build_brackets(
    counts: Sequence[int], *, max_time: int, max_trials: int, at_once: int, divisor: float
) -> list[Bracket]:
    """`counts` has the number of rungs in each bracket. An `at_once` of 0 means that the file sets no limit."""
    trials = trials_per_bracket(max_trials, divisor, counts)
    if at_once:
        share, remainder = divmod(max(at_once, len(counts)), len(counts))
    else:
        share = max(trials[-1], int(divisor))
        remainder = 0
    return [
        Bracket(rung_lengths(count, max_time, divisor), trials[index], share + 1 if index < remainder else share)
        for index, count in enumerate(counts)
    ]


def count_survivors(trial_count: int, divisor: float) -> int:
    """How many of the trials that have reached a rung go on to the next."""
    return max(1, int(trial_count / divisor))


def expected_endings(brackets: Sequence[Bracket], divisor: float) -> dict[int, int]:
    """How many trials would end at each length, if every rung let its share through."""
    endings: Counter[int] = Counter()
    for bracket in brackets:
        remaining = bracket.trials
        for length in bracket.rungs[:-1]:
            surviving = count_survivors(remaining, divisor)
            endings[length] += remaining - surviving
            remaining = surviving
        endings[bracket.rungs[-1]] += remaining
    return {length: count for length, count in sorted(endings.items()) if count}
