"""Optuna's TPE. A study is built anew from the trials for each suggestion, so Optuna stores nothing."""

import warnings
from typing import Any

from experiments.search.base import History, Search
from turnwell.experiments.space import INT, LOG, Parameter, Values

RANDOM_AT_FIRST = 10


class Bayesian(Search):
    def choose(self, number: int, history: History) -> Values:
        drawn = super().choose(number, history)
        past = list(history()) if number > RANDOM_AT_FIRST else []
        losses = [self.loss(each.result) for each in past if each.result is not None]
        if len(losses) < 2 or not self.space.searched:
            return drawn
        import optuna  # slow to import, and large

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        searched = {str(index): each for index, each in enumerate(self.space.searched)}
        ranges = {key: _distribution(optuna.distributions, each) for key, each in searched.items()}
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=2, seed=self.dice(number).getrandbits(31), multivariate=True, constant_liar=True
            )
            study = optuna.create_study(sampler=sampler)
            for trial in past:
                # One that ended without a result counts as the worst, so that its region is avoided.
                loss = max(losses) if trial.result is None else self.loss(trial.result)
                states = optuna.trial.TrialState
                outcome: Any = {"value": loss} if trial.has_ended else {"state": states.RUNNING}
                params = {key: _placed(each, each.value_in(trial.hyperparameters)) for key, each in searched.items()}
                study.add_trial(optuna.trial.create_trial(params=params, distributions=ranges, **outcome))
            asked = study.ask(ranges).params
        chosen = {each.path: each.choices[asked[key]] if each.choices else asked[key] for key, each in searched.items()}
        return self.space.nested([chosen.get(each.path, each.value_in(drawn)) for each in self.space.parameters])


def _distribution(kinds: Any, parameter: Parameter) -> Any:
    if parameter.choices:
        return kinds.CategoricalDistribution(range(len(parameter.choices)))
    if parameter.kind == INT:
        return kinds.IntDistribution(*map(int, parameter.bounds))
    return kinds.FloatDistribution(*parameter.bounds, log=parameter.kind == LOG)


def _placed(parameter: Parameter, value: Any) -> Any:
    if parameter.choices:
        return parameter.choices.index(value)
    low, high = parameter.bounds
    return value if parameter.kind == INT else min(high, max(low, value))
