"""An experiment's file as a whole: what it means, and what of it Turnwell will not act on."""

import json
import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from turnwell.errors import Invalid, errors_under
from turnwell.experiments.brackets import expected_endings
from turnwell.experiments.entrypoints import Entrypoint
from turnwell.experiments.methods import Kind, Method, method_of
from turnwell.experiments.sections import ExperimentFile, for_device
from turnwell.experiments.space import Space, warnings_of_lists
from turnwell.schema import MAX_TEXT, parse_text

_FOR_TRIAL_CLASSES = (
    "checkpoint_policy",
    "min_validation_period",
    "min_checkpoint_period",
    "perform_initial_validation",
    "scheduling_unit",
    "optimizations",
)
_HONOURED_OPTIMIZATIONS = "aggregation_frequency", "average_aggregated_gradients", "average_training_metrics"


@dataclass(frozen=True)
class ExperimentConfig:
    file: ExperimentFile
    space: Space
    method: Method
    entrypoint: Entrypoint
    warnings: list[str]

    @classmethod
    def parse(cls, document: object) -> "ExperimentConfig":
        _check_storable(document, "")
        if len(json.dumps(document)) > MAX_TEXT:
            raise Invalid.at("", f"An experiment's settings can take {MAX_TEXT // 1024} KiB. Put data with its code.")
        file = ExperimentFile.parse(document)
        warnings, entrypoint = list(file.warnings()), Entrypoint(file.entrypoint)
        with errors_under("hyperparameters"):
            space = Space.parse(file.hyperparameters, warnings)
        method = method_of(file, space, warnings)
        if file.searcher.name != "single":
            warnings.extend(warnings_of_lists(file.hyperparameters))
        entrypoint.check_placeholders(space)
        return cls(file, space, method, entrypoint, [*warnings, *_unheeded(file, method, entrypoint)])

    @property
    def name(self) -> str:
        return (self.file.name or " ".join(self.file.description.split()) or self.file.searcher.name)[:180]

    @property
    def slots(self) -> int:
        return self.file.resources.slots_per_trial

    @property
    def obstacles(self) -> dict[str, list[str]]:
        """By field: why it can be previewed, and not run."""
        found = {"entrypoint": list(self.entrypoint.obstacles(self.slots, has_length=bool(self.method.length)))}
        if not self.method.trials:
            found["hyperparameters"] = ["A grid without hyperparameters has no trials. Use the searcher single."]
        return {field: causes for field, causes in found.items() if causes}

    def preview(self) -> dict[str, Any]:
        method, blocked = self.method, self.obstacles.items()
        preview: dict[str, Any] = {
            "name": self.name,
            "searcher": self.file.searcher.name,
            "metric": method.metric,
            "trials": method.trials,
            "max_concurrent_trials": method.at_once,
            "slots_per_trial": self.slots,
            "pool": self.file.resources.resource_pool or None,
            "warnings": [
                *(f"{field} would be refused. {' '.join(causes)}" for field, causes in blocked),
                *self.warnings,
            ],
        }
        if method.kind is Kind.GRID:
            preview["hyperparameters"] = [self.space.grid_point(index) for index in range(method.trials)]
        if method.brackets:
            preview["brackets"] = [{"rungs": each.rungs, "trials": each.trials} for each in method.brackets]
            endings = expected_endings(method.brackets, method.divisor)
            preview["trials_ending_at"] = {str(length): count for length, count in endings.items()}
        return preview


def changed(base: Mapping[str, Any], changes: Mapping[str, Any], *, in_space: bool = False) -> dict[str, Any]:
    """A mapping changes field by field, but a length or a range with a type whole. Null takes a field away."""
    result = deepcopy(dict(base))
    for name, value in changes.items():
        key = name if name in base else next((key for key in base if key.strip().lower() == name.lower()), name)
        before, is_inside = result.get(key), in_space or name.lower() == "hyperparameters"
        is_length = not is_inside and name.lower().endswith(("length", "_period", "_per_round"))
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and not is_length and not (in_space and "type" in value):
            result[key] = changed(before if isinstance(before, dict) else {}, value, in_space=is_inside)
        else:
            result[key] = deepcopy(value)
    return result


def secrets_key(data: Mapping[str, Any]) -> str:
    """As the file spells it, since the trial's code looks for it so."""
    if "secrets" in data:
        return "secrets"
    return next((key for key in data if key.strip().lower() == "secrets"), "secrets")


def _check_storable(value: object, path: str) -> None:
    try:
        if isinstance(value, str):
            parse_text(value)
        elif isinstance(value, float) and not math.isfinite(value):
            raise ValueError("JSON has no infinity and no NaN. Put it in quotes, and convert it in your code.")
    except ValueError as error:
        raise Invalid.at(path, str(error)) from None
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        _check_storable(key, path)
        _check_storable(each, f"{path}.{key}"[:300].removeprefix("."))


def _unheeded(file: ExperimentFile, method: Method, entrypoint: Entrypoint) -> Iterator[str]:
    if entrypoint.is_trial_class:
        for key in (key for key in file.optimizations if key not in _HONOURED_OPTIMIZATIONS):
            yield f"optimizations.{key[:100]} is ignored: it is for Horovod."
    else:
        for key in (key for key in _FOR_TRIAL_CLASSES if key in file.model_fields_set):
            yield f"{key} is ignored: only a Trial class as the entrypoint goes by it."
        lengths = ("max_time", "max_length", "max_steps", "target_trial_steps")
        if not (method.brackets or method.rounds):
            for key in (key for key in lengths if key in file.searcher.model_fields_set):
                yield f"searcher.{key} stops no script. Only code that asks the determined package sees it."
    if method.brackets and not file.searcher.max_time:
        yield f"searcher.max_length is read as max_time: {method.length}, in {method.time_metric or 'steps'}."
    if method.at_once > (file.searcher.max_concurrent_trials or method.at_once):
        yield f"searcher.max_concurrent_trials is raised to {method.at_once}, so that each bracket has one."
    if (storage := file.checkpoint_storage.type) not in ("", "s3"):
        yield f"checkpoint_storage.type is ignored: in place of {storage}, checkpoints go to the portal's storage."
    environment, slots = file.environment, file.resources.slots_per_trial
    for key, by_device in ("image", environment.image), ("environment_variables", environment.environment_variables):
        if by_device and not for_device(by_device, slots):
            yield f"environment.{key} is ignored: it has no entry for {'cuda' if slots else 'cpu'}."
        elif "rocm" in by_device and "cuda" in by_device:
            yield f"environment.{key}.rocm is ignored: where there is a cuda entry too, that is used."


Config = ExperimentConfig  # MOVED
