"""Everything that a backend is told about an attempt or a volume."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from quotas.scheduler.resources import Resources
from quotas.specs.fabric import FabricSpec
from quotas.specs.service_accounts import KubernetesServiceAccountSpec
from tenants.specs.accounts import RunAsSpec
from turnwell.quantities import WHOLE_GPU

MPI = "mpi"
RAY = "ray"
SLURM = "slurm"
TORCH = "torch"

READ_WRITE_ONCE = "ReadWriteOnce"
READ_WRITE_MANY = "ReadWriteMany"
READ_ONLY_MANY = "ReadOnlyMany"

CODE_FOLDER = "/code"
HOME_FOLDER = "/home/workspace"
DEFAULT_HELPER_IMAGE = "docker.io/library/python:3.12-slim"
_SHARED_GPU_PREFIX = "gpu-"


class NfsExport(NamedTuple):
    server: str
    path: str


class GangDomain(NamedTuple):
    level: str  # a node label's key
    name: str = ""  # its value, or empty if any will do
    is_required: bool = True


@dataclass(frozen=True)
class VolumePlan:
    key: str  # unique within the installation, and fit for a DNS label
    namespace: str  # where the volume's own claim lives
    adopted_claim: str = ""  # the name of an existing claim, which Turnwell never makes, grows or deletes
    was_bound: bool = False  # a claim that was bound and has gone is not made again, since it would be empty
    nfs: NfsExport | None = None
    size: int | None = None
    access: str = READ_WRITE_MANY
    storage_class: str = ""
    region: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    read_only: bool = False
    owns_namespace: bool = True
    pod_security: str = "baseline"
    must_bind: bool = False  # other namespaces will use the volume, so no workload's pod can be its first consumer
    node: str = ""  # where the volume is attached
    hostnames: Mapping[str, str] = field(default_factory=dict)  # the hostname label of that node, by its name
    selectors: tuple[Mapping[str, str], ...] = ()  # the node selectors of the pools that may use the volume
    tolerations: tuple[Mapping[str, Any], ...] = ()
    helper_image: str = ""
    run_as: RunAsSpec = field(default_factory=RunAsSpec)  # the Unix user who opens the volume's files
    platform_sets_ids: bool | None = False  # as in `AttemptPlan`


@dataclass(frozen=True)
class Repository:
    url: str
    revision: str = ""
    commit: str = ""  # set once an earlier attempt has resolved the revision
    image: str = ""  # an image that has git
    login: Mapping[str, str] = field(default_factory=dict, repr=False)  # username and password


@dataclass(frozen=True)
class MountPlan:
    name: str
    path: str
    source: VolumePlan | Repository
    read_only: bool = False


def shared_gpu_key(first_sharer: str) -> str:
    """The key of a shared GPU, from the key of the attempt for which it is made. No attempt has such a key."""
    return f"{_SHARED_GPU_PREFIX}{first_sharer}"


def is_shared_gpu_key(key: str) -> bool:
    return key.startswith(_SHARED_GPU_PREFIX)


def data_variable(name: str) -> str:
    """The name of the variable that tells a workload where a data source is."""
    return f"TURNWELL_DATA_{name.upper().replace('-', '_')}"


@dataclass(frozen=True)
class CodePlan:
    """A workload's code folder, as a gzipped tar that the portal has checked."""

    size: int
    open: Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Program:
    """What a worker or a launcher runs."""

    resources: Resources
    image: str
    command: tuple[str, ...]
    args: tuple[str, ...]
    env: Mapping[str, str]
    script: str = ""  # runs in place of the command
    wrapper: tuple[str, ...] = ()  # a command of Turnwell's own, which prepares something and then runs the rest
    keep_entrypoint: bool = False  # the image's entrypoint gets the command as its arguments


@dataclass(frozen=True)
class PodSettings:
    """What a pool gives to every worker and launcher. The local backend uses only `env`."""

    runtime_class: str = ""
    overhead: Mapping[str, int] = field(default_factory=dict)  # the `cpu` and `memory` that the class adds to a pod
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # all other variables win over these
    annotations: Mapping[str, str] = field(default_factory=dict)
    patch: Mapping[str, Any] = field(default_factory=dict, repr=False)
    driver_folder: str = ""  # where nodes mount the GPU driver without adding it to any search path


@dataclass(frozen=True)
class StoragePlan:
    """Which of a worker's files its agent stores, and how."""

    url: str = ""  # the portal's address, as pods see it. Without one, nothing is stored
    token: str = field(default="", repr=False)
    authorities: str = ""  # PEM certificates to trust beside the public ones, for that address
    attempt: int = 1
    restores: bool = False  # the portal has files to restore
    has_inputs: bool = False  # and files of other work or of models, which go into a folder of their own
    earlier_steps: int = 0  # metric lines without a step are numbered from here
    outputs: tuple[str, ...] | None = None  # glob patterns. None keeps what is new or changed beside the code
    volume: VolumePlan | None = None  # a ReadWriteMany volume that holds the checkpoint folder
    run_folder: str = ""  # the run's folder on that volume
    shows_event_files: bool = False  # the agent fetches other workloads' event files, for TensorBoard
    max_file_size: int = 2**62
    max_output_size: int = 2**62


