"""Resolves a file's `searcher` section, in any of its spellings, into the parameters of the search."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from turnwell.errors import FieldErrors, Invalid, errors_under, quoted
from turnwell.experiments.brackets import Bracket, build_brackets, rung_counts
from turnwell.experiments.sections import MAX_TRIALS, ExperimentFile, SearcherSection
from turnwell.experiments.space import SearchSpace
from turnwell.quantities import WHOLE_GPU

MAX_AT_ONCE = 1000
MAX_BAYESIAN_TRIALS = 2000  # Every suggestion looks at all earlier trials.
_DEFAULT_AT_ONCE = 16
_DEFAULT_BAYESIAN_AT_ONCE = 4  # Trials that run side by side cannot learn from one another.


class SearchKind(StrEnum):
    RANDOM = "random"
    GRID = "grid"
    BAYESIAN = "bayesian"
    HALVING = "halving"
    POPULATION = "population"


class SearcherDefinition(NamedTuple):
    """What a searcher's name stands for. The fields are those of `searcher` that not every searcher has."""

    kind: SearchKind
    required_fields: tuple[str, ...] = ()
    optional_fields: tuple[str, ...] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        return self.required_fields + self.optional_fields


SEARCHERS = {
    "single": SearcherDefinition(SearchKind.RANDOM),
    "random": SearcherDefinition(SearchKind.RANDOM, ("max_trials",)),
    "grid": SearcherDefinition(SearchKind.GRID),
    "bayesian": SearcherDefinition(SearchKind.BAYESIAN, ("max_trials",)),
    "asha": SearcherDefinition(SearchKind.HALVING, ("max_trials",), ("divisor", "num_rungs", "max_rungs")),
    "adaptive_asha": SearcherDefinition(
        SearchKind.HALVING, ("max_trials",), ("divisor", "mode", "max_rungs", "bracket_rungs")
    ),
    "pbt": SearcherDefinition(
        SearchKind.POPULATION,
        ("population_size", "num_rounds", "replace_function", "explore_function"),
        ("length_per_round", "steps_per_round"),
    ),
}
SEARCHER_ALIASES = {"async_halving": "asha", "adaptive_simple": "adaptive_asha", "tpe": "bayesian"}
_UNSUPPORTED_SEARCHERS = {
    "adaptive": "has a budget in place of a number of trials. Use adaptive_asha, with max_trials and max_time",
    "sync_halving": "has a budget in place of a number of trials. Use async_halving, with max_trials and max_time",
    "custom": "needs Determined's master. Use adaptive_asha, or else random, grid, bayesian or pbt",
}


@dataclass(frozen=True)
class SearchMethod:
    kind: SearchKind
    metric: str
    smaller_is_better: bool
    trials: int
    at_once: int  # How many trials run at a time.
    time_metric: str = ""
    length: int = 0  # The progress of a trial that is not stopped early.
    unit: str = ""  # The length's unit, where the file gives one.
    brackets: list[Bracket] = field(default_factory=list)
    divisor: float = 4
    population: int = 0
    rounds: int = 0
    replaced: int = 0  # How many trials are replaced after each round.
    resample_probability: float = 0
    perturb_factor: float = 0

    @property
    def first_report_progress(self) -> int:
        """The least progress at which the search needs a trial's metric."""
        if self.rounds:
            return self.length // self.rounds
        return min((bracket.rungs[0] for bracket in self.brackets), default=self.length)


def resolve_method(file: ExperimentFile, space: SearchSpace, warnings: list[str]) -> SearchMethod:
    """Appends to `warnings` the fields that this searcher ignores."""
    searcher = file.searcher
    name = SEARCHER_ALIASES.get(searcher.name, searcher.name)
    _check_fields(searcher, name, warnings)
    kind = SEARCHERS[name].kind
    trials = 1 if name == "single" else searcher.max_trials or 0
    if kind is SearchKind.GRID:
        with errors_under("hyperparameters"):
            trials = space.grid_size()
    if kind is SearchKind.BAYESIAN and trials > MAX_BAYESIAN_TRIALS:
        raise Invalid.at("searcher.max_trials", f"A Bayesian search can have {MAX_BAYESIAN_TRIALS:,} trials at most.")
    at_once = searcher.max_concurrent_trials
    if at_once is None:
        at_once = _DEFAULT_BAYESIAN_AT_ONCE if kind is SearchKind.BAYESIAN else _DEFAULT_AT_ONCE
    unit, length = _unit_and_length(file, kind)
    method = SearchMethod(
        kind=kind,
        metric=searcher.metric,
        smaller_is_better=searcher.smaller_is_better,
        trials=trials,
        at_once=at_once,
        time_metric=searcher.time_metric or unit,
        length=length,
        unit=unit,
    )
    if kind is SearchKind.HALVING:
        method = _with_brackets(method, searcher, name)
    elif kind is SearchKind.POPULATION:
        method = _with_population(method, searcher)
    if method.trials > MAX_TRIALS:
        size = f"{method.trials:,}" if method.trials < 10**15 else "more than 10^15"
        advice = "Lower some counts, or use a random search." if kind is SearchKind.GRID else "Ask for fewer."
        raise Invalid.at("searcher", f"That makes {size} trials, and the limit is {MAX_TRIALS:,}. {advice}")
    at_once = min(method.at_once or MAX_AT_ONCE, MAX_AT_ONCE, method.trials, _trials_within_max_slots(file))
    return replace(method, at_once=at_once)


