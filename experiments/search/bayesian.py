"""Optuna's TPE. A study is built anew from the trials for each suggestion, so Optuna stores nothing."""

import warnings
from typing import Any

from experiments.search.base import History, Searcher
from turnwell.experiments.space import INT, LOG, Parameter, Values

RANDOM_STARTUP_TRIALS = 10


class BayesianSearcher(Searcher):
    def choose_hyperparameters(self, number: int, history: History) -> Values:
        drawn = super().choose_hyperparameters(number, history)
        past = list(history()) if number > RANDOM_STARTUP_TRIALS else []
        losses = [self.loss(trial.result) for trial in past if trial.result is not None]
        if len(losses) < 2 or not self.space.searched:
            return drawn
        import optuna  # slow to import, and large

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        searched = {str(index): parameter for index, parameter in enumerate(self.space.searched)}
        ranges = {key: _distribution(optuna.distributions, parameter) for key, parameter in searched.items()}
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=2, seed=self.random_for(number).getrandbits(31), multivariate=True, constant_liar=True
            )
            study = optuna.create_study(sampler=sampler)
            for trial in past:
                # A trial that ended without a result counts as the worst, so that its region is avoided.
                loss = max(losses) if trial.result is None else self.loss(trial.result)
                outcome: Any = {"value": loss} if trial.has_ended else {"state": optuna.trial.TrialState.RUNNING}
                params = {
                    key: _optuna_value(parameter, parameter.value_in(trial.hyperparameters))
                    for key, parameter in searched.items()
                }
                study.add_trial(optuna.trial.create_trial(params=params, distributions=ranges, **outcome))
            suggested = study.ask(ranges).params
        chosen = {
            parameter.path: parameter.choices[suggested[key]] if parameter.choices else suggested[key]
            for key, parameter in searched.items()
        }
        values = [chosen.get(parameter.path, parameter.value_in(drawn)) for parameter in self.space.parameters]
        return self.space.nested(values)


def _distribution(distributions: Any, parameter: Parameter) -> Any:
    if parameter.choices:
        return distributions.CategoricalDistribution(range(len(parameter.choices)))
    if parameter.kind == INT:
        return distributions.IntDistribution(*map(int, parameter.bounds))
    return distributions.FloatDistribution(*parameter.bounds, log=parameter.kind == LOG)


def _optuna_value(parameter: Parameter, value: Any) -> Any:
    if parameter.choices:
        return parameter.choices.index(value)
    low, high = parameter.bounds
    return value if parameter.kind == INT else min(high, max(low, value))
