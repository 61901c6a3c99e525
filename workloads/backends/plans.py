"""Everything that a backend is told about an attempt or a volume."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from quotas.scheduler.resources import Resources
from quotas.specs.organisation import FabricSpec
from tenants.specs.accounts import RunAsSpec

MPI, TORCH = "mpi", "torch"
ONE_NODE, MANY_NODES, MANY_READERS = "ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"
CODE_FOLDER = "/code"
HOME_FOLDER = "/home/workspace"
HELPER_IMAGE = "python:3.12-slim"  # by default
REGION = "topology.kubernetes.io/region"


@dataclass(frozen=True)
class VolumePlan:
    key: str  # unique within the installation, and fit for a DNS label
    namespace: str  # of its own claim
    adopted: str = ""  # a claim that is somebody else's to make, grow and delete
    was_bound: bool = False  # then a claim that has gone is not made again, empty
    nfs: tuple[str, str] | None = None  # a server and its export
    size: int | None = None
    access: str = MANY_NODES
    storage_class: str = ""
    region: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    read_only: bool = False
    owns_namespace: bool = True
    pod_security: str = "baseline"
    must_bind: bool = False  # other namespaces will use it, so no workload's pod can be its first consumer
    node: str = ""  # where it is attached
    selectors: tuple[Mapping[str, str], ...] = ()  # of the pools that may use it
    tolerations: tuple[Mapping[str, Any], ...] = ()
    helper_image: str = ""
    run_as: RunAsSpec = field(default_factory=RunAsSpec)  # for whom its files are opened


@dataclass(frozen=True)
class Repository:
    url: str
    revision: str = ""
    commit: str = ""  # where an earlier attempt has fixed what the revision means
    image: str = ""  # that has git
    login: Mapping[str, str] = field(default_factory=dict, repr=False)  # username and password


@dataclass(frozen=True)
class Mount:
    name: str
    path: str
    source: VolumePlan | Repository
    read_only: bool = False


def data_variable(name: str) -> str:
    """Tells a workload where a data source is."""
    return f"TURNWELL_DATA_{name.upper().replace('-', '_')}"


@dataclass(frozen=True)
class Code:
    """A folder, as a gzipped tar that has been checked."""

    size: int
    open: Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Program:
    resources: Resources
    image: str
    command: tuple[str, ...]
    args: tuple[str, ...]
    env: Mapping[str, str]
    script: str = ""  # in place of the command
    wrapper: tuple[str, ...] = ()  # a command of Turnwell's own, which prepares something and then runs the rest


@dataclass(frozen=True)
class Storage:
    """Which of a worker's files its agent stores, and how."""

    url: str = ""  # the portal's, as pods see it. Without it, nothing is stored
    token: str = field(default="", repr=False)
    attempt: int = 1
    restores: bool = False
    earlier_steps: int = 0
    outputs: tuple[str, ...] | None = None  # patterns. None keeps what is new or changed beside the code
    volume: VolumePlan | None = None  # a ReadWriteMany volume on which the checkpoints' folder lies
    run_folder: str = ""  # on that volume
    max_file_size: int = 2**62
    max_output_size: int = 2**62


@dataclass(frozen=True)
class LaunchInputs:
    """What only `launch` is told."""

    mounts: tuple[Mount, ...] = ()
    home: VolumePlan | None = None
    secret_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The names and values that are masked in its output. `secret_env` also has what is merely private.
    masked: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    registry_logins: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)  # by server
    namespace_security: str = "baseline"
    env: Mapping[str, str] = field(default_factory=dict)  # the workload's own variables win over these
    storage: Storage = field(default_factory=Storage)
    run_as: RunAsSpec = field(default_factory=RunAsSpec)
    home_is_anothers: bool = False  # it was last used by another user

    @property
    def volumes(self) -> list[VolumePlan]:
        sources = self.home, self.storage.volume, *(mount.source for mount in self.mounts)
        return [source for source in sources if isinstance(source, VolumePlan)]


@dataclass(frozen=True)
class Plan:
    key: str  # unique within the installation, and fit for a DNS label
    workload: str
    namespace: str
    nodes: tuple[str, ...]  # one for each worker, and then the launcher's; NEW_NODE leaves the choice to the cluster
    resources: Resources  # for each worker
    image: str = ""
    command: tuple[str, ...] = ()
    script: str = ""
    wrapper: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    working_dir: str = ""
    code: Code | None = None
    supplies: LaunchInputs = field(default_factory=LaunchInputs)

    framework: str = ""
    processes: int = 1  # on each worker
    launcher: Program | None = None
    gang_timeout: int = 600
    fabric: FabricSpec = field(default_factory=FabricSpec)

    is_workspace: bool = False
    port: int | None = None
    port_is_a_default: bool = False  # the tool takes its port from the environment

    grace_period: int = 30  # the program's own, from SIGTERM to SIGKILL
    upload_timeout: int = 900  # the agent's, after that
    helper_image: str = HELPER_IMAGE
    adds_nodes: bool = False  # some of `nodes` were NEW_NODE at launch
    closed_nodes: tuple[str, ...] = ()  # on which the cluster must not put those
    owns_namespace: bool = True
    is_guarded: bool = False  # its bound namespace has Turnwell's NetworkPolicy
    opens_metadata: bool = False  # its pool lets it reach its node's metadata service
    finds_agent: bool = False  # its namespace holds the agent's source, which the pod then need not carry
    pod_security: str = "baseline"
    gpu_resource: str = "nvidia.com/gpu"
    selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Mapping[str, Any], ...] = ()

    @property
    def workers(self) -> int:
        return len(self.nodes) - bool(self.launcher)

    @property
    def is_gang(self) -> bool:
        return len(self.nodes) > 1

    @property
    def is_unprivileged(self) -> bool:
        """It runs as another user than root, whom its image may not know."""
        return self.pod_security == "restricted" or bool(self.supplies.run_as.uid)

    def program_of(self, member: int) -> Program:
        if self.launcher and member == self.workers:
            return self.launcher
        return Program(self.resources, self.image, self.command, self.args, self.env, self.script, self.wrapper)
