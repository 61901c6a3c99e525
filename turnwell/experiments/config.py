"""An experiment's file as a whole: what it means, and which parts of it Turnwell ignores or cannot run."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from turnwell.errors import Invalid, errors_under
from turnwell.experiments.brackets import expected_endings
from turnwell.experiments.entrypoints import Entrypoint
from turnwell.experiments.methods import SearchKind, SearchMethod, resolve_method
from turnwell.experiments.sections import ExperimentFile, for_device
from turnwell.experiments.space import SearchSpace, plain_list_warnings
from turnwell.schema import MAX_TEXT, parse_text

_TRIAL_CLASS_FIELDS = (
    "checkpoint_policy",
    "min_validation_period",
    "min_checkpoint_period",
    "perform_initial_validation",
    "scheduling_unit",
    "optimizations",
)
_LENGTH_FIELDS = "max_time", "max_length", "max_steps", "target_trial_steps"
_SUPPORTED_OPTIMIZATIONS = "aggregation_frequency", "average_aggregated_gradients", "average_training_metrics"


@dataclass(frozen=True)
class ExperimentConfig:
    file: ExperimentFile
    space: SearchSpace
    method: SearchMethod
    entrypoint: Entrypoint
    warnings: list[str]

    @classmethod
    def parse(cls, document: object) -> "ExperimentConfig":
        _check_storable(document, "")
        if len(json.dumps(document)) > MAX_TEXT:
            raise Invalid.at("", f"An experiment's settings can take {MAX_TEXT // 1024} KiB. Put data with its code.")
        file = ExperimentFile.parse(document)
        warnings = list(file.warnings())
        with errors_under("hyperparameters"):
            space = SearchSpace.parse(file.hyperparameters, warnings)
        method = resolve_method(file, space, warnings)
        if file.searcher.name != "single":
            warnings.extend(plain_list_warnings(file.hyperparameters))
        entrypoint = Entrypoint(file.entrypoint)
        entrypoint.check_placeholders(space)
        warnings.extend(_entrypoint_warnings(file, method, entrypoint))
        warnings.extend(_searcher_warnings(file, method))
        warnings.extend(_storage_and_environment_warnings(file))
        return cls(file, space, method, entrypoint, warnings)

    @property
    def name(self) -> str:
        return (self.file.name or " ".join(self.file.description.split()) or self.file.searcher.name)[:180]

    @property
    def slots(self) -> int:
        """The GPUs that a trial sees, so 1 for a part of a GPU."""
        return math.ceil(self.file.resources.slots_per_trial)

    @property
    def obstacles(self) -> dict[str, list[str]]:
        """The reasons, by field, why this experiment can be previewed but not run."""
        by_field = {"entrypoint": list(self.entrypoint.obstacles(self.slots, has_length=bool(self.method.length)))}
        if not self.method.trials:
            by_field["hyperparameters"] = ["A grid without hyperparameters has no trials. Use the searcher single."]
        return {field: reasons for field, reasons in by_field.items() if reasons}

    def preview(self) -> dict[str, Any]:
        """The JSON that `turnwell experiment preview` prints."""
        method = self.method
        refusals = [f"{field} would be refused. {' '.join(reasons)}" for field, reasons in self.obstacles.items()]
        preview: dict[str, Any] = {
            "name": self.name,
            "searcher": self.file.searcher.name,
            "metric": method.metric,
            "trials": method.trials,
            "max_concurrent_trials": method.at_once,
            "slots_per_trial": self.file.resources.slots_per_trial,
            "pool": self.file.resources.resource_pool or None,
            "warnings": refusals + self.warnings,
        }
        if method.kind is SearchKind.GRID:
            preview["hyperparameters"] = [self.space.grid_point(index) for index in range(method.trials)]
        if method.brackets:
            preview["brackets"] = [{"rungs": bracket.rungs, "trials": bracket.trials} for bracket in method.brackets]
            endings = expected_endings(method.brackets, method.divisor)
            preview["trials_ending_at"] = {str(length): count for length, count in endings.items()}
        return preview


def apply_changes(base: Mapping[str, Any], changes: Mapping[str, Any], *, in_space: bool = False) -> dict[str, Any]:
    """A copy of an experiment's file with changes. Null removes a field.

    A mapping changes key by key, but a length, or a hyperparameter's range that has a `type`, is replaced whole.
    `in_space` says that `base` is under `hyperparameters`.
    """
    result = deepcopy(dict(base))
    for name, value in changes.items():
        key = _spelling_in(base, name)
        is_hyperparameter = in_space or name.lower() == "hyperparameters"
        is_length = not is_hyperparameter and name.lower().endswith(("length", "_period", "_per_round"))
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and not is_length and not (in_space and "type" in value):
            current = result.get(key)
            result[key] = apply_changes(current if isinstance(current, dict) else {}, value, in_space=is_hyperparameter)
        else:
            result[key] = deepcopy(value)
    return result


def secrets_key(data: Mapping[str, Any]) -> str:
    """The key `secrets` as the file spells it, since the trial's code looks it up by that spelling."""
    return _spelling_in(data, "secrets")


