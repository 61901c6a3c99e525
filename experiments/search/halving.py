"""ASHA: a trial goes on past a rung only if it is among the best that have reached it so far."""

from bisect import bisect_left
from typing import Any, TypedDict

from experiments.search.base import WORST_LOSS, History, Proposal, Searcher, TrialCommand, TrialEnding
from turnwell.experiments.brackets import count_survivors
from turnwell.experiments.methods import SearchMethod
from turnwell.experiments.space import SearchSpace


class BracketState(TypedDict):
    left: int  # trials that are still to be created
    rungs: list[list[float]]  # the sorted losses that have reached each rung


class LiveTrial(TypedDict):
    bracket: int
    losses: list[float]  # one for each rung that it has reached
    order: str  # a TrialCommand


class HalvingSearcher(Searcher):
    def __init__(self, method: SearchMethod, space: SearchSpace, seed: int, state: dict[str, Any]) -> None:
        super().__init__(method, space, seed, state)
        initial = [{"left": bracket.trials, "rungs": [[] for _ in bracket.rungs]} for bracket in self.method.brackets]
        self.brackets: list[BracketState] = self.state.setdefault("brackets", initial)
        self.live: dict[str, LiveTrial] = self.state.setdefault("live", {})

    def propose(self, history: History) -> Proposal | None:
        running = [trial["bracket"] for trial in self.live.values()]
        with_room = [
            index
            for index, bracket in enumerate(self.method.brackets)
            if self.brackets[index]["left"] and running.count(index) < bracket.at_once
        ]
        if not with_room:
            return None
        index = min(with_room, key=running.count)
        number = self.take_trial_number()
        self.brackets[index]["left"] -= 1
        self.live[str(number)] = {"bracket": index, "losses": [], "order": TrialCommand.RUN}
        return Proposal(number, self.choose_hyperparameters(number, history))

    def report(self, number: int, progress: float, value: float) -> None:
        trial = self.live[str(number)]
        loss = self.loss(value)
        lengths = self.method.brackets[trial["bracket"]].rungs
        while trial["order"] == TrialCommand.RUN and progress >= lengths[len(trial["losses"])]:
            rank, count = self._add_to_next_rung(trial, loss)
            if len(trial["losses"]) == len(lengths):
                trial["order"] = TrialCommand.FINISH
            elif loss == WORST_LOSS or rank >= count_survivors(count, self.method.divisor):
                trial["order"] = TrialCommand.STOP

    def command_for(self, number: int) -> TrialCommand:
        return TrialCommand(self.live[str(number)]["order"])

    def trial_ended(self, number: int, ending: TrialEnding) -> None:
        trial = self.live.pop(str(number))
        bracket = self.brackets[trial["bracket"]]
        if ending is TrialEnding.INVALID and self.may_replace_invalid_trial():
            self.state["replacements"] += 1
            bracket["left"] += 1
            for rung, loss in zip(bracket["rungs"], trial["losses"], strict=False):
                rung.remove(loss)
        elif ending is not TrialEnding.DONE and trial["order"] == TrialCommand.RUN:
            self._add_to_next_rung(trial, WORST_LOSS)

    def _add_to_next_rung(self, trial: LiveTrial, loss: float) -> tuple[int, int]:
        """Inserts the loss ahead of equal ones. Returns its rank in the rung, and the rung's size."""
        rung = self.brackets[trial["bracket"]]["rungs"][len(trial["losses"])]
        rank = bisect_left(rung, loss)
        rung.insert(rank, loss)
        trial["losses"].append(loss)
        return rank, len(rung)
