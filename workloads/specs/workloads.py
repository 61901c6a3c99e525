"""Input about workloads, environments, presets and templates."""

import posixpath
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from quotas.specs.fields import Folder, Image, PriorityName
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import quoted
from turnwell.schema import (
    NAME_HELP,
    NAME_PATTERN,
    TITLE_HELP,
    CommandWords,
    Cpu,
    Duration,
    Flag,
    Memory,
    Name,
    Names,
    Spec,
    Text,
    Title,
    Variables,
    Words,
    any_case,
    described_validator,
    matches_pattern,
    one_or_list,
    single_line,
    whole_number,
    word_list,
)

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


def check_not_reserved(variables: dict[str, Any]) -> dict[str, Any]:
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
OutputPattern = Annotated[str, single_line(1024), AfterValidator(_inside_working_folder)]
WorkloadId = Annotated[
    str, matches_pattern(r"[a-z0-9]{10}", "a workload's id, which is 10 letters and digits"), any_case
]
CodeId = Annotated[str, matches_pattern(r"[a-z0-9]{10}", "the id of code that was sent. To send a folder, use --code")]
_REFERENCE = rf"(?:(?:project\.|department\.)?{NAME_PATTERN}\.)?{NAME_PATTERN}"
ItemReference = Annotated[str, matches_pattern(_REFERENCE, "a name: write NAME for the nearest, or OWNER.NAME")]
CredentialReference = Annotated[
    str,
    matches_pattern(
        rf"(?:personal\.|shared\.)?{_REFERENCE}", "a credential: write NAME, OWNER.NAME, personal.NAME or shared.NAME"
    ),
]
Env = Annotated[Variables, AfterValidator(check_not_reserved)]
Command = Annotated[CommandWords, AfterValidator(_names_a_program)]
Gpus = Annotated[int, whole_number(0, MAX_GPUS)]
Port = Annotated[int, whole_number(1, 65535)]
MountPath = Annotated[Folder, AfterValidator(_mountable)]
Sharees = Annotated[list[Annotated[str, single_line(254)]], word_list, Field(max_length=200)]
KindName = Annotated[Literal["training", "workspace"], any_case]
UseName = Annotated[Literal["standard", "distributed", "workspace"], any_case]


@dataclass(frozen=True)
class TrainingOnly:
    """Marks a field that a workspace is refused for, and that the form hides from one."""

    advice: str


class EnvironmentSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    image: Image | None = Field(default=None, description="A container image.")
    command: Command | None = Field(
        default=None, description="A list, or text that is split as a POSIX shell would. No shell runs."
    )
    env: Env | None = Field(
        default=None,
        description="Environment variables. The project's members can read them, so secrets go in credentials.",
    )
    working_dir: Folder | None = Field(default=None, description="The absolute path that it starts in.")
    port: Port | None = Field(default=None, description="Where its web tool listens.")
    use: Annotated[list[UseName], one_or_list, Field(min_length=1, max_length=3)] | None = Field(
        default=None, description="The kinds of work that it is for. By default, all."
    )


class PresetSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    gpus: Gpus | None = Field(default=None, description="How many GPUs.")
    cpu: Cpu | None = Field(default=None, description="CPUs, such as 4, 0.5 or 500m.")
    memory: Memory | None = Field(default=None, description="Memory, such as 16Gi or 512Mi.")


