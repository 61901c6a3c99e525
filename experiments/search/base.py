"""The interface between the reconciler and a searcher. `Searcher` itself is the random search."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from random import Random
from typing import Any

from turnwell.experiments.methods import SearchMethod
from turnwell.experiments.space import SearchSpace, Values

WORST_LOSS = 1.7e308  # JSON has no infinity
MIN_REPLACEMENTS = 100


class TrialCommand(StrEnum):
    """What the searcher wants a live trial to do."""

    RUN = "run"
    HOLD = "hold"  # pause until the other trials have caught up
    STOP = "stop"  # the trial is not among the best
    FINISH = "finish"  # the trial has trained for the whole length


class TrialEnding(StrEnum):
    DONE = "done"
    CRASHED = "crashed"
    INVALID = "invalid"  # the trial has declared its hyperparameters unusable


@dataclass(frozen=True)
class Proposal:
    number: int  # from 1
    hyperparameters: Values
    parent: int | None = None  # the trial whose checkpoints it starts from
    progress: int = 0  # the progress at which it starts


@dataclass(frozen=True)
class PastTrial:
    hyperparameters: Values
    result: float | None
    has_ended: bool


History = Callable[[], Iterable[PastTrial]]


class Searcher:
    def __init__(self, method: SearchMethod, space: SearchSpace, seed: int, state: dict[str, Any]) -> None:
        self.method = method
        self.space = space
        self.seed = seed
        self.state = state
        state.setdefault("made", 0)
        state.setdefault("replacements", 0)

    @property
    def size(self) -> int:
        """The planned number of trials, including those that replace invalid ones."""
        return self.method.trials + self.state["replacements"]

    def propose(self, history: History) -> Proposal | None:
        """The next trial, if there is one for now. The caller enforces the limit on concurrent trials."""
        if self.state["made"] >= self.size:
            return None
        number = self.take_trial_number()
        return Proposal(number, self.choose_hyperparameters(number, history))

    def report(self, number: int, progress: float, value: float) -> None:
        """Takes a trial's value of the metric. The value may be NaN, and the progress may repeat an earlier one."""

    def command_for(self, number: int) -> TrialCommand:
        return TrialCommand.RUN

    def trial_paused(self, number: int) -> None:
        """Called when a trial that was told to hold has stopped, and its checkpoints are stored."""

    def trial_ended(self, number: int, ending: TrialEnding) -> None:
        if ending is TrialEnding.INVALID and self.may_replace_invalid_trial():
            self.state["replacements"] += 1

    def choose_hyperparameters(self, number: int, history: History) -> Values:
        return self.space.draw(self.random_for(number))

    def take_trial_number(self) -> int:
        self.state["made"] += 1
        return self.state["made"]

    def may_replace_invalid_trial(self) -> bool:
        """Replacements are bounded, since every point of the space may be invalid."""
        return bool(self.space.searched) and self.state["replacements"] < max(MIN_REPLACEMENTS, self.method.trials)

    def random_for(self, number: int) -> Random:
        """Every trial has its own generator, so that its draws do not depend on when it is created."""
        return Random(f"{self.seed}:{number}")

    def loss(self, value: float) -> float:
        """The metric's value as a finite number for which smaller is better."""
        if not math.isfinite(value):
            return WORST_LOSS
        return value if self.method.smaller_is_better else -value


class GridSearcher(Searcher):
    def choose_hyperparameters(self, number: int, history: History) -> Values:
        return self.space.grid_point(self.method.trials - number)  # backwards, in Determined's order

    def may_replace_invalid_trial(self) -> bool:
        return False
