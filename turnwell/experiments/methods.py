"""From a file's `searcher`, in any of its spellings, to how the search goes."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from turnwell.errors import FieldErrors, Invalid, errors_under, quoted
from turnwell.experiments.brackets import Bracket, brackets_for, rung_counts
from turnwell.experiments.sections import MAX_TRIALS, ExperimentFile, SearcherSection
from turnwell.experiments.space import Space

MAX_AT_ONCE = 1000
MAX_BAYESIAN_TRIALS = 2000  # each suggestion looks at every earlier trial


class Kind(StrEnum):
    RANDOM = "random"
    GRID = "grid"
    BAYESIAN = "bayesian"
    HALVING = "halving"
    POPULATION = "population"


_ASHA = ("max_trials", "divisor")
_ADAPTIVE = (*_ASHA, "mode", "max_rungs", "bracket_rungs")
_PBT = ("population_size", "num_rounds", "replace_function", "explore_function")
# For each name: its kind, the fields that it needs, and all of its own.
SEARCHERS: dict[str, tuple[Kind, tuple[str, ...], tuple[str, ...]]] = {
    "single": (Kind.RANDOM, (), ()),
    "random": (Kind.RANDOM, ("max_trials",), ("max_trials",)),
    "grid": (Kind.GRID, (), ()),
    "bayesian": (Kind.BAYESIAN, ("max_trials",), ("max_trials",)),
    "asha": (Kind.HALVING, ("max_trials",), (*_ASHA, "num_rungs", "max_rungs")),
    "adaptive_asha": (Kind.HALVING, ("max_trials",), _ADAPTIVE),
    "pbt": (Kind.POPULATION, _PBT, (*_PBT, "length_per_round", "steps_per_round")),
}
ALSO_CALLED = {"async_halving": "asha", "adaptive_simple": "adaptive_asha", "tpe": "bayesian"}
_INSTEAD = {
    "adaptive": "has a budget in place of a number of trials. Use adaptive_asha, with max_trials and max_time",
    "sync_halving": "has a budget in place of a number of trials. Use async_halving, with max_trials and max_time",
    "custom": "needs Determined's master. Use adaptive_asha, or else random, grid, bayesian or pbt",
}


@dataclass(frozen=True)
class Method:
    kind: Kind
    metric: str
    smaller_is_better: bool
    trials: int
    at_once: int
    time_metric: str = ""
    length: int = 0  # of a trial that is not stopped early
    unit: str = ""  # of the length, where the file gives one
    brackets: list[Bracket] = field(default_factory=list)
    divisor: float = 4
    population: int = 0
    rounds: int = 0
    replaced: int = 0  # after each round
    resample_probability: float = 0
    perturb_factor: float = 0

    @property
    def first_look(self) -> int:
        """The least progress at which the search needs a report."""
        if self.rounds:
            return self.length // self.rounds
        return min((bracket.rungs[0] for bracket in self.brackets), default=self.length)


def method_of(file: ExperimentFile, space: Space, warnings: list[str]) -> Method:
    asked = file.searcher
    name = ALSO_CALLED.get(asked.name, asked.name)
    _check_fields(asked, name, warnings)
    kind, trials = SEARCHERS[name][0], 1 if name == "single" else asked.max_trials or 0
    if kind is Kind.GRID:
        with errors_under("hyperparameters"):
            trials = space.grid_size()
    if kind is Kind.BAYESIAN and trials > MAX_BAYESIAN_TRIALS:
        raise Invalid.at("searcher.max_trials", f"A Bayesian search can have {MAX_BAYESIAN_TRIALS:,} trials at most.")
    # What runs side by side cannot learn from each other.
    usual = 4 if kind is Kind.BAYESIAN else 16
    at_once = usual if asked.max_concurrent_trials is None else asked.max_concurrent_trials
    length = asked.max_length or file.in_batches(asked.max_steps or asked.target_trial_steps) or {"": 0}
    if kind is Kind.POPULATION:
        length = asked.length_per_round or file.in_batches(asked.steps_per_round) or {"": 0}
    [(unit, count)] = length.items()
    count = count if kind is Kind.POPULATION else asked.max_time or count
    method = Method(
        kind, asked.metric, asked.smaller_is_better, trials, at_once, asked.time_metric or unit, count, unit
    )
    if kind is Kind.HALVING:
        method = _halving(method, asked, name)
    elif kind is Kind.POPULATION:
        method = _population(method, asked)
    if method.trials > MAX_TRIALS:
        size = f"{method.trials:,}" if method.trials < 10**15 else "more than 10^15"
        advice = "Lower some counts, or use a random search." if kind is Kind.GRID else "Ask for fewer."
        raise Invalid.at("searcher", f"That makes {size} trials, and the limit is {MAX_TRIALS:,}. {advice}")
    return replace(method, at_once=min(method.at_once or MAX_AT_ONCE, MAX_AT_ONCE, method.trials, _room(file)))


def _check_fields(asked: SearcherSection, name: str, warnings: list[str]) -> None:
    if name not in SEARCHERS:
        cause = _INSTEAD.get(name, f"is not a searcher. Choose from: {', '.join(SEARCHERS)}")
        raise Invalid.at("searcher.name", f"{quoted(name)} {cause}.")
    if asked.name == "adaptive_simple":
        warnings.append("searcher.name: adaptive_simple runs as adaptive_asha, which replaced it.")
    _, needed, own = SEARCHERS[name]
    problems = FieldErrors()
    for missing in (each for each in needed if getattr(asked, each) is None):
        problems.add(f"searcher.{missing}", f"The searcher {asked.name} needs this.")
    if asked.source_trial_id and asked.source_checkpoint_uuid:
        problems.add("searcher.source_trial_id", "Give this or source_checkpoint_uuid, not both.")
    problems.raise_if_any()
    others = {each for *_, fields in SEARCHERS.values() for each in fields} - set(own)
    for key in sorted(others & asked.model_fields_set):
        warnings.append(f"searcher.{key} is ignored: the searcher {asked.name} has no use for it.")


def _halving(method: Method, asked: SearcherSection, name: str) -> Method:
    if not method.length:
        raise Invalid.at("searcher.max_time", "Give the progress at which a trial is complete, such as its last step.")
    if name == "asha":
        mode, counts = "aggressive", [asked.num_rungs] if asked.num_rungs else []
    else:
        mode, counts = asked.mode or "standard", sorted(asked.bracket_rungs, reverse=True)
    counts = counts or rung_counts(mode, asked.max_rungs, method.length, method.trials, asked.divisor)
    brackets = brackets_for(counts, method.length, method.trials, method.at_once, asked.divisor)
    trials, at_once = sum(each.trials for each in brackets), sum(min(each.at_once, each.trials) for each in brackets)
    return replace(method, trials=trials, at_once=at_once, brackets=brackets, divisor=asked.divisor)


def _population(method: Method, asked: SearcherSection) -> Method:
    if not method.length:
        raise Invalid.at("searcher.length_per_round", "Give the progress that a trial makes in each round.")
    assert asked.replace_function
    assert asked.explore_function
    size, rounds = asked.population_size or 0, asked.num_rounds or 0
    replaced = int(asked.replace_function.truncate_fraction * size)
    return replace(
        method,
        trials=size + (rounds - 1) * replaced,
        at_once=min(method.at_once or size, size),
        length=method.length * rounds,
        population=size,
        rounds=rounds,
        replaced=replaced,
        resample_probability=asked.explore_function.resample_probability,
        perturb_factor=asked.explore_function.perturb_factor,
    )


def _room(file: ExperimentFile) -> int:
    """How many trials fit into `max_slots`."""
    slots, most = file.resources.slots_per_trial, file.resources.max_slots
    if most is None or not slots:
        return MAX_AT_ONCE
    if most < slots:
        raise Invalid.at("resources.max_slots", f"One trial takes {slots}, so none could run. Give {slots} or more.")
    return most // slots