@dataclass(frozen=True)
class LaunchInputs:
    """The part of a plan that only `Backend.launch` needs."""

    mounts: tuple[MountPlan, ...] = ()
    home: VolumePlan | None = None
    secret_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The names and values that are masked in the logs. `secret_env` also has values that are merely private.
    masked: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    registry_logins: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)  # by server
    namespace_security: str = "baseline"
    env: Mapping[str, str] = field(default_factory=dict)  # the workload's own variables win over these
    storage: StoragePlan = field(default_factory=StoragePlan)
    run_as: RunAsSpec = field(default_factory=RunAsSpec)
    home_owner_changed: bool = False  # another Unix user last used the home volume
    # Fields such as `resources.cpu` that the workload left to the pool. A namespace's rules may lower those.
    defaulted_fields: frozenset[str] = frozenset()
    rereads_rules: bool = False  # the last attempt may have been made for rules that its namespace no longer had
    config_files: Mapping[str, str] = field(default_factory=dict)  # contents, by the variable that is to hold the path
    pip: str | list[str] | None = None  # the path of a requirements file in the code, or its lines
    pip_pins: list[str] | None = None  # the versions that an earlier attempt has resolved
    is_task: bool = False  # of an array, whose tasks must agree on those versions
    service_account: KubernetesServiceAccountSpec | None = None
    hooks_torch: bool = False  # a shell adds the hook that holds PyTorch to its part of a GPU

    @property
    def volumes(self) -> list[VolumePlan]:
        sources = [self.home, self.storage.volume, *(mount.source for mount in self.mounts)]
        return [source for source in sources if isinstance(source, VolumePlan)]


@dataclass(frozen=True)
class AttemptPlan:
    """An attempt's members are its workers, numbered from 0, and then its launcher if it has one."""

    key: str  # unique within the installation, and fit for a DNS label
    workload: str
    namespace: str
    nodes: tuple[str, ...]  # one for each member. NEW_NODE leaves the choice to the cluster
    resources: Resources  # for each worker
    image: str = ""
    command: tuple[str, ...] = ()
    script: str = ""
    wrapper: tuple[str, ...] = ()
    keep_entrypoint: bool = False
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    working_dir: str = ""
    code: CodePlan | None = None
    inputs: LaunchInputs = field(default_factory=LaunchInputs)

    framework: str = ""
    processes: int = 1  # on each worker
    launcher: Program | None = None
    name: str = ""
    time_left: int = 0  # seconds from the attempt's start to the time limit, if there is one
    gang_timeout: int = 600  # seconds
    fabric: FabricSpec = field(default_factory=FabricSpec)

    is_workspace: bool = False
    port: int | None = None
    port_is_a_default: bool = False  # the tool takes its port from the environment, so a backend may pick another

    grace_period: int = 30  # seconds that the program has from SIGTERM to SIGKILL
    longest_grace_period: int = 30  # of any workload in its pool
    upload_timeout: int = 900  # seconds that the agent has after that
    helper_image: str = DEFAULT_HELPER_IMAGE
    adds_nodes: bool = False  # some of `nodes` were NEW_NODE at launch
    within: GangDomain | None = None  # in which the cluster is to keep a gang that adds nodes
    closed_nodes: tuple[str, ...] = ()  # nodes that the cluster must not choose in place of NEW_NODE
    hostnames: Mapping[str, str] = field(default_factory=dict)  # the hostname labels of those and of `nodes`, by name
    pod_settings: PodSettings = field(default_factory=PodSettings)
    owns_namespace: bool = True
    is_guarded: bool = False  # the namespace is a bound one that has Turnwell's NetworkPolicy
    opens_metadata: bool = False  # the pool lets pods reach their node's metadata service
    has_agent_config_map: bool = False  # the namespace holds the agent's source, so the pod need not carry it
    pod_security: str = "baseline"
    # A pod without an assigned UID leaves its user and its volumes' group to the platform. None asks the namespace.
    platform_sets_ids: bool | None = False
    gpu_resource: str = "nvidia.com/gpu"
    gets_shm_from_plugin: bool = False  # NVIDIA's plugin mounts the /dev/shm of its MPS daemon
    gpu_part: int = WHOLE_GPU  # the hundredths of its GPU that a worker gets
    shared_gpu: str = ""  # for a part, the key of its GPU. Attempts with the same key get the same device
    device_class: str = ""  # under DRA. GPUs then come by claims, and not as `gpu_resource`
    selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Mapping[str, Any], ...] = ()

    @property
    def workers(self) -> int:
        return len(self.nodes) - 1 if self.launcher else len(self.nodes)

    @property
    def is_gang(self) -> bool:
        return len(self.nodes) > 1

    @property
    def has_reservation_pod(self) -> bool:
        return bool(self.shared_gpu) and not self.device_class

    @property
    def is_unprivileged(self) -> bool:
        """Whether the program runs as a user other than root, whom its image may not know."""
        return self.pod_security == "restricted" or self.has_assigned_user

    @property
    def has_assigned_user(self) -> bool:
        return bool(self.inputs.run_as.uid or self.platform_sets_ids)

    @property
    def pool_env(self) -> dict[str, str]:
        """The pool's variables, with its fabric's for several workers."""
        return {**self.pod_settings.env, **(self.fabric.env if self.workers > 1 else {})}

    def program_of(self, member: int) -> Program:
        if self.launcher and member == self.workers:
            return self.launcher
        return Program(
            resources=self.resources,
            image=self.image,
            command=self.command,
            args=self.args,
            env=self.env,
            script=self.script,
            wrapper=self.wrapper,
            keep_entrypoint=self.keep_entrypoint,
        )
