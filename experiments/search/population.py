"""Population-based training: after each round the worst give way to changed copies of the best."""

import math
from random import Random
from typing import Any, Literal, TypedDict

from experiments.search.base import WORST_LOSS, History, Proposal, Searcher, TrialCommand, TrialEnding
from turnwell.experiments.methods import SearchMethod
from turnwell.experiments.space import INT, Parameter, SearchSpace, Values

# `losses` has one loss for each finished round, and `last` is the latest report. "is" cannot be a class attribute.
Member = TypedDict(
    "Member", {"values": Values, "losses": list[float], "last": float, "is": Literal["running", "resting", "ended"]}
)


class PopulationSearcher(Searcher):
    def __init__(self, method: SearchMethod, space: SearchSpace, seed: int, state: dict[str, Any]) -> None:
        super().__init__(method, space, seed, state)
        self.state.setdefault("rounds_over", 0)
        self.members: dict[str, Member] = self.state.setdefault("members", {})
        # For each trial that is yet to be made: its parent's number and hyperparameters, if it has one.
        self.pending: list[Any] = self.state.setdefault("unborn", [None] * self.method.population)

    def propose(self, history: History) -> Proposal | None:
        if not self.pending:
            return None
        number = self.take_trial_number()
        parent, inherited = self.pending.pop(0) or (None, {})
        if parent:
            values = self._explore(inherited, self.random_for(number))
        else:
            values = self.choose_hyperparameters(number, history)
        rounds = self.state["rounds_over"]
        losses = [WORST_LOSS] * rounds
        self.members[str(number)] = {"values": values, "losses": losses, "last": WORST_LOSS, "is": "running"}
        return Proposal(number, values, parent, progress=rounds * self.method.first_report_progress)

    def report(self, number: int, progress: float, value: float) -> None:
        member = self.members.get(str(number))
        if member:
            member["last"] = self.loss(value)
            reached = min(self.method.rounds, int(progress // self.method.first_report_progress))
            member["losses"] += [member["last"]] * (reached - len(member["losses"]))

    def command_for(self, number: int) -> TrialCommand:
        member = self.members.get(str(number))
        if not member:
            return TrialCommand.STOP
        if len(member["losses"]) == self.method.rounds:
            return TrialCommand.FINISH
        return TrialCommand.HOLD if len(member["losses"]) > self.state["rounds_over"] else TrialCommand.RUN

    def trial_paused(self, number: int) -> None:
        self.members[str(number)]["is"] = "resting"
        self._close_rounds()

    def trial_ended(self, number: int, ending: TrialEnding) -> None:
        member = self.members.get(str(number))
        if member:
            if ending is not TrialEnding.DONE:
                member["last"] = WORST_LOSS
                member["losses"] = []
            member["losses"] += [member["last"]] * (self.method.rounds - len(member["losses"]))
            member["is"] = "ended"
            self._close_rounds()

    def _close_rounds(self) -> None:
        """A round closes when every member has finished it and stopped. The last round replaces nobody."""
        while not self.pending and self.state["rounds_over"] < self.method.rounds - 1:
            current = self.state["rounds_over"]
            if any(member["is"] == "running" or len(member["losses"]) <= current for member in self.members.values()):
                return
            ranked = sorted(self.members, key=lambda number: (self.members[number]["losses"][current], int(number)))
            for best, worst in zip(ranked[: self.method.replaced], reversed(ranked), strict=False):
                if self.members[best]["losses"][current] < WORST_LOSS:
                    self.pending.append([int(best), self.members[best]["values"]])
                    del self.members[worst]
            self.state["rounds_over"] += 1
            for member in self.members.values():
                if member["is"] == "resting" and len(member["losses"]) <= current + 1:
                    member["is"] = "running"

    def _explore(self, values: Values, random: Random) -> Values:
        """Resamples or perturbs a parent's hyperparameters. A nested group is resampled whole, or else left alone."""
        is_resampled = {name: random.random() < self.method.resample_probability for name in sorted(values)}
        explored = []
        for parameter in self.space.parameters:
            if is_resampled[parameter.path[0]]:
                explored.append(parameter.draw(random))
            else:
                explored.append(self._perturb(parameter, parameter.value_in(values), random))
        return self.space.nested(explored)

    def _perturb(self, parameter: Parameter, value: Any, random: Random) -> Any:
        if parameter.choices or len(parameter.path) > 1:
            return value
        grows = random.random() < 0.5
        low, high = parameter.bounds
        value *= 1 + self.method.perturb_factor * (1 if grows else -1)
        if parameter.kind == INT:
            return int(min(high, max(low, math.ceil(value) if grows else math.floor(value))))
        return min(high, max(low, value))
