"""The interface that both backends implement, and the values and errors that they return."""

import socket
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any, Protocol, runtime_checkable

from quotas.specs.node_reports import NodeReport
from workloads.backends.agent.reports import FinalReport
from workloads.backends.plans import AttemptPlan, VolumePlan

# The channels of an `ExecSession`, numbered as Kubernetes numbers them.
STDOUT = 1
STDERR = 2


class BackendError(Exception):
    """A backend call failed. The message is a clause that any member of the project may read."""


class Unreachable(BackendError):
    """The backend did not answer, so the call may or may not have taken effect."""


class Denied(BackendError):
    """The backend refuses for now. An administrator may be able to fix the cause."""


class QuotaFull(Denied):
    """A quota of the namespace has no room now, and would have once other work has ended."""


class Rejected(BackendError):
    """The backend will never accept this request."""


class Phase(Enum):
    PENDING = auto()
    RUNNING = auto()
    ENDED = auto()


class FailureReason(Enum):
    """What went wrong with a worker, apart from its own exit status."""

    STUCK = auto()  # cannot start, though it may yet: a failing pull, a missing secret
    UNSTARTABLE = auto()  # will never start: no such command, an impossible image name
    QUOTA_FULL = auto()  # waits for room in a quota of its namespace
    OUTDATED = auto()  # refused by rules that its namespace got after the backend last read them
    NO_SHELL = auto()  # its image lacks the shell that adds the GPU driver to its search paths
    LATE = auto()  # gave up waiting for the rest of its gang
    MISPLACED = auto()  # its node does not accept it
    OUT_OF_MEMORY = auto()
    OUT_OF_DISK = auto()  # used more local disk than it asked for
    EVICTED = auto()  # stopped by the cluster, as a rule through no fault of its own
    OVERSTEPPED = auto()  # stopped by the cluster for what it did, such as filling its shared memory
    DELETED = auto()  # stopped by somebody, outside Turnwell


@dataclass(frozen=True)
class DiskPressure:
    """What a node said when it evicted a worker because its disk was nearly full."""

    used: int  # the bytes that the worker's containers had written, without its scratch volumes
    threshold: int | None  # the bytes that the node keeps free


@dataclass(frozen=True)
class WorkerStatus:
    phase: Phase
    failure_reason: FailureReason | None = None
    message: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    node: str = ""  # where the cluster has bound the worker
    memory_limit: int | None = None  # of a worker that ran out of memory. A namespace's rules can have lowered it
    is_prepared: bool = False  # the worker waits only for the rest of its gang
    is_storing: bool = False  # the program has ended, and its agent has not
    disk_pressure: DiskPressure | None = None  # if that is why it was evicted
    report: FinalReport | None = None  # from the agent, once that has ended
    commits: Mapping[str, str] = field(default_factory=dict)  # the Git commit that was checked out, by data source


def status_after(error: BackendError) -> WorkerStatus:
    """The status of a worker that was not made, because the backend refused it."""
    if isinstance(error, QuotaFull):
        return WorkerStatus(Phase.PENDING, FailureReason.QUOTA_FULL, str(error))
    reason = FailureReason.UNSTARTABLE if isinstance(error, Rejected) else FailureReason.STUCK
    return WorkerStatus(Phase.PENDING, reason, str(error))


@dataclass(frozen=True)
class Observation:
    """What exists of an attempt now. A worker that does not exist is not in `workers`. A launcher comes last."""

    workers: Mapping[int, WorkerStatus] = field(default_factory=dict)
    exists: bool = False  # the attempt is there as launched, and is not being deleted
    assembled: bool = False  # all workers exist, and wait for `Backend.start_workers`
    absent: WorkerStatus | None = None  # what the attempt as a whole still says of the workers that do not exist

    @property
    def is_empty(self) -> bool:
        return not self.exists and not self.workers


@dataclass(frozen=True)
class LogGap:
    """Output that the backend may have dropped before it was read."""

    after: datetime | None  # when the line before the gap was written
    before: datetime | None  # when the line after the gap was written


@dataclass(frozen=True)
class LogSlice:
    data: bytes
    cursor: str  # reading from here gives what follows `data`
    gap: LogGap | None = None  # lies just before `data`
    is_last: bool = False  # the worker has ended, and this is the end of its output
    is_gone: bool = False  # the backend has lost the log, so nothing is known of what follows the cursor


