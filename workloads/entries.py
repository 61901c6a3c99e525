"""Input about workloads, environments, presets and templates."""

import posixpath
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from quotas.entries import Folder, Image, PriorityName
from tenants.entries import ScopedEntry
from turnwell.errors import quoted, unknown
from turnwell.schema import (
    NAME_PATTERN,
    CommandWords,
    Cpu,
    Duration,
    Entry,
    Flag,
    Memory,
    Name,
    Names,
    Text,
    Title,
    Variables,
    Words,
    any_case,
    line,
    matching,
    or_one,
    reading,
    spaced,
    whole,
)
from workloads.states import UNFINISHED, State

MAX_GPUS = 100_000
MAX_WORKERS = 4096
MAX_RESTARTS = 100
MAX_BULK = 1000
MAX_MOUNTS = 32
MAX_OUTPUTS = 100

# Which GPUs a container sees is decided by these, and so by Turnwell.
_GPU_VARIABLES = ("NVIDIA_VISIBLE_DEVICES", "NVIDIA_IMEX_CHANNELS", "AMD_VISIBLE_DEVICES")
_SYSTEM_FOLDERS = ("/", "/bin", "/etc", "/job", "/lib", "/lib64", "/sbin", "/usr", "/usr/bin", "/usr/lib", "/var")
_SYSTEM_TREES = ("/dev/", "/proc/", "/run/", "/sys/", "/etc/ssh/", "/etc/mpi/")
_OWN_VARIABLES = (
    "ATTEMPT",
    "CHECKPOINT_DIR",
    "HPARAMS",
    "WORKER",
    "WORKERS",
    "WORKLOAD",
)


def not_reserved(variables: dict[str, Any]) -> dict[str, Any]:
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


def _a_state(name: str) -> str:
    if name not in (choices := [*State.values, UNFINISHED]):
        raise ValueError(unknown("state", name, choices))
    return name


def _pytorch_too(name: object) -> object:
    return "torch" if str(name).strip().lower() == "pytorch" else name


def _mountable(path: str) -> str:
    path = "/" + posixpath.normpath(path).lstrip("/")
    if ":" in path:
        raise ValueError("A mount path cannot hold a colon.")
    if path in _SYSTEM_FOLDERS or f"{path}/".startswith(_SYSTEM_TREES):
        raise ValueError(f"A container needs {path} for itself. Choose a folder such as /data/NAME.")
    return path


def _with_unix_line_ends(script: str) -> str:
    """A shell takes a carriage return for a part of the last word, and browsers send one with every line."""
    return re.sub("\r\n?", "\n", script) if script.strip() else ""


def _inside_working_folder(pattern: str) -> str:
    if not pattern:
        raise ValueError("This must not be empty. Give a path or a glob, such as results/ or *.json.")
    if pattern.startswith(("/", "~/", "$TURNWELL_", "${TURNWELL_")) or ".." in pattern.split("/"):
        raise ValueError(
            f"{quoted(pattern)} is not inside the working folder. Give a relative path without `..`, such as results/."
        )
    return pattern


Script = Annotated[Text, AfterValidator(_with_unix_line_ends)]
OutputPattern = Annotated[str, line(1024), AfterValidator(_inside_working_folder)]
WorkloadId = Annotated[str, matching(r"[a-z0-9]{10}", "a workload's id, which is 10 letters and digits"), any_case]
CodeId = Annotated[str, matching(r"[a-z0-9]{10}", "the id of code that was sent. To send a folder, use --code")]
_REFERENCE = rf"(?:(?:project\.|department\.)?{NAME_PATTERN}\.)?{NAME_PATTERN}"
Reference = Annotated[str, matching(_REFERENCE, "a name: write NAME for the nearest, or OWNER.NAME")]
CredentialReference = Annotated[
    str,
    matching(
        rf"(?:personal\.|shared\.)?{_REFERENCE}", "a credential: write NAME, OWNER.NAME, personal.NAME or shared.NAME"
    ),
]
Env = Annotated[Variables, AfterValidator(not_reserved)]
Command = Annotated[CommandWords, AfterValidator(_names_a_program)]
Gpus = Annotated[int, whole(0, MAX_GPUS)]
Port = Annotated[int, whole(1, 65535)]
MountPath = Annotated[Folder, AfterValidator(_mountable)]
Sharees = Annotated[list[Annotated[str, line(254)]], spaced, Field(max_length=200)]
KindName = Annotated[Literal["training", "workspace"], any_case]
UseName = Annotated[Literal["standard", "distributed", "workspace"], any_case]


