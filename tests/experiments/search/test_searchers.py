import json
from math import nan

import pytest

from experiments.search import create_searcher
from experiments.search.base import PastTrial, TrialCommand, TrialEnding
from tests.support.experiments import config
from turnwell.experiments.config import ExperimentConfig

SPACE = {
    "rate": {"type": "log", "base": 10, "minval": -4, "maxval": 0},
    "layers": {"type": "int", "minval": 1, "maxval": 9},
    "group": {"kind": {"type": "categorical", "vals": ["a", [1, 2]]}, "fixed": 3},
}
PBT = {
    "name": "pbt",
    "population_size": 4,
    "num_rounds": 3,
    "length_per_round": 2,
    "replace_function": {"truncate_fraction": 0.25},
    "explore_function": {"resample_probability": 0, "perturb_factor": 0.2},
}
HALVING = {"name": "async_halving", "max_trials": 9, "max_time": 9, "divisor": 3, "num_rungs": 3}


def searching(searcher, seed=1):
    return create_searcher(ExperimentConfig.parse(config(searcher, SPACE)), seed, {})


def play(searcher, seed, *, restarting):
    """To the end, one report at a time. Returns each trial's hyperparameters, its parent and how far it got."""
    parsed, state, trials, live = ExperimentConfig.parse(config(searcher, SPACE)), {}, {}, []
    results = {}

    def history():
        return [PastTrial(each[0], results.get(number), number not in live) for number, each in trials.items()]

    while True:
        search = create_searcher(parsed, seed, state := json.loads(json.dumps(state)) if restarting else state)
        running = [number for number in live if search.command_for(number) is not TrialCommand.HOLD]
        if len(running) < parsed.method.at_once and (new := search.propose(history)):
            trials[new.number] = [new.hyperparameters, new.parent, new.progress]
            live.append(new.number)
        elif not running:
            return list(trials.values())
        elif search.command_for(number := running[0]) is not TrialCommand.RUN or trials[number][2] == (
            parsed.method.length or 1
        ):
            live.remove(number)
            search.trial_ended(number, TrialEnding.DONE)
        else:
            trials[number][2] += 1
            results[number] = abs(trials[number][0]["rate"] - 0.01) + 1 / trials[number][2]
            search.report(number, trials[number][2], results[number])
            if search.command_for(number) is TrialCommand.HOLD:
                search.trial_paused(number)


@pytest.mark.parametrize(
    ("searcher", "count"),
    [
        ({"name": "random", "max_trials": 5}, 5),
        ({"name": "bayesian", "max_trials": 14}, 14),
        (HALVING, 9),
        ({"name": "adaptive_asha", "max_trials": 20, "max_time": 16}, 20),
        (PBT, 6),
    ],
)
def test_a_search_follows_its_seed_and_loses_nothing_in_a_restart(searcher, count):
    calm = play(searcher, 1, restarting=False)
    assert play(searcher, 1, restarting=True) == calm != play(searcher, 2, restarting=False)
    assert len(calm) == count
    for values, *_ in calm:
        assert 1e-4 <= values["rate"] <= 1
        assert values["layers"] in range(1, 10)
        assert values["group"] in ({"kind": "a", "fixed": 3}, {"kind": [1, 2], "fixed": 3})


def test_asha_lets_the_best_third_of_each_rung_go_on_and_a_tie_too():
    search, orders = searching(HALVING), []
    for value in 5, 6, 5, 7, 4, 4.5, nan:
        number = search.propose(list).number
        search.report(number, 1, value)
        orders.append(search.command_for(number).value)
    assert orders == ["run", "stop", "run", "stop", "run", "run", "stop"]
    search.report(1, 1, 99)  # logged again after a restart
    assert search.command_for(1) is TrialCommand.RUN
    search.report(1, 9, 1)  # one report crosses two rungs
    assert search.command_for(1) is TrialCommand.FINISH


def test_a_first_report_of_nan_does_not_pass_for_the_best_so_far():
    search = searching(HALVING | {"smaller_is_better": False})
    search.report(search.propose(list).number, 1, nan)
    assert search.command_for(1) is TrialCommand.STOP


@pytest.mark.parametrize("searcher", [{"name": "random", "max_trials": 9}, HALVING])
def test_an_invalid_point_is_replaced_for_free_but_not_for_ever_and_a_crash_is_not(searcher):
    def made(ending):
        search = searching(searcher)
        while new := search.propose(list):
            search.trial_ended(new.number, ending)
        return search.state["made"]

    assert (made(TrialEnding.CRASHED), made(TrialEnding.INVALID)) == (9, 109)


def test_pbt_waits_for_the_round_and_replaces_a_crashed_trial_with_a_perturbed_copy_of_the_best():
    search = searching(PBT)
    first = [search.propose(list) for _ in range(4)]
    search.trial_ended(4, TrialEnding.CRASHED)
    for number, value in (1, 0.5), (2, 0.1), (3, 0.9):
        assert search.propose(list) is None
        search.report(number, 2, value)
        assert search.command_for(number) is TrialCommand.HOLD
        search.trial_paused(number)
    clone, parent = search.propose(list), first[1].hyperparameters
    assert (clone.parent, clone.progress, search.propose(list)) == (2, 2, None)
    assert clone.hyperparameters["rate"] / parent["rate"] in (pytest.approx(0.8), pytest.approx(1.2))
    assert clone.hyperparameters["group"] == parent["group"]
    assert [search.command_for(number) for number in (1, 2, 3, 5)] == [TrialCommand.RUN] * 4
