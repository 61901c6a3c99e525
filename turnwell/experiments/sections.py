"""The sections and fields of an experiment's file. A field that is not declared here is ignored, with a warning."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from turnwell.errors import closest_name, quoted
from turnwell.labels import parse_value
from turnwell.schema import (
    DescribedValidator,
    Flag,
    Gpus,
    JsonSchema,
    Spec,
    Text,
    any_case,
    decimal_number,
    described_validator,
    one_or_list,
    parse_text,
    parse_typed_integer,
    single_line,
    whole_number,
    wrap_in_list,
)

MAX_TRIALS = 20_000
MAX_LENGTH = 10**15
UNITS = "batches", "records", "epochs"

_NO_HOST_MOUNTS = "a workload cannot mount its node's folders. Name a data source in turnwell.data"
_OWN_STORAGE = "checkpoints go to the portal's storage, or to the data source named in turnwell.checkpoints"
_WHY_IGNORED = {
    "bind_mounts": _NO_HOST_MOUNTS,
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
    "resources.devices": _NO_HOST_MOUNTS,
    "searcher.stop_once": "a trial that is stopped is never promoted later",
    **{f"checkpoint_storage.{key}": _OWN_STORAGE for key in ("host_path", "storage_path", "container_path", "prefix")},
    **{
        f"checkpoint_storage.{key}": "keys belong in a credential. It is not saved with the experiment"
        for key in ("access_key", "secret_key", "connection_string", "credential")
    },
}


def _float_to_text(value: object) -> object:
    """This file is read with typed numbers, so text such as `1.5` arrives as a float."""
    return str(value) if isinstance(value, float) else value


def _parse_length(value: object) -> object:
    if not isinstance(value, dict):
        return {"": parse_typed_integer(value, 0, MAX_LENGTH)}
    units = {key.strip().lower(): parse_typed_integer(count, 0, MAX_LENGTH) for key, count in value.items()}
    if len(units) != 1 or not units.keys() <= set(UNITS):
        raise ValueError("A length has one of batches, records and epochs, such as {batches: 100}.")
    return units


def _parse_by_device(value: object) -> object:
    """Accepts one value for all devices, or a mapping by kind of device, in which `gpu` means `cuda`."""
    if not isinstance(value, dict):
        return {"cpu": value, "cuda": value}
    by_device = {}
    for name, setting in value.items():
        device = name.strip().lower()
        if setting:
            by_device["cuda" if device == "gpu" else device] = setting
    return by_device


def for_device(by_device: Mapping[Any, Any], slots: float) -> Any:
    """The setting that applies to a trial with this many GPUs."""
    return (by_device.get("cuda") or by_device.get("rocm")) if slots else by_device.get("cpu")


def _parse_variables(value: object) -> object:
    devices = {"cpu", "gpu", "cuda", "rocm"}
    if isinstance(value, dict) and not {key.lower() for key in value} <= devices:
        value = [f"{name}={parse_text(_float_to_text(text))}" for name, text in value.items()]
    return _parse_by_device(value)


def _parse_assignment(value: object) -> str:
    text = parse_text(value)
    if "=" not in text:
        raise ValueError(f"{quoted(text)} is not like NAME=value.")
    return text


def _length_schema(_: JsonSchema) -> JsonSchema:
    count = {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$"}
    one_unit = {"properties": dict.fromkeys(UNITS, count), "additionalProperties": False, "minProperties": 1}
    return count | one_unit | {"type": ["object", "integer", "string"], "maxProperties": 1}


def _by_device_schema(by_device: JsonSchema) -> JsonSchema:
    one = by_device["additionalProperties"]
    devices = {device: {"anyOf": [one, {"type": "null"}]} for device in ("cpu", "cuda", "gpu", "rocm")}
    return {"anyOf": [one, {"type": "object", "properties": devices, "additionalProperties": False}]}


def _variables_schema(by_device: JsonSchema) -> JsonSchema:
    by_name = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
    return {"anyOf": [*_by_device_schema(by_device)["anyOf"], by_name]}


_number_as_text = described_validator(_float_to_text, type=["string", "number", "boolean"])

FreeText = Annotated[Text, _number_as_text]
Line = Annotated[str, single_line(250), _number_as_text]
# One unit with its count. The unit is "" where the file gives a bare number.
Length = Annotated[dict[str, int], DescribedValidator(_parse_length, shape=_length_schema)]
Positive = Annotated[int, whole_number(1, MAX_LENGTH)]
Rungs = Annotated[int, whole_number(1, 20)]
Fraction = Annotated[float, decimal_number(0, 1)]
Device = Literal["cpu", "cuda", "rocm"]


class Section(Spec):
    model_config = ConfigDict(extra="allow")
    null_is_absent = True

    def warnings(self, prefix: str = "") -> Iterator[str]:
        """A warning for every unknown field in this section and the sections inside it."""
        fields = type(self).model_fields
        for key in self.model_extra or {}:
            reason = _WHY_IGNORED.get(prefix + key.strip().lower())
            warning = f"{prefix}{key[:100]} is ignored: {reason or 'Turnwell does not act on it'}."
            meant = None if reason else closest_name(key, fields)
            yield f"{warning} Did you mean '{meant}'?" if meant else warning
        for name in fields:
            section = getattr(self, name)
            if isinstance(section, Section):
                yield from section.warnings(f"{prefix}{name}.")


class Replacing(Section):
    truncate_fraction: Annotated[float, decimal_number(0, 0.5)] = Field(
        description="The worst part of the population, which is replaced after each round."
    )


class Exploring(Section):
    resample_probability: Fraction = Field(description="The chance that a hyperparameter is drawn anew.")
    perturb_factor: Fraction = Field(
        description="The fraction by which a hyperparameter that is not drawn anew is raised or lowered."
    )


class SearcherSection(Section):
    name: Annotated[Line, any_case] = Field(description="The search method.")
    metric: Annotated[Line, Field(min_length=1)] = Field(
        description="The metric that trials report, and are compared by."
    )
    smaller_is_better: Flag = Field(
        default=True, description="Whether a smaller value of the metric is the better one."
    )
    max_trials: Annotated[int, whole_number(1, MAX_TRIALS)] | None = Field(
        default=None, description="How many trials there are."
    )
    max_concurrent_trials: Annotated[int, whole_number(0)] | None = Field(
        default=None, description="How many trials run at a time. By default 16, or 4 for bayesian."
    )
    time_metric: Line = Field(
        default="", description="The metric that says how far a trial has come. By default, its step."
    )
    max_time: Positive | None = Field(default=None, description="The progress at which a trial is complete.")
    max_length: Length | None = Field(
        default=None, description="An older spelling of max_time, such as {batches: 100}."
    )
    max_steps: Positive | None = Field(default=None, description="An older spelling of max_time, in steps.")
    target_trial_steps: Positive | None = Field(default=None, description="An older spelling of max_time, in steps.")
    mode: Annotated[Literal["aggressive", "standard", "conservative"], any_case] | None = Field(
        default=None, description="How early adaptive_asha stops trials. By default standard."
    )
    divisor: Annotated[float, decimal_number(1.01, 1000)] = Field(
        default=4, description="At each rung, one trial in so many goes on."
    )
    max_rungs: Rungs = Field(default=5, description="The most rungs of a bracket.")
    num_rungs: Rungs | None = Field(default=None, description="For asha, the rungs of its one bracket.")
    bracket_rungs: Annotated[list[Rungs], Field(max_length=20)] = Field(
        default=[], description="For adaptive_asha, the rungs of each bracket."
    )
    population_size: Annotated[int, whole_number(1, 1000)] | None = Field(
        default=None, description="For pbt, how many trials train side by side."
    )
    num_rounds: Annotated[int, whole_number(1, 10_000)] | None = Field(
        default=None, description="For pbt, how many rounds there are."
    )
    length_per_round: Length | None = Field(default=None, description="For pbt, the progress in each round.")
    steps_per_round: Positive | None = Field(
        default=None, description="An older spelling of length_per_round, in steps."
    )
    replace_function: Replacing | None = Field(default=None, description="For pbt, which trials are replaced.")
    explore_function: Exploring | None = Field(default=None, description="For pbt, how their replacements differ.")
    source_trial_id: Line = Field(default="", description="Every trial starts from the checkpoints of this workload.")
    source_checkpoint_uuid: Line = Field(default="", description="Every trial starts from this checkpoint.")


class ResourcesSection(Section):
    slots_per_trial: Gpus = Field(
        default=1,
        description="The GPUs of each trial, or a part of one such as 0.25. More than a node has makes it a gang.",
    )
    max_slots: Annotated[int, whole_number(0)] | None = Field(
        default=None, description="The most GPUs of all trials together."
    )
    resource_pool: Line = Field(default="", description="A pool. By default, the project's pools.")
    is_single_node: Flag = Field(default=False, description="Whether a trial must fit on one node.")


class EnvironmentSection(Section):
    image: Annotated[dict[Device, FreeText], DescribedValidator(_parse_by_device, shape=_by_device_schema)] = Field(
        default={}, description="One image, or one each for cpu, cuda and rocm."
    )
    environment_variables: Annotated[
        dict[Device, Annotated[list[Annotated[str, described_validator(_parse_assignment, pattern="=")]], one_or_list]],
        DescribedValidator(_parse_variables, shape=_variables_schema),
    ] = Field(default={}, description="A list of NAME=value, or one each for cpu, cuda and rocm.")


class StorageSection(Section):
    type: Annotated[Line, any_case] = Field(
        default="", description="With s3, checkpoints go to the bucket. Otherwise they go to the portal's storage."
    )
    bucket: Line = Field(default="", description="A bucket that is a data source of the project.")
    save_experiment_best: Annotated[int, whole_number(0)] = Field(
        default=0, description="How many of the whole experiment's best checkpoints are kept."
    )
    save_trial_best: Annotated[int, whole_number(0)] = Field(
        default=1, description="How many of each trial's best checkpoints are kept."
    )
    save_trial_latest: Annotated[int, whole_number(0)] = Field(
        default=1, description="How many of each trial's latest checkpoints are kept."
    )


class Reproducibility(Section):
    experiment_seed: Annotated[int, whole_number(0, 2**31 - 1)] | None = Field(
        default=None, description="The seed of every random draw. By default it is random."
    )


def _parse_tags(tags: object) -> object:
    if isinstance(tags, dict):
        return [f"{key}={parse_value(value)}" for key, value in tags.items()]
    return wrap_in_list(tags)


class ExperimentFile(Section):
    name: Line = Field(default="", description="One line of text. It need not be unique.")
    description: FreeText = Field(default="", description="Free text about the experiment.")
    labels: Annotated[
        list[Line], described_validator(_parse_tags, type=["array", "string", "object"]), Field(max_length=50)
    ] = Field(
        default=[],
        description="Tags for the experiment, or a mapping. Its trials get KEY=VALUE as a label, and any other tag as "
        "a label whose value is true.",
    )
    project: Line = Field(default="", description="The project that it runs in, where the command names none.")
    entrypoint: Annotated[list[FreeText], Field(max_length=4096)] | Text = Field(
        default="",
        description="Text that sh -c runs, a list of words, or module:Class. {{name}} is a hyperparameter's value.",
    )
    hyperparameters: dict[str, Any] = Field(default={}, description="Constants, ranges and groups, by name.")
    searcher: SearcherSection = Field(description="How trials are chosen, and by which metric.")
    resources: ResourcesSection = Field(default=ResourcesSection(), description="What each trial runs on.")
    environment: EnvironmentSection = Field(
        default=EnvironmentSection(), description="The image and the variables of each trial."
    )
    checkpoint_storage: StorageSection = Field(
        default=StorageSection(), description="Which checkpoints are kept, and where."
    )
    reproducibility: Reproducibility = Field(default=Reproducibility(), description="The seed.")
    max_restarts: Annotated[int, whole_number(0, 100)] = Field(
        default=5, description="How often each trial is restarted after a failure."
    )
    turnwell: dict[str, Any] = Field(default={}, description="Fields of a workload file, for every trial.")

    # The fields below only reach the determined package.
    data: dict[str, Any] = Field(default={}, description="Anything, for code that asks the determined package.")
    debug: Flag = Field(default=False, description="The debug flag of the determined package.")
    checkpoint_policy: Annotated[Literal["best", "all", "none"], any_case] = Field(
        default="best", description="For a Trial class: after which validations it saves."
    )
    min_validation_period: Length | None = Field(
        default=None, description="For a Trial class: the most training between validations."
    )
    min_checkpoint_period: Length | None = Field(
        default=None, description="For a Trial class: the most training between checkpoints."
    )
    perform_initial_validation: Flag = Field(
        default=False, description="For a Trial class: whether it validates before it trains."
    )
    scheduling_unit: Positive | None = Field(
        default=None, description="For a Trial class: the batches between its reports."
    )
    batches_per_step: Positive = Field(default=100, description="What a step is, in the fields that count steps.")
    records_per_epoch: Annotated[int, whole_number(0, MAX_LENGTH)] = Field(
        default=0, description="What an epoch is, in lengths."
    )
    optimizations: dict[str, Any] = Field(
        default={}, description="For a Trial class: aggregation_frequency, and how gradients and metrics are averaged."
    )

    def in_batches(self, steps: int | None) -> dict[str, int] | None:
        """Before Determined 0.13, lengths were counted in steps."""
        return {"batches": steps * self.batches_per_step} if steps else None
