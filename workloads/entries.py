"""Input about workloads, environments and presets."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from quotas.entries import PriorityName
from tenants.entries import ScopedEntry
from turnwell.schema import (
    Cpu,
    Duration,
    Entry,
    Flag,
    Memory,
    Name,
    Names,
    Title,
    Variables,
    Words,
    any_case,
    line,
    matching,
    one_or_many,
    whole,
)
from workloads.states import State

MAX_GPUS = 100_000
MAX_WORKERS = 4096
MAX_RESTARTS = 100
MAX_BULK = 1000

# Which GPUs a container sees is decided by these, and so by Turnwell.
_GPU_VARIABLES = ("NVIDIA_VISIBLE_DEVICES", "NVIDIA_IMEX_CHANNELS", "AMD_VISIBLE_DEVICES")
_OWN_VARIABLES = ("ATTEMPT", "CHECKPOINT_DIR", "HPARAMS", "WORKER", "WORKERS", "WORKLOAD")


def _not_reserved(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if name.upper().startswith((*_GPU_VARIABLES, "NVIDIA_MIG_")):
            raise ValueError(f"{name} cannot be set. Ask for GPUs with resources.gpus.")
        if name in [f"TURNWELL_{own}" for own in _OWN_VARIABLES]:
            raise ValueError(f"{name} is set by Turnwell. Choose another name.")
    return variables


def _names_a_program(command: list[str]) -> list[str]:
    if command and not command[0].strip():
        raise ValueError("The first word must name a program.")
    return command


Env = Annotated[Variables, AfterValidator(_not_reserved)]
Command = Annotated[Words, AfterValidator(_names_a_program)]
Gpus = Annotated[int, whole(0, MAX_GPUS)]
Image = Annotated[str, matching(r"[A-Za-z0-9][\w.:/@-]{0,511}", "an image, such as nvcr.io/nvidia/nemo:25.02")]
Folder = Annotated[str, matching(r"/[^\x00-\x1f]{0,1023}", "an absolute path, such as /workspace")]
UseName = Annotated[Literal["standard", "distributed", "workspace"], any_case]


class EnvironmentEntry(ScopedEntry):
    name: Name
    title: Title | None = None
    image: Image | None = None
    command: Command | None = None
    env: Env | None = None
    working_dir: Folder | None = None
    port: Annotated[int, whole(1, 65535)] | None = None
    use: Annotated[list[UseName], BeforeValidator(one_or_many), Field(min_length=1, max_length=3)] | None = None


class PresetEntry(ScopedEntry):
    name: Name
    title: Title | None = None
    gpus: Gpus | None = None
    cpu: Cpu | None = None
    memory: Memory | None = None


class ResourcesEntry(Entry):
    """For each worker. A preset's name can stand in place of the whole mapping."""

    null_is_absent = True

    preset: Name | None = None
    gpus: Gpus | None = None
    cpu: Cpu | None = None
    memory: Memory | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"preset": data} if isinstance(data, str) else data


class WorkloadEntry(Entry):
    null_is_absent = True

    project: Name
    name: Title = ""
    kind: Annotated[Literal["training", "workspace"], any_case] = "training"
    pool: Names | None = None
    environment: Name | None = None
    image: Image | None = None
    command: Command = []
    args: Words = []
    env: Env = {}
    working_dir: Folder | None = None
    resources: Annotated[
        ResourcesEntry, BeforeValidator(lambda value: value, json_schema_input_type=ResourcesEntry | str)
    ] = ResourcesEntry()
    workers: Annotated[int, whole(1, MAX_WORKERS)] = 1
    framework: Annotated[Literal["mpi", "torch"], any_case] | None = None
    launcher: dict[str, Any] | None = None
    priority: PriorityName | None = None
    preemptible: Flag | None = None
    time_limit: Duration | None = None
    max_restarts: Annotated[int, whole(0, MAX_RESTARTS)] = 0
    grace_period: Duration | None = None


class WorkloadChange(Entry):
    time_limit: Duration | None = None
    priority: PriorityName | None = None


class WorkloadFilter(Entry):
    state: Annotated[State, any_case] | None = None
    project: Title = ""
    pool: Title = ""
    requester: Annotated[str, line(254)] = ""
    q: Title = ""
