"""Compares the searchers with random search at equal cost, on standard test functions.

.venv/bin/python benchmarks/searchers.py [--seeds 20]

A trial takes 64 steps, and four run side by side. What it reports at a step is its function's value plus an error
that is gone by the last step. The error has a part that depends on the point, as when a setting learns slowly, and
noise. At the first step each is as large as the function's own spread, so early ranks mislead. Only a trial that
has gone the whole length counts as found. The cost is the number of steps taken.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from experiments.search import create_searcher
from experiments.search.base import PastTrial, TrialCommand, TrialEnding
from turnwell.experiments.config import ExperimentConfig

LENGTH, RANDOM_TRIALS, AT_ONCE = 64, 64, 4
BUDGET = LENGTH * RANDOM_TRIALS

Function = Callable[[Sequence[float]], float]  # on the unit cube, and with 0 as its least value


def branin(point: Sequence[float]) -> float:
    x, y = 15 * point[0] - 5, 15 * point[1]
    valley = y - 5.1 * x * x / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10 - 0.397887


def hartmann(point: Sequence[float]) -> float:
    wells = (
        (1.0, (3, 10, 30), (0.3689, 0.1170, 0.2673)),
        (1.2, (0.1, 10, 35), (0.4699, 0.4387, 0.7470)),
        (3.0, (3, 10, 30), (0.1091, 0.8732, 0.5547)),
        (3.2, (0.1, 10, 35), (0.0381, 0.5743, 0.8828)),
    )
    return 3.86278 - sum(
        depth * math.exp(-sum(width * (x - at) ** 2 for width, x, at in zip(widths, point, centre, strict=True)))
        for depth, widths, centre in wells
    )


def ackley(point: Sequence[float]) -> float:
    xs = [15 * each - 5 for each in point]
    far, ripple = statistics.fmean(x * x for x in xs), statistics.fmean(math.cos(2 * math.pi * x) for x in xs)
    return 20 + math.e - 20 * math.exp(-0.2 * math.sqrt(far)) - math.exp(ripple)


FUNCTIONS: dict[str, tuple[Function, int]] = {
    "Branin": (branin, 2),
    "Hartmann 3": (hartmann, 3),
    "Ackley 6": (ackley, 6),
}
SEARCHERS: dict[str, dict[str, Any]] = {
    "random": {"max_trials": RANDOM_TRIALS},
    "grid": {},
    "bayesian": {"max_trials": RANDOM_TRIALS},
    "asha": {"max_trials": BUDGET},  # these two are cut off at the budget
    "adaptive_asha": {"max_trials": BUDGET},
    "pbt": {
        "population_size": RANDOM_TRIALS,
        "num_rounds": 8,
        "length_per_round": LENGTH // 8,
        "replace_function": {"truncate_fraction": 0.25},
        "explore_function": {"resample_probability": 0.2, "perturb_factor": 0.2},
    },
}


def spread_of(function: Function, dimensions: int) -> float:
    dice = Random(0)
    return statistics.stdev(function([dice.random() for _ in range(dimensions)]) for _ in range(2000))


def search(name: str, function: Function, dimensions: int, spread: float, seed: int) -> list[tuple[int, float]]:
    """Each full-length result, with the cost so far."""
    side = {"type": "double", "minval": 0, "maxval": 1, "count": round(RANDOM_TRIALS ** (1 / dimensions))}
    searcher = {"name": name, "metric": "y", "max_time": LENGTH, "max_concurrent_trials": AT_ONCE, **SEARCHERS[name]}
    config = ExperimentConfig.parse(
        {"hyperparameters": {f"x{axis}": side for axis in range(dimensions)}, "searcher": searcher}
    )
    searching, noise = create_searcher(config, seed, {}), Random(seed)
    trials: dict[int, PastTrial] = {}
    steps: dict[int, int] = {}  # of those that have not ended
    found, cost = [], 0
    while cost < BUDGET:
        for number in [
            each
            for each in steps
            if searching.command_for(each) in (TrialCommand.STOP, TrialCommand.FINISH) or steps[each] == LENGTH
        ]:
            del steps[number]
            trials[number] = replace(trials[number], has_ended=True)
            searching.trial_ended(number, TrialEnding.DONE)
        running = [number for number in steps if searching.command_for(number) is TrialCommand.RUN][:AT_ONCE]
        while len(running) < AT_ONCE and (new := searching.propose(trials.values)):
            trials[new.number], steps[new.number] = PastTrial(new.hyperparameters, None, False), new.progress
            running.append(new.number)
        for number in running:
            point, steps[number], cost = list(trials[number].hyperparameters.values()), steps[number] + 1, cost + 1
            fading = (steps[number] ** -0.5 - LENGTH**-0.5) / (1 - LENGTH**-0.5)
            slowness = math.sqrt(2) * math.sin(20 * sum(point))
            value = function(point) + spread * fading * (slowness + noise.gauss(0, 1))
            searching.report(number, steps[number], value)
            if searching.command_for(number) is TrialCommand.HOLD:
                searching.trial_paused(number)
            if steps[number] == LENGTH:
                found.append((cost, value))
                trials[number] = replace(trials[number], result=value)
        if not steps:
            break
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    for title, (function, dimensions) in FUNCTIONS.items():
        spread = spread_of(function, dimensions)
        results = {name: [search(name, function, dimensions, spread, seed) for seed in seeds] for name in SEARCHERS}
        targets = [min(value for _, value in run) for run in results["random"]]
        print(title)
        for name, runs in results.items():
            bests = [min(value for _, value in run) for run in runs]
            pairs = list(zip(runs, targets, strict=True))
            costs = [next((cost for cost, value in run if value <= target), math.inf) for run, target in pairs]
            wins = sum(best < target for best, target in zip(bests, targets, strict=True))
            print(
                f"  {name:14} median best {statistics.median(bests):7.3f}; beats random in {wins:2} of {len(seeds)}; "
                f"reaches random's best at a median {statistics.median(costs) / BUDGET:.0%} of its cost",
                flush=True,
            )


if __name__ == "__main__":
    main()
