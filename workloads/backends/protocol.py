import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any, Protocol

from quotas.reports import NodeReport
from quotas.scheduler.resources import Resources


class BackendError(Exception):
    """Its message is a clause that any member of the project may read."""


class Unreachable(BackendError):
    """Nothing is known: the call may or may not have taken effect."""


class Denied(BackendError):
    """The backend says no for now. An administrator may be able to mend that."""


class Rejected(BackendError):
    """The backend will never take this attempt."""


@dataclass(frozen=True)
class Plan:
    """Everything that a backend is told about an attempt."""

    key: str  # unique within the installation, and fit for a DNS label
    workload: str
    namespace: str
    nodes: tuple[str, ...]  # one for each worker; NEW_NODE leaves the choice to the cluster
    resources: Resources  # for each worker
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    working_dir: str = ""
    port: int | None = None
    grace_period: int = 30
    adds_nodes: bool = False  # some of `nodes` were NEW_NODE at launch
    owns_namespace: bool = True
    gpu_resource: str = "nvidia.com/gpu"
    selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Mapping[str, Any], ...] = ()


class Phase(Enum):
    PENDING = auto()
    RUNNING = auto()
    ENDED = auto()


class Trouble(Enum):
    """What went wrong with a worker, apart from its own exit status."""

    STUCK = auto()  # cannot start, though it may yet: a failing pull, a missing secret
    UNSTARTABLE = auto()  # will never start: no such command, an impossible image name
    MISPLACED = auto()  # its node will not have it
    OUT_OF_MEMORY = auto()
    EVICTED = auto()  # stopped by the cluster, through no fault of its own
    OVERSTEPPED = auto()  # stopped by the cluster for what it did, such as filling its disk
    DELETED = auto()  # stopped by somebody, outside Turnwell


@dataclass(frozen=True)
class WorkerStatus:
    phase: Phase
    trouble: Trouble | None = None
    message: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    node: str = ""  # where the cluster has bound it


@dataclass(frozen=True)
class Observation:
    """What exists of an attempt now. A worker that does not exist is absent from `workers`."""

    workers: Mapping[int, WorkerStatus] = field(default_factory=dict)
    exists: bool = False  # the attempt as launched, and not on its way out
    assembled: bool = False  # a gang's workers all exist, and wait for `begin`
    # What the attempt as a whole still tells of its absent workers.
    absent: WorkerStatus | None = None

    @property
    def is_empty(self) -> bool:
        return not self.exists and not self.workers


@dataclass(frozen=True)
class LogSlice:
    data: bytes
    cursor: str  # reading from here gives what follows `data`


class Listener(Protocol):
    """Is called from the thread that called `watch`."""

    def nodes(self, reports: list[NodeReport]) -> None:
        """The whole list, whenever it may have changed."""

    def attempts(self, keys: set[str]) -> None:
        """These attempts may have changed."""

    def contact(self, error: str) -> None:
        """The backend has just answered or, with an error, has not."""


class Backend(Protocol):
    """Every call is safe to repeat, and may raise `BackendError`."""

    def launch(self, plan: Plan) -> None: ...

    def begin(self, plan: Plan) -> None:
        """Lets an assembled gang start."""

    def observe(self, plan: Plan) -> Observation: ...

    def read_log(self, plan: Plan, worker: int, cursor: str) -> Iterator[LogSlice]:
        """What the worker has written since `cursor`; the empty cursor is the start."""

    def stop(self, plan: Plan) -> None:
        """Sends SIGTERM, and SIGKILL after the grace period. Output stays readable."""

    def remove(self, plan: Plan) -> None:
        """Deletes all that is left of the attempt, output included."""

    def present(self) -> set[str]:
        """The keys of the attempts of this installation of which anything is left."""

    def watch(self, listener: Listener, stopping: threading.Event) -> None:
        """Reports until `stopping` is set. It outlives any failure of the backend."""