@dataclass(frozen=True)
class VolumeStatus:
    is_bound: bool = False  # the volume's storage exists
    note: str = ""  # a clause that says what the volume still waits for
    size: int | None = None
    access: str = ""
    storage_class: str = ""
    terms: Sequence[Mapping[str, Any]] = ()  # Kubernetes node selector terms, of which a node must match one


@dataclass(frozen=True)
class ClusterAccess:
    server: str
    authority: str  # a CA certificate in PEM. Empty where the system's own authorities are enough
    token: str


class ExecSession(Protocol):
    """A command that runs beside a worker, or on a volume."""

    exit_code: int | None  # known once `output` has ended

    def send(self, data: bytes) -> None:
        """Raises BrokenPipeError if the command has ended."""

    def end_input(self) -> None: ...

    def resize(self, columns: int, rows: int) -> None: ...

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Yields STDOUT or STDERR, with what the command wrote there."""

    def close(self) -> None: ...


class VolumeManager(Protocol):
    def check(self, volume: VolumePlan) -> VolumeStatus:
        """Changes nothing. Raises `Rejected` if `reconcile` could never do what the plan asks."""

    def reconcile(self, volume: VolumePlan) -> VolumeStatus:
        """Makes or grows the volume, if it is Turnwell's own."""

    def remove(self, volume: VolumePlan, *, erase: bool) -> None:
        """Takes the volume out of every project. Its data is deleted only with `erase`."""

    def run(self, volume: VolumePlan, source: str, args: Sequence[str]) -> ExecSession:
        """Runs Python source, with the volume's folder as its first argument."""


class WatchListener(Protocol):
    """Receives what `Backend.watch` sees, in the thread that called `watch`."""

    def on_nodes_changed(self, reports: list[NodeReport]) -> None:
        """Gets the whole list of nodes, whenever it may have changed."""

    def on_attempts_changed(self, keys: set[str]) -> None:
        """Gets the keys of the attempts, and of the shared GPUs, that may have changed."""

    def on_contact(self, error: str) -> None:
        """The backend has just answered or, if `error` is set, has failed to."""


@runtime_checkable
class RotatingLogs(Protocol):
    """A backend that drops old output by itself, except while that output is being followed."""

    def follow_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Generator[LogSlice, None, None]:
        """Like `read_log`, but waits for more until the worker ends. A silence gives an empty slice now and then."""


class Backend(Protocol):
    """Every call is safe to repeat, and may raise `BackendError`."""

    @property
    def volumes(self) -> VolumeManager: ...

    def launch(self, plan: AttemptPlan) -> bool:
        """Returns whether all of the attempt is new. If so, the watch has yet to report every change to it."""

    def start_workers(self, plan: AttemptPlan) -> None:
        """Lets the workers of an assembled attempt start."""

    def observe(self, plan: AttemptPlan) -> Observation: ...

    def read_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Iterator[LogSlice]:
        """Yields what the worker has written since `cursor`. The empty cursor is the start."""

    def execute(self, plan: AttemptPlan, worker: int, argv: Sequence[str], *, tty: bool) -> ExecSession: ...

    async def connect(self, plan: AttemptPlan, worker: int, port: int) -> socket.socket:
        """Opens a connection to a port on the worker's own loopback."""

    def stop(self, plan: AttemptPlan) -> None:
        """Has the agents stop their programs and store their files. Logs stay readable."""

    def remove(self, plan: AttemptPlan) -> None:
        """Deletes all that is left of the attempt, its logs included."""

    def attempt_keys(self) -> set[str]:
        """The keys of this installation's attempts, and reservation pods, of which anything is left."""

    def release_gpu(self, namespace: str, key: str) -> bool:
        """Frees a shared GPU, which `launch` has set aside. Returns False, and keeps it, while a worker uses it."""

    def shared_gpus(self) -> set[tuple[str, str]]:
        """The namespace and the key of each shared GPU that has not been released."""

    def watch(self, listener: WatchListener, stopping: threading.Event) -> None:
        """Reports changes until `stopping` is set. No failure of the backend ends the watch."""
