"""Population-based training: after each round the worst give way to changed copies of the best."""

import math
from random import Random
from typing import Any

from experiments.search.base import WORST, Ending, History, Order, Proposal, Search
from turnwell.experiments.space import INT, Parameter, Values


class Population(Search):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.setdefault("rounds_over", 0)
        self.members: dict[str, dict[str, Any]] = self.state.setdefault("members", {})
        # For each trial that is yet to be made: its parent's number and hyperparameters, if it has one.
        self.unborn: list[Any] = self.state.setdefault("unborn", [None] * self.method.population)

    def propose(self, history: History) -> Proposal | None:
        if not self.unborn:
            return None
        number, (parent, inherited) = self.next_number(), self.unborn.pop(0) or (None, {})
        values = self._explored(inherited, self.dice(number)) if parent else self.choose(number, history)
        rounds = self.state["rounds_over"]
        self.members[str(number)] = {"values": values, "losses": [WORST] * rounds, "last": WORST, "is": "running"}
        return Proposal(number, values, parent, rounds * self.method.first_look)

    def report(self, number: int, progress: float, value: float) -> None:
        if member := self.members.get(str(number)):
            member["last"] = self.loss(value)
            reached = min(self.method.rounds, int(progress // self.method.first_look))
            member["losses"] += [member["last"]] * (reached - len(member["losses"]))

    def order(self, number: int) -> Order:
        if not (member := self.members.get(str(number))):
            return Order.STOP
        if len(member["losses"]) == self.method.rounds:
            return Order.FINISH
        return Order.HOLD if len(member["losses"]) > self.state["rounds_over"] else Order.RUN

    def rest(self, number: int) -> None:
        self.members[str(number)]["is"] = "resting"
        self._close_rounds()

    def end(self, number: int, ending: Ending) -> None:
        if member := self.members.get(str(number)):
            if ending is not Ending.DONE:
                member["last"], member["losses"] = WORST, []
            member["losses"] += [member["last"]] * (self.method.rounds - len(member["losses"]))
            member["is"] = "ended"
            self._close_rounds()

    def _close_rounds(self) -> None:
        while not self.unborn and (over := self.state["rounds_over"]) < self.method.rounds - 1:
            if any(each["is"] == "running" or len(each["losses"]) <= over for each in self.members.values()):
                return
            ranked = sorted(self.members, key=lambda number: (self.members[number]["losses"][over], int(number)))
            for best, worst in list(zip(ranked, reversed(ranked), strict=True))[: self.method.replaced]:
                if self.members[best]["losses"][over] < WORST:
                    self.unborn.append([int(best), self.members[best]["values"]])
                    del self.members[worst]
            self.state["rounds_over"] += 1
            for each in self.members.values():
                if each["is"] == "resting" and len(each["losses"]) <= over + 1:
                    each["is"] = "running"

    def _explored(self, values: Values, dice: Random) -> Values:
        """A group is drawn again as a whole, or else left alone."""
        again = {name: dice.random() < self.method.resample_probability for name in sorted(values)}
        return self.space.nested(
            [
                each.draw(dice) if again[each.path[0]] else self._perturbed(each, each.value_in(values), dice)
                for each in self.space.parameters
            ]
        )

    def _perturbed(self, parameter: Parameter, value: Any, dice: Random) -> Any:
        if parameter.choices or len(parameter.path) > 1:
            return value
        grows, (low, high) = dice.random() < 0.5, parameter.bounds
        value *= 1 + self.method.perturb_factor * (1 if grows else -1)
        if parameter.kind == INT:
            return int(min(high, max(low, math.ceil(value) if grows else math.floor(value))))
        return min(high, max(low, value))