def _check_fields(searcher: SearcherSection, name: str, warnings: list[str]) -> None:
    if name not in SEARCHERS:
        cause = _UNSUPPORTED_SEARCHERS.get(name, f"is not a searcher. Choose from: {', '.join(SEARCHERS)}")
        raise Invalid.at("searcher.name", f"{quoted(name)} {cause}.")
    if searcher.name == "adaptive_simple":
        warnings.append("searcher.name: adaptive_simple runs as adaptive_asha, which replaced it.")
    errors = FieldErrors()
    for key in SEARCHERS[name].required_fields:
        if getattr(searcher, key) is None:
            errors.add(f"searcher.{key}", f"The searcher {searcher.name} needs this.")
    if searcher.source_trial_id and searcher.source_checkpoint_uuid:
        errors.add("searcher.source_trial_id", "Give this or source_checkpoint_uuid, not both.")
    errors.raise_if_any()
    fields_of_any = {key for definition in SEARCHERS.values() for key in definition.fields}
    unused = (fields_of_any & searcher.model_fields_set) - set(SEARCHERS[name].fields)
    for key in sorted(unused):
        warnings.append(f"searcher.{key} is ignored: the searcher {searcher.name} has no use for it.")


def _unit_and_length(file: ExperimentFile, kind: SearchKind) -> tuple[str, int]:
    """The length of a trial or, for a population, of one round. It is 0 if the file gives none."""
    searcher = file.searcher
    if kind is SearchKind.POPULATION:
        given = searcher.length_per_round or file.in_batches(searcher.steps_per_round)
    else:
        given = searcher.max_length or file.in_batches(searcher.max_steps or searcher.target_trial_steps)
    [(unit, length)] = (given or {"": 0}).items()
    if kind is not SearchKind.POPULATION and searcher.max_time:
        length = searcher.max_time
    return unit, length


def _with_brackets(method: SearchMethod, searcher: SearcherSection, name: str) -> SearchMethod:
    if not method.length:
        raise Invalid.at("searcher.max_time", "Give the progress at which a trial is complete, such as its last step.")
    if name == "asha":
        mode = "aggressive"
        counts = [searcher.num_rungs] if searcher.num_rungs else []
    else:
        mode = searcher.mode or "standard"
        counts = sorted(searcher.bracket_rungs, reverse=True)
    divisor = searcher.divisor
    if not counts:
        counts = rung_counts(
            mode, max_rungs=searcher.max_rungs, max_time=method.length, max_trials=method.trials, divisor=divisor
        )
    brackets = build_brackets(
        counts, max_time=method.length, max_trials=method.trials, at_once=method.at_once, divisor=divisor
    )
    return replace(
        method,
        trials=sum(bracket.trials for bracket in brackets),
        at_once=sum(min(bracket.at_once, bracket.trials) for bracket in brackets),
        brackets=brackets,
        divisor=divisor,
    )


def _with_population(method: SearchMethod, searcher: SearcherSection) -> SearchMethod:
    if not method.length:
        raise Invalid.at("searcher.length_per_round", "Give the progress that a trial makes in each round.")
    assert searcher.replace_function
    assert searcher.explore_function
    size = searcher.population_size or 0
    rounds = searcher.num_rounds or 0
    replaced = int(searcher.replace_function.truncate_fraction * size)
    return replace(
        method,
        trials=size + (rounds - 1) * replaced,
        at_once=min(method.at_once or size, size),
        length=method.length * rounds,
        population=size,
        rounds=rounds,
        replaced=replaced,
        resample_probability=searcher.explore_function.resample_probability,
        perturb_factor=searcher.explore_function.perturb_factor,
    )


def _trials_within_max_slots(file: ExperimentFile) -> int:
    slots = file.resources.slots_per_trial
    max_slots = file.resources.max_slots
    if max_slots is None or not slots:
        return MAX_AT_ONCE
    if max_slots < slots:
        raise Invalid.at(
            "resources.max_slots", f"One trial takes {slots}, so none could run. Give {math.ceil(slots)} or more."
        )
    return max_slots * WHOLE_GPU // round(slots * WHOLE_GPU)