class ResourcesSpec(Spec):
    """For each worker. A preset's name can stand in place of the whole mapping."""

    null_is_absent = True

    preset: ItemReference | None = Field(default=None, description="A preset's name. The other fields override it.")
    gpus: Gpus | None = Field(default=None, description="How many GPUs.")
    cpu: Cpu | None = Field(default=None, description="CPUs, such as 4, 0.5 or 500m.")
    memory: Memory | None = Field(default=None, description="Memory, such as 16Gi or 512Mi.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"preset": data} if isinstance(data, str) else data


class MountSpec(Spec):
    """Text such as NAME, NAME:/path or NAME:/path:ro can stand in place of the mapping."""

    null_is_absent = True

    source: ItemReference = Field(description="A data source's name.")
    path: MountPath | None = Field(default=None, description="Where it is mounted. By default, the data source's own.")
    read_only: Flag = Field(default=False, description="Whether this workload only reads it.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        text = data.strip()
        source, _, path = text.removesuffix(":ro").partition(":")
        return {"source": source, "path": path or None, "read_only": text.endswith(":ro")}


def _or_text(entry: type[Spec]) -> BeforeValidator:
    return BeforeValidator(lambda value: value, json_schema_input_type=entry | str)


class ProgramSpec(Spec):
    null_is_absent = True

    environment: ItemReference | None = Field(default=None, description="An environment's name, in place of an image.")
    image: Image | None = Field(default=None, description="A container image.")
    command: Command = Field(
        default=[], description="A list, or text that is split as a POSIX shell would. No shell runs."
    )
    script: Script = Field(
        default="", description="Text that a shell runs, in place of a command. It stops at the first error."
    )
    args: Words = Field(
        default=[], description='Appended to the command, and written the same way. A script has them as "$@".'
    )
    env: Env = Field(
        default={},
        description="Environment variables. The project's members can read them, so secrets go in credentials.",
    )
    resources: Annotated[ResourcesSpec, _or_text(ResourcesSpec)] = Field(
        default=ResourcesSpec(), description="For each worker: gpus, cpu and memory, or a preset's name."
    )

    @field_validator("script")
    @classmethod
    def _not_beside_a_command(cls, script: str, info: ValidationInfo) -> str:
        if script and info.data.get("command"):
            raise ValueError("Give a command or a script, not both. To run both, put the command into the script.")
        return script


class PartialWorkload(ProgramSpec):
    """What a template can hold."""

    project: Name | None = Field(default=None, description="The project that it runs in.")
    name: Title = Field(default="", description="One line of text. It need not be unique.")
    kind: KindName = Field(default="training", description="A workspace is for interactive work. By default training.")
    pool: Names | None = Field(
        default=None, description="A pool, or a list in order of preference. By default, the project's pools."
    )
    working_dir: Folder | None = Field(default=None, description="The absolute path that it starts in.")
    workers: Annotated[int, whole_number(1, MAX_WORKERS)] = Field(
        default=1, description="How many copies start together. If one fails, all stop. By default 1."
    )
    framework: (
        Annotated[
            Literal["mpi", "torch"], any_case, described_validator(_pytorch_too, enum=["mpi", "torch", "pytorch"])
        ]
        | None
    ) = Field(default=None, description="How several workers find each other.")
    processes: Annotated[int, whole_number(1, 1024)] | None = Field(
        default=None, description="For each worker of a framework. By default, one for each GPU."
    )
    launcher: ProgramSpec | None = Field(default=None, description="For MPI, what runs mpirun.")
    data: Annotated[list[Annotated[MountSpec, _or_text(MountSpec)]], one_or_list, Field(max_length=MAX_MOUNTS)] = Field(
        default=[], description="Data sources, each as NAME, NAME:/path, NAME:/path:ro or a mapping."
    )
    credentials: Annotated[list[CredentialReference], word_list, Field(max_length=MAX_MOUNTS)] = Field(
        default=[],
        description="The names of those that it is given. personal.NAME or shared.NAME says which of the two.",
    )
    code: CodeId | None = Field(default=None, description="The id of code that was sent.")
    checkpoints: ItemReference | None = Field(
        default=None, description="A volume or a bucket to keep them in. By default, the portal's storage."
    )
    outputs: Annotated[list[OutputPattern], one_or_list, Field(max_length=MAX_OUTPUTS)] | None = Field(
        default=None,
        description="Paths or globs in the working folder to keep. An empty list keeps nothing. "
        "By default, work with code keeps what is new or changed there.",
    )
    resume_from: WorkloadId | None = Field(
        default=None,
        description="The id of an ended workload of the project, whose checkpoints and outputs it starts with.",
    )
    tool: Annotated[Literal["jupyter"], any_case] | None = Field(default=None, description="A workspace's web tool.")
    port: Port | None = Field(default=None, description="Where a workspace's web tool listens.")
    idle_timeout: Duration | None = Field(
        default=None, description="When an idle workspace is stopped. By default, the pool's."
    )
    share: Sharees = Field(default=[], description="Who else may get inside: email addresses, or project.")
    priority: PriorityName | None = Field(
        default=None, description="It counts inside the project only. By default normal."
    )
    preemptible: Flag | None = Field(
        default=None,
        description="Only preemptible work can borrow. By default true for training, and false for a workspace.",
    )
    time_limit: Duration | None = Field(default=None, description="Running time, over all attempts.")
    max_restarts: Annotated[int, whole_number(0, MAX_RESTARTS)] = Field(
        default=0, description="After its own failures. By default 0."
    )
    grace_period: Duration | None = Field(default=None, description="From SIGTERM to SIGKILL. By default, the pool's.")
    no_output_timeout: Annotated[Duration | None, TrainingOnly("A workspace has an idle_timeout.")] = Field(
        default=None, description="After so long without output, it counts as hung and is restarted."
    )


class WorkloadSpec(PartialWorkload):
    project: Name = Field(description="The project that it runs in. It is needed, unless a template names it.")
    template: ItemReference | None = Field(
        default=None, description="A template's name. The other fields are laid over it."
    )


class TemplateSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    workload: PartialWorkload | None = Field(default=None, description="Part or all of a workload file.")


class RetrySpec(Spec):
    null_is_absent = True

    resume: Flag = Field(
        default=False, description="Whether the new workload starts with this one's checkpoints and outputs."
    )


class Sharing(Spec):
    share: Sharees | None = Field(default=None, description="Email addresses, or project.")


class MemberChoice(Spec):
    null_is_absent = True

    worker: (
        Annotated[str, matches_pattern(r"[0-9]{1,9}|launcher", "a worker's number, or launcher"), any_case] | None
    ) = Field(default=None, description="A worker's number, or launcher.")


class PortChoice(MemberChoice):
    port: Port = Field(description="The port inside it.")


class KubeconfigSpec(Spec):
    null_is_absent = True

    cluster: Name | None = Field(default=None, description="By default, the first of its pools'.")
    expires_in: Duration = Field(default=3600, description="From 10m to 12h.")


class WorkloadChange(Spec):
    time_limit: Duration | None = Field(default=None, description="Null is none.")
    priority: PriorityName | None = Field(default=None, description="Asking for more can need approval again.")


TRAINING_ONLY_FIELDS = {
    name: marker
    for name, field in PartialWorkload.model_fields.items()
    for marker in field.metadata
    if isinstance(marker, TrainingOnly)
}
