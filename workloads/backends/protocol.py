import socket
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any, Protocol, runtime_checkable

from quotas.specs.node_reports import NodeReport
from workloads.backends.agent.reporting import FinalReport
from workloads.backends.plans import Plan, VolumePlan


class BackendError(Exception):
    """Its message is a clause that any member of the project may read."""


class Unreachable(BackendError):
    """Nothing is known: the call may or may not have taken effect."""


class Denied(BackendError):
    """The backend says no for now. An administrator may be able to mend that."""


class Rejected(BackendError):
    """The backend will never take this attempt."""


class Phase(Enum):
    PENDING = auto()
    RUNNING = auto()
    ENDED = auto()


class FailureReason(Enum):
    """What went wrong with a worker, apart from its own exit status."""

    STUCK = auto()  # cannot start, though it may yet: a failing pull, a missing secret
    UNSTARTABLE = auto()  # will never start: no such command, an impossible image name
    LATE = auto()  # gave up waiting for the rest of its gang
    MISPLACED = auto()  # its node will not have it
    OUT_OF_MEMORY = auto()
    EVICTED = auto()  # stopped by the cluster, through no fault of its own
    OVERSTEPPED = auto()  # stopped by the cluster for what it did, such as filling its disk
    DELETED = auto()  # stopped by somebody, outside Turnwell


@dataclass(frozen=True)
class WorkerStatus:
    phase: Phase
    trouble: FailureReason | None = None
    message: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    node: str = ""  # where the cluster has bound it
    is_prepared: bool = False  # it waits only for the rest of its gang
    is_storing: bool = False  # its program has ended, and its agent has not
    report: FinalReport | None = None  # from its agent, once that has ended
    commits: Mapping[str, str] = field(default_factory=dict)  # that it has checked out, by data source


@dataclass(frozen=True)
class Observation:
    """What exists of an attempt now. A worker that does not exist is absent from `workers`. A launcher comes last."""

    workers: Mapping[int, WorkerStatus] = field(default_factory=dict)
    exists: bool = False  # the attempt as launched, and not on its way out
    assembled: bool = False  # its workers all exist, and wait for `begin`
    # What the attempt as a whole still tells of its absent workers.
    absent: WorkerStatus | None = None

    @property
    def is_empty(self) -> bool:
        return not self.exists and not self.workers


@dataclass(frozen=True)
class LogGap:
    """Output that the backend may have dropped before it was read."""

    after: datetime | None  # when the line before the gap was written
    before: datetime | None  # when the line after it was


@dataclass(frozen=True)
class LogSlice:
    data: bytes
    cursor: str  # reading from here gives what follows `data`
    gap: LogGap | None = None  # it lies just before `data`
    is_last: bool = False  # the worker has ended, and this is the end of its output
    is_gone: bool = False  # the backend no longer has the log, so nothing is known of what follows the cursor


@dataclass(frozen=True)
class VolumeStatus:
    is_bound: bool = False  # its storage exists
    note: str = ""  # a clause about what it still waits for
    size: int | None = None
    access: str = ""
    storage_class: str = ""
    # Kubernetes node selector terms, of which a node must match one.
    terms: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class ClusterAccess:
    server: str
    authority: str  # PEM; empty where the system's own authorities do
    token: str


STDOUT, STDERR = 1, 2


class Session(Protocol):
    """A command that runs beside a worker, or on a volume."""

    exit_code: int | None  # known once `output` has ended

    def send(self, data: bytes) -> None:
        """Raises BrokenPipeError if the command has ended."""

    def end_input(self) -> None: ...

    def resize(self, columns: int, rows: int) -> None: ...

    def output(self) -> Iterator[tuple[int, bytes]]:
        """STDOUT or STDERR, with what was written there."""

    def close(self) -> None: ...


class Volumes(Protocol):
    def check(self, volume: VolumePlan) -> VolumeStatus:
        """Changes nothing. Raises `Rejected` if `settle` could never do what is asked."""

    def settle(self, volume: VolumePlan) -> VolumeStatus:
        """Makes or grows the volume, where it is Turnwell's own."""

    def remove(self, volume: VolumePlan, *, erase: bool) -> None:
        """Takes it out of every project. Its data goes only with `erase`."""

    def run(self, volume: VolumePlan, source: str, args: Sequence[str]) -> Session:
        """Runs Python source, with the volume's folder as its first argument."""


class Listener(Protocol):
    """Is called from the thread that called `watch`."""

    def nodes(self, reports: list[NodeReport]) -> None:
        """The whole list, whenever it may have changed."""

    def attempts(self, keys: set[str]) -> None:
        """These attempts may have changed."""

    def contact(self, error: str) -> None:
        """The backend has just answered or, with an error, has not."""


@runtime_checkable
class RotatingLogs(Protocol):
    """A backend that drops old output by itself, except while that output is being followed."""

    def follow_log(self, plan: Plan, worker: int, cursor: str) -> Generator[LogSlice, None, None]:
        """Like `read_log`, but waits for more until the worker ends. A silence gives an empty slice now and then."""


class Backend(Protocol):
    """Every call is safe to repeat, and may raise `BackendError`."""

    @property
    def volumes(self) -> Volumes: ...

    def launch(self, plan: Plan) -> bool:
        """Returns whether all of it is new, and so whether all news of it is still to come."""

    def begin(self, plan: Plan) -> None:
        """Lets an assembled gang start."""

    def observe(self, plan: Plan) -> Observation: ...

    def read_log(self, plan: Plan, worker: int, cursor: str) -> Iterator[LogSlice]:
        """What the worker has written since `cursor`; the empty cursor is the start."""

    def execute(self, plan: Plan, worker: int, argv: Sequence[str], *, tty: bool) -> Session: ...

    async def connect(self, plan: Plan, worker: int, port: int) -> socket.socket:
        """A connection to a port on the worker's own loopback."""

    def stop(self, plan: Plan) -> None:
        """Has the agents stop their programs and store their files. Logs stay readable."""

    def remove(self, plan: Plan) -> None:
        """Deletes all that is left of the attempt, output included."""

    def present(self) -> set[str]:
        """The keys of the attempts of this installation of which anything is left."""

    def watch(self, listener: Listener, stopping: threading.Event) -> None:
        """Reports until `stopping` is set. It outlives any failure of the backend."""
