"""The fields of an experiment's file. What is not here gives a warning."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from turnwell.errors import quoted, suggest
from turnwell.schema import (
    Entry,
    Flag,
    Reading,
    Shape,
    Text,
    any_case,
    as_text,
    as_typed_whole,
    line,
    number,
    or_one,
    reading,
    whole,
)

MAX_TRIALS = 20_000
MAX_LENGTH = 10**15
UNITS = "batches", "records", "epochs"

_NO_HOST = "a workload cannot mount its node's folders. Name a data source in turnwell.data"
_OWN_STORAGE = "checkpoints go to the portal's storage, or to the data source named in turnwell.checkpoints"
_WHY_IGNORED = {
    "bind_mounts": _NO_HOST,
    "workspace": "an experiment belongs to a project",
    "preemption_timeout": "set turnwell.grace_period, within what the pool allows",
    "environment.pod_spec": "Turnwell writes the pod, by the pool's settings and the project's policy",
    "environment.registry_auth": "store the login as a credential. It is not saved with the experiment",
    "environment.proxy_ports": "`turnwell port-forward` reaches a trial's ports",
    "environment.force_pull_image": "use a new tag, or a digest",
    "resources.slots": "experiments never read it. Use slots_per_trial",
    "resources.agent_label": "use resource_pool",
    "resources.priority": "its order differs between Determined's backends. Set turnwell.priority",
    "resources.weight": "shares are set on projects",
    "resources.shm_size": "/dev/shm can take all of a trial's memory",
    "resources.devices": _NO_HOST,
    "searcher.stop_once": "a trial that is stopped is never promoted later",
    **{f"checkpoint_storage.{key}": _OWN_STORAGE for key in ("host_path", "storage_path", "container_path", "prefix")},
    **{
        f"checkpoint_storage.{key}": "keys belong in a credential. It is not saved with the experiment"
        for key in ("access_key", "secret_key", "connection_string", "credential")
    },
}


def _as_typed(value: object) -> object:
    return str(value) if isinstance(value, float) else value


def _length(value: object) -> object:
    if not isinstance(value, dict):
        return {"": as_typed_whole(value, 0, MAX_LENGTH)}
    units = {key.strip().lower(): as_typed_whole(count, 0, MAX_LENGTH) for key, count in value.items()}
    if len(units) != 1 or not units.keys() <= set(UNITS):
        raise ValueError("A length has one of batches, records and epochs, such as {batches: 100}.")
    return units


def _by_device(value: object) -> object:
    """The one value, or one for each kind of device."""
    if not isinstance(value, dict):
        return {"cpu": value, "cuda": value}
    return {"cuda" if (key := name.strip().lower()) == "gpu" else key: each for name, each in value.items() if each}


def for_device(by_device: Mapping[Any, Any], slots: int) -> Any:
    return (by_device.get("cuda") or by_device.get("rocm")) if slots else by_device.get("cpu")


def _variables(value: object) -> object:
    devices = {"cpu", "gpu", "cuda", "rocm"}
    if isinstance(value, dict) and not {key.lower() for key in value} <= devices:
        value = [f"{name}={as_text(_as_typed(text))}" for name, text in value.items()]
    return _by_device(value)


def _assignment(value: object) -> str:
    if "=" not in (text := as_text(value)):
        raise ValueError(f"{quoted(text)} is not like NAME=value.")
    return text


def _a_length(_: Shape) -> Shape:
    count = {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$"}
    one_unit = {"properties": dict.fromkeys(UNITS, count), "additionalProperties": False, "minProperties": 1}
    return count | one_unit | {"type": ["object", "integer", "string"], "maxProperties": 1}


def _one_or_by_device(by_device: Shape) -> Shape:
    one = by_device["additionalProperties"]
    each = {device: {"anyOf": [one, {"type": "null"}]} for device in ("cpu", "cuda", "gpu", "rocm")}
    return {"anyOf": [one, {"type": "object", "properties": each, "additionalProperties": False}]}


def _or_by_name(by_device: Shape) -> Shape:
    by_name = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
    return {"anyOf": [*_one_or_by_device(by_device)["anyOf"], by_name]}


_typed = reading(_as_typed, type=["string", "number", "boolean"])

Word = Annotated[Text, _typed]
Line = Annotated[str, line(250), _typed]
Length = Annotated[dict[str, int], Reading(_length, shape=_a_length)]  # the unit is "" where a bare number was given
Positive = Annotated[int, whole(1, MAX_LENGTH)]
Rungs = Annotated[int, whole(1, 20)]
Fraction = Annotated[float, number(0, 1)]
Device = Literal["cpu", "cuda", "rocm"]


class Section(Entry):
    model_config = ConfigDict(extra="allow")
    null_is_absent = True

    def warnings(self, above: str = "") -> Iterator[str]:
        fields = type(self).model_fields
        for key in self.model_extra or {}:
            why = _WHY_IGNORED.get(above + key.strip().lower(), "Turnwell does not act on it")
            guess = suggest(key, fields) if above + key.strip().lower() not in _WHY_IGNORED else ""
            yield f"{above}{key[:100]} is ignored: {why}. {guess if guess.endswith('?') else ''}".strip()
        for name in fields:
            if isinstance(section := getattr(self, name), Section):
                yield from section.warnings(f"{above}{name}.")


class Replacing(Section):
    truncate_fraction: Annotated[float, number(0, 0.5)]


class Exploring(Section):
    resample_probability: Fraction
    perturb_factor: Fraction


class SearcherSection(Section):
    name: Annotated[Line, any_case]
    metric: Annotated[Line, Field(min_length=1)]
    smaller_is_better: Flag = True
    max_trials: Annotated[int, whole(1, MAX_TRIALS)] | None = None
    max_concurrent_trials: Annotated[int, whole(0)] | None = None
    time_metric: Line = ""
    max_time: Positive | None = None
    max_length: Length | None = None
    max_steps: Positive | None = None
    target_trial_steps: Positive | None = None
    mode: Annotated[Literal["aggressive", "standard", "conservative"], any_case] | None = None
    divisor: Annotated[float, number(1.01, 1000)] = 4
    max_rungs: Rungs = 5
    num_rungs: Rungs | None = None
    bracket_rungs: Annotated[list[Rungs], Field(max_length=20)] = []
    population_size: Annotated[int, whole(1, 1000)] | None = None
    num_rounds: Annotated[int, whole(1, 10_000)] | None = None
    length_per_round: Length | None = None
    steps_per_round: Positive | None = None
    replace_function: Replacing | None = None
    explore_function: Exploring | None = None
    source_trial_id: Line = ""
    source_checkpoint_uuid: Line = ""


class ResourcesSection(Section):
    slots_per_trial: Annotated[int, whole(0, 100_000)] = 1
    max_slots: Annotated[int, whole(0)] | None = None
    resource_pool: Line = ""
    is_single_node: Flag = False


class EnvironmentSection(Section):
    image: Annotated[dict[Device, Word], Reading(_by_device, shape=_one_or_by_device)] = {}
    environment_variables: Annotated[
        dict[Device, Annotated[list[Annotated[str, reading(_assignment, pattern="=")]], or_one]],
        Reading(_variables, shape=_or_by_name),
    ] = {}


class StorageSection(Section):
    type: Annotated[Line, any_case] = ""
    bucket: Line = ""
    save_experiment_best: Annotated[int, whole(0)] = 0
    save_trial_best: Annotated[int, whole(0)] = 1
    save_trial_latest: Annotated[int, whole(0)] = 1


class Reproducibility(Section):
    experiment_seed: Annotated[int, whole(0, 2**31 - 1)] | None = None


class ExperimentFile(Section):
    name: Line = ""
    description: Word = ""
    labels: Annotated[list[Line], or_one, Field(max_length=50)] = []
    project: Line = ""
    entrypoint: Annotated[list[Word], Field(max_length=4096)] | Text = ""
    hyperparameters: dict[str, Any] = {}
    searcher: SearcherSection
    resources: ResourcesSection = ResourcesSection()
    environment: EnvironmentSection = EnvironmentSection()
    checkpoint_storage: StorageSection = StorageSection()
    reproducibility: Reproducibility = Reproducibility()
    max_restarts: Annotated[int, whole(0, 100)] = 5
    turnwell: dict[str, Any] = {}  # fields of a workload file

    # These only reach the determined package.
    data: dict[str, Any] = {}
    debug: Flag = False
    checkpoint_policy: Annotated[Literal["best", "all", "none"], any_case] = "best"
    min_validation_period: Length | None = None
    min_checkpoint_period: Length | None = None
    perform_initial_validation: Flag = False
    scheduling_unit: Positive | None = None
    batches_per_step: Positive = 100
    records_per_epoch: Annotated[int, whole(0, MAX_LENGTH)] = 0
    optimizations: dict[str, Any] = {}

    def in_batches(self, steps: int | None) -> dict[str, int] | None:
        """Before Determined 0.13, lengths were counted in steps."""
        return {"batches": steps * self.batches_per_step} if steps else None
