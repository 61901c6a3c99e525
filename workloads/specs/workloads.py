"""The workload file, the catalog's environments, presets and templates, and the bodies of actions on a workload.

`PartialWorkload` is the one place where a workload's field is declared and described: see `models.spec_columns`.
"""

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

from quotas.specs.fields import Folder, Image, LabelKey, PriorityName
from quotas.specs.pod_settings import GPU_VARIABLES
from tenants.specs.accounts import ScopedSpec
from turnwell.arrays import MAX_TASKS
from turnwell.errors import quoted
from turnwell.labels import LabelChanges, Labels
from turnwell.schema import (
    NAME_HELP,
    NAME_PATTERN,
    TITLE_HELP,
    CommandWords,
    Cpu,
    Duration,
    Flag,
    Gpus,
    Memory,
    Name,
    Names,
    Size,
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
from turnwell.steps import MAX_AFTER
from workloads.specs.arrays import ARRAY_VARIABLES, Indexes, ValueLists
from workloads.specs.requirements import Requirements
from workloads.specs.steps import MAX_INPUTS, InputText, PrerequisiteSpec, distinct_folders, entry_list

MAX_WORKERS = 4096
MAX_RESTARTS = 100
MAX_BULK = 1000
MAX_MOUNTS = 32
MAX_OUTPUTS = 100

_SYSTEM_FOLDERS = ("/", "/bin", "/etc", "/job", "/lib", "/lib64", "/sbin", "/usr", "/usr/bin", "/usr/lib", "/var")
_SYSTEM_TREES = ("/dev/", "/proc/", "/run/", "/sys/", "/etc/ssh/", "/etc/mpi/")
_TURNWELL_VARIABLES = {
    f"TURNWELL_{name}"
    for name in ("ATTEMPT", "CHECKPOINT_DIR", "HPARAMS", "INPUTS_DIR", "WORKER", "WORKERS", "WORKLOAD")
}


def check_not_reserved(variables: dict[str, Any]) -> dict[str, Any]:
    for name in variables:
        if name.upper().startswith(GPU_VARIABLES):
            raise ValueError(f"{name} cannot be set. Ask for GPUs with resources.gpus.")
        if name in _TURNWELL_VARIABLES or name in ARRAY_VARIABLES:
            raise ValueError(f"{name} is set by Turnwell. Choose another name.")
    return variables


def _check_command(command: list[str]) -> list[str]:
    if command and not command[0].strip():
        raise ValueError("The first word must name a program.")
    return command


def _accept_pytorch(name: object) -> object:
    return "torch" if str(name).strip().lower() == "pytorch" else name


def _check_mount_path(path: str) -> str:
    path = "/" + posixpath.normpath(path).lstrip("/")
    if ":" in path:
        raise ValueError("A mount path cannot hold a colon.")
    if path in _SYSTEM_FOLDERS or f"{path}/".startswith(_SYSTEM_TREES):
        raise ValueError(f"A container needs {path} for itself. Choose a folder such as /data/NAME.")
    return path


def _with_unix_line_ends(script: str) -> str:
    """A shell takes a carriage return for a part of the last word, and browsers send one with every line."""
    return re.sub("\r\n?", "\n", script) if script.strip() else ""


def _check_output_pattern(pattern: str) -> str:
    if not pattern:
        raise ValueError("This must not be empty. Give a path or a glob, such as results/ or *.json.")
    if pattern.startswith(("/", "~/", "$TURNWELL_", "${TURNWELL_")) or ".." in pattern.split("/"):
        raise ValueError(
            f"{quoted(pattern)} is not inside the working folder. Give a relative path without `..`, such as results/."
        )
    return pattern


Script = Annotated[Text, AfterValidator(_with_unix_line_ends)]
OutputPattern = Annotated[str, single_line(1024), AfterValidator(_check_output_pattern)]
WorkloadId = Annotated[
    str,
    matches_pattern(r"[a-z0-9]{10}(?:_[0-9]{1,7})?", "a workload's id, which is 10 letters and digits"),
    any_case,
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
Command = Annotated[CommandWords, AfterValidator(_check_command)]
Port = Annotated[int, whole_number(1, 65535)]
MountPath = Annotated[Folder, AfterValidator(_check_mount_path)]
Sharees = Annotated[list[Annotated[str, single_line(254)]], word_list, Field(max_length=200)]
KindName = Annotated[Literal["training", "workspace"], any_case]
UseName = Annotated[Literal["standard", "distributed", "workspace"], any_case]


@dataclass(frozen=True)
class TrainingOnly:
    """Marks a field that a workspace is refused for, and that the form hides from one."""

    advice: str


_NO_ARRAY = TrainingOnly("A workspace cannot be an array.")


class CatalogItemSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    personal: Flag | None = Field(
        default=None,
        description="Whether only the caller sees it and can use it. Default: false. A site file holds no personal "
        "ones.",
    )


class EnvironmentSpec(CatalogItemSpec):
    """An image with defaults, which workloads name in `environment`."""

    image: Image | None = Field(default=None, description="The container image. It is required on Kubernetes.")
    command: Command | None = Field(
        default=None, description="The command of workloads that give none. It is written like a workload's."
    )
    keep_entrypoint: Flag | None = Field(
        default=None,
        description="Whether the image's entrypoint runs first, and gets the command as its arguments. Default: only "
        "for NGC's and Jupyter's images, whose entrypoints set up CUDA and conda.",
    )
    env: Env | None = Field(
        default=None,
        description="Variables, under a workload's own. The project's members can read them, so secrets go in "
        "credentials.",
    )
    working_dir: Folder | None = Field(
        default=None, description="The absolute path in which workloads start, unless they name another or bring code."
    )
    port: Port | None = Field(default=None, description="The port on which a workspace's web tool listens.")
    use: Annotated[list[UseName], one_or_list, Field(min_length=1, max_length=3)] | None = Field(
        default=None,
        description="The kinds of work that it is for: one or more of standard, distributed (several workers) and "
        "workspace. Default: all three.",
    )


class PresetSpec(CatalogItemSpec):
    """A size of worker, which workloads name in `resources`."""

    gpus: Gpus | None = Field(
        default=None,
        description="GPUs for each worker, or a part of one such as 0.25. Default: what `gpu_memory` needs, or 0.",
    )
    gpu_memory: Memory | None = Field(
        default=None, description="The least memory of each GPU, or of the part, such as 40GB. Default: any."
    )
    cpu: Cpu | None = Field(
        default=None, description="CPUs for each worker, such as 4, 0.5 or 500m. Default: in proportion to the GPUs."
    )
    memory: Memory | None = Field(
        default=None, description="Memory for each worker, such as 16Gi or 512Mi. Default: in proportion to the GPUs."
    )
    disk: Size | None = Field(
        default=None, description="Local disk for each worker, such as 100Gi. Default: none is set aside."
    )


class ResourcesSpec(Spec):
    """The resources of each worker. A preset's name can stand in place of the whole mapping."""

    null_is_absent = True

    preset: ItemReference | None = Field(default=None, description="A preset's name. The other fields override it.")
    gpus: Gpus | None = Field(
        default=None,
        description="GPUs for each worker. In a pool that shares GPUs, a single worker can have a part of one, in "
        "hundredths: 0.25, 1/4 or 25%. Default: the preset's, what `gpu_memory` needs, or 0.",
    )
    gpu_memory: Memory | None = Field(
        default=None,
        description="The least memory of each GPU, or of the part, such as 40GB. Without `gpus` it gets as little of "
        "one GPU as has that much, which is all of it in a pool that shares none. Default: the preset's, or any.",
    )
    cpu: Cpu | None = Field(
        default=None,
        description="CPUs for each worker, such as 4, 0.5 or 500m. Default: the preset's, or in proportion to the "
        "GPUs.",
    )
    memory: Memory | None = Field(
        default=None,
        description="Memory for each worker, such as 16Gi or 512Mi. Default: the preset's, or in proportion to the "
        "GPUs.",
    )
    disk: Size | None = Field(
        default=None,
        description="Local disk for each worker, such as 100Gi, for its code, checkpoints and all else that it writes "
        "outside volumes. It fails if it uses more. Default: the preset's, or none is set aside.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"preset": data} if isinstance(data, str) else data


class MountSpec(Spec):
    """Text such as NAME, NAME:/path or NAME:/path:ro can stand in place of the mapping."""

    null_is_absent = True

    source: ItemReference = Field(
        description="The data source's name. NAME finds the nearest, and OWNER.NAME a certain one."
    )
    path: MountPath | None = Field(default=None, description="Where the data source is mounted. Default: its own path.")
    read_only: Flag = Field(default=False, description="Whether this workload may only read the data source.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        text = data.strip()
        source, _, path = text.removesuffix(":ro").partition(":")
        return {"source": source, "path": path or None, "read_only": text.endswith(":ro")}


def _or_text(spec_class: type[Spec]) -> BeforeValidator:
    """Only tells the JSON schema that text is accepted too. The spec's own validator parses the text."""
    return BeforeValidator(lambda value: value, json_schema_input_type=spec_class | str)


class ProgramSpec(Spec):
    null_is_absent = True

    environment: ItemReference | None = Field(
        default=None,
        description="The name of an environment, which supplies an image and defaults. Give this or `image`, not both.",
    )
    image: Image | None = Field(
        default=None, description="A container image. On Kubernetes it is required, unless the environment has one."
    )
    command: Command = Field(
        default=[],
        description="One program with its arguments: a list, or text that is split as a POSIX shell would. No shell "
        "runs it. $TURNWELL_NAME and ${TURNWELL_NAME} are expanded, and any other $ stays. Default: the "
        "environment's, or the image's own.",
    )
    script: Script = Field(
        default="",
        description="Text that a shell runs, in place of `command`: bash where the image has it, or else sh. It stops"
        " at the first command that fails.",
    )
    keep_entrypoint: Flag | None = Field(
        default=None,
        description="Whether the image's entrypoint runs first, and gets the command or the script as its arguments. "
        "Default: the environment's, or false.",
    )
    args: Words = Field(
        default=[],
        description='Arguments that are appended to `command`, and written the same way. A script has them as "$@".',
    )
    env: Env = Field(
        default={},
        description="Environment variables, laid over the environment's. The project's members can read them, so "
        "secrets go in `credentials`.",
    )
    resources: Annotated[ResourcesSpec, _or_text(ResourcesSpec)] = Field(
        default=ResourcesSpec(),
        description="For each worker: gpus, gpu_memory, cpu, memory and disk, or a preset's name. With `preset` inside "
        "the mapping, the other fields override it. Default: 0 GPUs, and CPU and memory in proportion to the GPUs.",
    )

    @field_validator("script")
    @classmethod
    def _refuse_beside_command(cls, script: str, info: ValidationInfo) -> str:
        if script and info.data.get("command"):
            raise ValueError("Give a command or a script, not both. To run both, put the command into the script.")
        return script


class PartialWorkload(ProgramSpec):
    """The fields of a workload file. A template holds any of them."""

    project: Name | None = Field(default=None, description="The project in which the workload runs.")
    name: Title = Field(
        default="", description="One line of text, which need not be unique. Default: taken from the command."
    )
    kind: KindName = Field(default="training", description="training, or workspace for interactive work.")
    pool: Names | None = Field(
        default=None,
        description="A pool's name, or a list in order of preference. Default: the project's pools, oldest first; for"
        " work without GPUs, the pools without GPUs come first, and with `resources.gpu_memory` the cheapest.",
    )
    working_dir: Folder | None = Field(
        default=None,
        description="The absolute path in which the program starts. Default: /code with code, a workspace's home "
        "folder, or else the environment's or the image's own.",
    )
    workers: Annotated[int, whole_number(1, MAX_WORKERS)] = Field(
        default=1, description="How many copies of the program start together. If one fails, all stop."
    )
    within: LabelKey | None = Field(
        default=None,
        description="A level of the pool's topology, named by its label's key. All workers must lie inside one of its "
        "domains, such as one rack. Default: they span as few as they can.",
    )
    framework: (
        Annotated[
            Literal["mpi", "ray", "slurm", "torch"],
            any_case,
            described_validator(_accept_pytorch, enum=["mpi", "ray", "slurm", "torch", "pytorch"]),
        ]
        | None
    ) = Field(
        default=None,
        description="How several workers find each other. With slurm, the script runs once, as sbatch would run it, "
        "and its `srun` starts tasks on all workers. Default: torch if their command calls `deepspeed` or "
        "`accelerate launch`, or else none.",
    )
    processes: Annotated[int, whole_number(1, 1024)] | None = Field(
        default=None, description="How many processes a framework starts on each worker. Default: one for each GPU."
    )
    array: Annotated[Indexes | None, _NO_ARRAY] = Field(
        default=None,
        description="Runs a task for each of up to 10,000 indexes, in Slurm's form: 0-99, 1,3,7 or 0-99:2. With %10 at "
        "the end, at most 10 run at once. A task has its index in $TURNWELL_ARRAY_INDEX.",
    )
    each: Annotated[ValueLists | None, _NO_ARRAY] = Field(
        default=None,
        description="In place of `array`: a mapping of lists. It runs a task for each combination of their values, "
        "which take the place of {{name}} in name, command, args, script and env.",
    )
    max_running: Annotated[Annotated[int, whole_number(1, MAX_TASKS)] | None, _NO_ARRAY] = Field(
        default=None, description="How many of an array's tasks may run at once. Default: the % in `array`, or all."
    )
    only_indexes: Annotated[Indexes | None, _NO_ARRAY] = Field(
        default=None, description="Runs only these of an array's tasks, as a retry does. Default: all."
    )
    launcher: ProgramSpec | None = Field(
        default=None, description="With `framework: mpi`, the program that runs mpirun. It has no GPUs."
    )
    data: Annotated[list[Annotated[MountSpec, _or_text(MountSpec)]], one_or_list, Field(max_length=MAX_MOUNTS)] = Field(
        default=[],
        description="Up to 32 data sources, each as NAME, NAME:/path, NAME:/path:ro or a mapping. A name finds the "
        "nearest data source.",
    )
    credentials: Annotated[list[CredentialReference], word_list, Field(max_length=MAX_MOUNTS)] = Field(
        default=[],
        description="The names of up to 32 credentials, which the workload gets as variables. personal.NAME or "
        "shared.NAME chooses between two of one name.",
    )
    code: CodeId | None = Field(default=None, description="The id of uploaded code, which is unpacked in /code.")
    pip: Requirements = Field(
        default=None,
        description="Python packages to install on top of the image's, before the command starts: the path of a "
        "requirements file in its code, or a list of up to 500 such lines. Later attempts get the versions that the "
        "first resolved.",
    )
    checkpoints: ItemReference | None = Field(
        default=None,
        description="The name of a volume or a bucket in which to keep the checkpoints. Default: the portal's storage.",
    )
    outputs: Annotated[list[OutputPattern], one_or_list, Field(max_length=MAX_OUTPUTS)] | None = Field(
        default=None,
        description="Up to 100 paths or globs in the working folder to keep, without `..`. An empty list keeps "
        "nothing. Default: with code, whatever is new or changed there.",
    )
    resume_from: WorkloadId | None = Field(
        default=None,
        description="The id of an ended workload of the project, whose checkpoints and outputs this one starts with.",
    )
    after: Annotated[
        list[Annotated[PrerequisiteSpec, _or_text(PrerequisiteSpec)]], entry_list, Field(max_length=MAX_AFTER)
    ] = Field(
        default=[],
        description="The ids of up to 1,000 workloads, arrays or experiments that must succeed first. ID:failed, "
        "ID:ended or a mapping waits for another end. If that can no longer happen, this workload is cancelled.",
    )
    inputs: Annotated[list[InputText], one_or_list, Field(max_length=MAX_INPUTS), distinct_folders] = Field(
        default=[],
        description="Up to 100 of outputs:ID, checkpoints:ID and model:NAME@VERSION. Each is placed in the folder ID "
        "or NAME under $TURNWELL_INPUTS_DIR, unless FOLDER= comes before it. The workload waits for ID to succeed.",
    )
    tool: Annotated[Literal["jupyter"], any_case] | None = Field(
        default=None, description="The web tool that a workspace runs."
    )
    port: Port | None = Field(
        default=None,
        description="The port on which a workspace's web tool listens. Default: the environment's, or JupyterLab's.",
    )
    idle_timeout: Duration | None = Field(
        default=None,
        description="How long a workspace's web tool may be idle before the workspace is stopped, up to the pool's "
        "timeout. Default: the pool's.",
    )
    share: Sharees = Field(
        default=[], description="Who else may get inside the workload: email addresses, or `project`. Default: nobody."
    )
    labels: Labels = Field(
        default={},
        description="Up to 50 labels, for search and chargeback, laid over the project's defaults. A key has up to 63 "
        "characters, with no comma or =, and is kept in lower case. A value is one line of up to 200.",
    )
    priority: PriorityName | None = Field(
        default=None,
        description="low, normal or high. Priority counts inside the project only, and at the same priority its people "
        "take turns. Default: normal.",
    )
    preemptible: Flag | None = Field(
        default=None,
        description="Whether the workload may be stopped for others. Only preemptible work can borrow. Even within "
        "the guarantee it can be moved to other nodes, where it starts again. Without GPUs it can be moved or stopped "
        "for guaranteed work. Default: true for training, and false for a workspace.",
    )
    time_limit: Duration | None = Field(
        default=None, description="The longest running time, over all attempts. Default: the policy's, or none."
    )
    max_restarts: Annotated[int, whole_number(0, MAX_RESTARTS)] = Field(
        default=0, description="How often the workload is restarted after its own failures, up to 100."
    )
    grace_period: Duration | None = Field(
        default=None,
        description="The time from SIGTERM to SIGKILL, up to the pool's max_grace_period. Default: the pool's.",
    )
    no_output_timeout: Annotated[Duration | None, TrainingOnly("A workspace has an idle_timeout.")] = Field(
        default=None,
        description="After this long without output, a training workload counts as hung and is restarted. Default: "
        "never.",
    )


class WorkloadSpec(PartialWorkload):
    """A workload file. The same fields are the API's JSON and the form's inputs."""

    project: Name = Field(
        description="The project in which the workload runs. It is required, unless the template names it."
    )
    template: ItemReference | None = Field(
        default=None, description="The name of a template to start from. The other fields are laid over it."
    )


class TemplateSpec(CatalogItemSpec):
    """A stored workload file, which workloads name in `template`."""

    workload: PartialWorkload | None = Field(default=None, description="Part or all of a workload file.")


class RetrySpec(Spec):
    null_is_absent = True

    resume: Flag = Field(
        default=False, description="Whether the new workload starts with this one's checkpoints and outputs."
    )


class Sharing(Spec):
    share: Sharees | None = Field(
        default=None, description="Who else may get inside the workload: email addresses, or `project`."
    )


class MemberChoice(Spec):
    null_is_absent = True

    worker: (
        Annotated[str, matches_pattern(r"[0-9]{1,9}|launcher", "a worker's number, or launcher"), any_case] | None
    ) = Field(default=None, description="A worker's number, or launcher.")


class PortChoice(MemberChoice):
    port: Port = Field(description="The port inside the workload.")


class KubeconfigSpec(Spec):
    null_is_absent = True

    cluster: Name | None = Field(
        default=None, description="The cluster's name. Default: the first in which the project has a quota."
    )
    expires_in: Duration = Field(default=3600, description="How long the kubeconfig is valid, from 10m to 12h.")


class WorkloadChange(Spec):
    time_limit: Duration | None = Field(
        default=None, description="The new time limit. Null removes it. Asking for more can need approval again."
    )
    priority: PriorityName | None = Field(
        default=None, description="The new priority. Asking for more can need approval again."
    )
    labels: LabelChanges = Field(
        default={},
        description="Labels to set, also after its end. Null or empty text removes one. Attempts that began before "
        "this month keep the labels that they had.",
    )


TRAINING_ONLY_FIELDS = {
    name: marker
    for name, field in PartialWorkload.model_fields.items()
    for marker in field.metadata
    if isinstance(marker, TrainingOnly)
}
