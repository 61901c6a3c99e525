"""ASHA: a trial goes on past a rung only if it is among the best that have reached it so far."""

from bisect import bisect_left
from typing import Any

from experiments.search.base import WORST, Ending, History, Order, Proposal, Search
from turnwell.experiments.brackets import survivors


class Halving(Search):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        new = [{"left": each.trials, "rungs": [[] for _ in each.rungs]} for each in self.method.brackets]
        self.brackets: list[dict[str, Any]] = self.state.setdefault("brackets", new)
        self.live: dict[str, dict[str, Any]] = self.state.setdefault("live", {})

    def propose(self, history: History) -> Proposal | None:
        running = [trial["bracket"] for trial in self.live.values()]
        with_room = [
            index
            for index, bracket in enumerate(self.method.brackets)
            if self.brackets[index]["left"] and running.count(index) < bracket.at_once
        ]
        if not with_room:
            return None
        index, number = min(with_room, key=running.count), self.next_number()
        self.brackets[index]["left"] -= 1
        self.live[str(number)] = {"bracket": index, "losses": [], "order": Order.RUN}
        return Proposal(number, self.choose(number, history))

    def report(self, number: int, progress: float, value: float) -> None:
        trial, loss = self.live[str(number)], self.loss(value)
        lengths = self.method.brackets[trial["bracket"]].rungs
        while trial["order"] == Order.RUN and progress >= lengths[len(trial["losses"])]:
            rank, count = self._enter(trial, loss)
            if len(trial["losses"]) == len(lengths):
                trial["order"] = Order.FINISH
            elif loss == WORST or rank >= survivors(count, self.method.divisor):
                trial["order"] = Order.STOP

    def order(self, number: int) -> Order:
        return Order(self.live[str(number)]["order"])

    def end(self, number: int, ending: Ending) -> None:
        trial = self.live.pop(str(number))
        bracket = self.brackets[trial["bracket"]]
        if ending is Ending.INVALID and self.may_replace():
            self.state["replacements"] += 1
            bracket["left"] += 1
            for rung, loss in zip(bracket["rungs"], trial["losses"], strict=False):
                rung.remove(loss)
        elif ending is not Ending.DONE and trial["order"] == Order.RUN:
            self._enter(trial, WORST)

    def _enter(self, trial: dict[str, Any], loss: float) -> tuple[int, int]:
        """Into its next rung, ahead of its equals. Returns its rank there, and how many there are."""
        rung = self.brackets[trial["bracket"]]["rungs"][len(trial["losses"])]
        rung.insert(rank := bisect_left(rung, loss), loss)
        trial["losses"].append(loss)
        return rank, len(rung)