class EnvironmentEntry(ScopedEntry):
    name: Name
    title: Title | None = None
    image: Image | None = None
    command: Command | None = None
    env: Env | None = None
    working_dir: Folder | None = None
    port: Port | None = None
    use: Annotated[list[UseName], or_one, Field(min_length=1, max_length=3)] | None = None


class PresetEntry(ScopedEntry):
    name: Name
    title: Title | None = None
    gpus: Gpus | None = None
    cpu: Cpu | None = None
    memory: Memory | None = None


class ResourcesEntry(Entry):
    """For each worker. A preset's name can stand in place of the whole mapping."""

    null_is_absent = True

    preset: Reference | None = None
    gpus: Gpus | None = None
    cpu: Cpu | None = None
    memory: Memory | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"preset": data} if isinstance(data, str) else data


class MountEntry(Entry):
    """Text such as NAME, NAME:/path or NAME:/path:ro can stand in place of the mapping."""

    null_is_absent = True

    source: Reference
    path: MountPath | None = None
    read_only: Flag = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        text = data.strip()
        source, _, path = text.removesuffix(":ro").partition(":")
        return {"source": source, "path": path or None, "read_only": text.endswith(":ro")}


def _or_text(entry: type[Entry]) -> BeforeValidator:
    return BeforeValidator(lambda value: value, json_schema_input_type=entry | str)


class ProgramEntry(Entry):
    null_is_absent = True

    environment: Reference | None = None
    image: Image | None = None
    command: Command = []
    script: Script = ""
    args: Words = []
    env: Env = {}
    resources: Annotated[ResourcesEntry, _or_text(ResourcesEntry)] = ResourcesEntry()

    @field_validator("script")
    @classmethod
    def _not_beside_a_command(cls, script: str, info: ValidationInfo) -> str:
        if script and info.data.get("command"):
            raise ValueError("Give a command or a script, not both. To run both, put the command into the script.")
        return script


class PartialWorkload(ProgramEntry):
    """What a template can hold."""

    project: Name | None = None
    name: Title = ""
    kind: KindName = "training"
    pool: Names | None = None
    working_dir: Folder | None = None
    workers: Annotated[int, whole(1, MAX_WORKERS)] = 1
    framework: (
        Annotated[Literal["mpi", "torch"], any_case, reading(_pytorch_too, enum=["mpi", "torch", "pytorch"])] | None
    ) = None
    processes: Annotated[int, whole(1, 1024)] | None = None
    launcher: ProgramEntry | None = None
    data: Annotated[list[Annotated[MountEntry, _or_text(MountEntry)]], or_one, Field(max_length=MAX_MOUNTS)] = []
    credentials: Annotated[list[CredentialReference], spaced, Field(max_length=MAX_MOUNTS)] = []
    code: CodeId | None = None
    checkpoints: Reference | None = None
    outputs: Annotated[list[OutputPattern], or_one, Field(max_length=MAX_OUTPUTS)] | None = None
    resume_from: WorkloadId | None = None
    tool: Annotated[Literal["jupyter"], any_case] | None = None
    port: Port | None = None
    idle_timeout: Duration | None = None
    share: Sharees = []
    priority: PriorityName | None = None
    preemptible: Flag | None = None
    time_limit: Duration | None = None
    max_restarts: Annotated[int, whole(0, MAX_RESTARTS)] = 0
    grace_period: Duration | None = None
    no_output_timeout: Duration | None = None


class WorkloadEntry(PartialWorkload):
    project: Name
    template: Reference | None = None


class TemplateEntry(ScopedEntry):
    name: Name
    title: Title | None = None
    workload: PartialWorkload | None = None


class RetryEntry(Entry):
    null_is_absent = True

    resume: Flag = False


class Sharing(Entry):
    share: Sharees | None = None


class MemberChoice(Entry):
    null_is_absent = True

    worker: Annotated[str, matching(r"[0-9]{1,9}|launcher", "a worker's number, or launcher"), any_case] | None = None


class PortChoice(MemberChoice):
    port: Port


class KubeconfigEntry(Entry):
    null_is_absent = True

    cluster: Name | None = None
    expires_in: Duration = 3600


class WorkloadChange(Entry):
    time_limit: Duration | None = None
    priority: PriorityName | None = None


class WorkloadFilter(Entry):
    state: (
        Annotated[str, any_case, AfterValidator(_a_state), WithJsonSchema({"enum": [*State.values, UNFINISHED]})] | None
    ) = None
    kind: KindName | None = None
    project: Title = ""
    department: Title = ""
    pool: Title = ""
    requester: Annotated[str, line(254)] = ""
    q: Title = ""