def _spelling_in(mapping: Mapping[str, Any], name: str) -> str:
    """The mapping's key that matches `name` in any letter case, or else `name`."""
    if name in mapping:
        return name
    return next((key for key in mapping if key.strip().lower() == name.lower()), name)


def _check_storable(value: object, path: str) -> None:
    """Refuses, at any depth, what a JSON column cannot hold."""
    children: Iterable[tuple[object, object]] = ()
    if isinstance(value, str):
        try:
            parse_text(value)
        except ValueError as error:
            raise Invalid.at(path, str(error)) from None
    elif isinstance(value, float) and not math.isfinite(value):
        raise Invalid.at(path, "JSON has no infinity and no NaN. Put it in quotes, and convert it in your code.")
    elif isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list):
        children = enumerate(value)
    for key, child in children:
        _check_storable(key, path)
        _check_storable(child, f"{path}.{key}"[:300].removeprefix("."))


def _entrypoint_warnings(file: ExperimentFile, method: SearchMethod, entrypoint: Entrypoint) -> Iterator[str]:
    """Names the fields that have no effect with this kind of entrypoint."""
    if entrypoint.is_trial_class:
        for key in file.optimizations:
            if key not in _SUPPORTED_OPTIMIZATIONS:
                yield f"optimizations.{key[:100]} is ignored: it is for Horovod."
        return
    for key in _TRIAL_CLASS_FIELDS:
        if key in file.model_fields_set:
            yield f"{key} is ignored: only a Trial class as the entrypoint goes by it."
    if not (method.brackets or method.rounds):
        for key in _LENGTH_FIELDS:
            if key in file.searcher.model_fields_set:
                yield f"searcher.{key} stops no script. Only code that asks the determined package sees it."


def _searcher_warnings(file: ExperimentFile, method: SearchMethod) -> Iterator[str]:
    if method.brackets and not file.searcher.max_time:
        yield f"searcher.max_length is read as max_time: {method.length}, in {method.time_metric or 'steps'}."
    requested = file.searcher.max_concurrent_trials
    if requested and method.at_once > requested:
        yield f"searcher.max_concurrent_trials is raised to {method.at_once}, so that each bracket has one."


def _storage_and_environment_warnings(file: ExperimentFile) -> Iterator[str]:
    storage = file.checkpoint_storage.type
    if storage not in ("", "s3"):
        yield f"checkpoint_storage.type is ignored: in place of {storage}, checkpoints go to the portal's storage."
    slots = file.resources.slots_per_trial
    for key in "image", "environment_variables":
        by_device = getattr(file.environment, key)
        if by_device and not for_device(by_device, slots):
            yield f"environment.{key} is ignored: it has no entry for {'cuda' if slots else 'cpu'}."
        elif "rocm" in by_device and "cuda" in by_device:
            yield f"environment.{key}.rocm is ignored: where there is a cuda entry too, that is used."
