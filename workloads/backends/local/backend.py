"""Launches, observes, stops and removes local workers, through the files that their supervisors read and write."""

import asyncio
import fcntl
import json
import logging
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from workloads.backends import git
from workloads.backends.agent.reports import FinalReport
from workloads.backends.local.sessions import LocalSession
from workloads.backends.local.volumes import LocalVolumes
from workloads.backends.local.worker_setup import REPORTS_FOLDER, set_up_worker
from workloads.backends.pip_setup import exec_wrapper
from workloads.backends.plans import AttemptPlan
from workloads.backends.protocol import (
    Denied,
    ExecSession,
    FailureReason,
    LogSlice,
    Observation,
    Phase,
    WatchListener,
    WorkerStatus,
)

LOG_SLICE_SIZE = 256 * 1024
POLL_SECONDS = 0.1
IDLE_POLL_SECONDS = 0.3
CONTACT_SECONDS = 30

_SUPERVISOR = Path(__file__).with_name("supervisor.py")

logger = logging.getLogger(__name__)


class LocalBackend:
    """Implements `Backend`. An attempt is a folder under `root`, with a folder for each worker.

    What the program writes is under `scratch`, by workload, so that its paths are the same in every attempt.
    """

    def __init__(self, root: Path, devices: Sequence[str] = (), volumes: Path | None = None) -> None:
        """`devices` are the machine's real GPUs, as CUDA_VISIBLE_DEVICES names them."""
        self.root = root
        self.devices = list(devices)
        self.volumes = LocalVolumes(volumes or root.with_suffix(".volumes"))
        self.scratch = root.with_suffix(".scratch")
        self._launch_lock = threading.Lock()
        self._is_closed = False
        root.mkdir(parents=True, exist_ok=True)

    def launch(self, plan: AttemptPlan) -> bool:
        with self._launch_lock:
            if self._is_closed:
                raise Denied("the portal is shutting down")
            missing = [folder for folder in self._worker_folders(plan) if not (folder / "plan.json").exists()]
            is_new = len(missing) == len(plan.nodes)
            gpu_counts = {folder: plan.program_of(int(folder.name)).resources.gpus for folder in missing}
            free_devices = self._devices_for(plan, sum(gpu_counts.values()))
            port = self._own_port(plan) or _free_port()
            if is_new:
                self._take_over_scratch(plan)
            for folder, count in gpu_counts.items():
                self._start_supervisor(plan, folder, free_devices[:count], port)
                del free_devices[:count]
            return is_new

    def start_workers(self, plan: AttemptPlan) -> None:
        """Local workers wait for nothing."""

    def observe(self, plan: AttemptPlan) -> Observation:
        with self._launch_lock:
            workers = {
                index: _worker_status(folder)
                for index, folder in enumerate(self._worker_folders(plan))
                if (folder / "plan.json").exists()
            }
        return Observation(workers, exists=bool(workers))

    def read_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Iterator[LogSlice]:
        with suppress(FileNotFoundError), (self._worker_folders(plan)[worker] / "log").open("rb") as log:
            end = os.fstat(log.fileno()).st_size
            log.seek(int(cursor or 0))
            while log.tell() < end and (data := log.read(LOG_SLICE_SIZE)):
                yield LogSlice(data, str(log.tell()))

    def execute(self, plan: AttemptPlan, worker: int, argv: Sequence[str], *, tty: bool) -> ExecSession:
        folder = self._worker_folders(plan)[worker]
        process = _find_process(folder)
        if process:
            with suppress(psutil.Error):
                reports_dir = self._worker_scratch(plan, folder) / REPORTS_FOLDER
                argv = [*exec_wrapper(process.cmdline(), str(reports_dir)), *argv]
                return LocalSession(argv, cwd=process.cwd(), env=process.environ(), tty=tty)
        raise Denied("its process is not running")

    async def connect(self, plan: AttemptPlan, worker: int, port: int) -> socket.socket:
        if plan.port_is_a_default and port == plan.port:
            port = self._own_port(plan)
        try:
            return await asyncio.to_thread(socket.create_connection, ("127.0.0.1", port))
        except OSError:
            raise Denied("nothing listens on that port") from None

    def stop(self, plan: AttemptPlan) -> None:
        for folder in self._worker_folders(plan):
            with suppress(FileNotFoundError):
                (folder / "stop").touch()

    def remove(self, plan: AttemptPlan) -> None:
        folders = self._worker_folders(plan)
        for folder in folders:
            (folder / "plan.json").unlink(missing_ok=True)  # this makes the supervisor kill its worker
        _wait_for_supervisors(folders, timeout_seconds=5)
        for folder in folders:
            _kill_program(folder)
        with self._launch_lock:  # the next attempt may have taken the scratch folder over
            if (self.scratch / plan.workload / f"of-{plan.key}").exists():
                self._discard_scratch(plan)
        shutil.rmtree(self.root / plan.key, ignore_errors=True)

    def attempt_keys(self) -> set[str]:
        return set(os.listdir(self.root))

    def release_gpu(self, namespace: str, key: str) -> bool:
        """A device is taken only while a supervisor uses it."""
        return True

    def shared_gpus(self) -> set[tuple[str, str]]:
        return set()

    def watch(self, listener: WatchListener, stopping: threading.Event) -> None:
        previous: dict[str, list[dict[str, Any]]] = {}
        contact_at = -math.inf
        while not stopping.is_set():
            try:
                if time.monotonic() - contact_at > CONTACT_SECONDS:
                    listener.on_contact("")
                    contact_at = time.monotonic()
                current = {key: self._read_statuses(key) for key in self.attempt_keys()}
                changed_keys = {key for key in current | previous if current.get(key) != previous.get(key)}
                if changed_keys:
                    listener.on_attempts_changed(changed_keys)
                previous = current
            except Exception:
                logger.exception("A change in a local process could not be recorded. It is tried again.")
                stopping.wait(2)
            stopping.wait(POLL_SECONDS if previous else IDLE_POLL_SECONDS)

    def shut_down(self, grace_period: float, upload_timeout: float = 0) -> None:
        """Stops every worker, so that nothing outlives a demo. The workers count as evicted, and so run again later."""
        with self._launch_lock:
            self._is_closed = True
        folders = [folder for folder in self.root.glob("*/*") if _is_supervised(folder)]
        for folder in folders:
            with suppress(FileNotFoundError):
                if not _is_storing(folder):  # a program that has ended keeps its own result
                    (folder / "interrupted").touch()
                (folder / "stop").touch()
        _wait_for_supervisors(folders, grace_period, unless=_is_storing)
        for folder in folders:
            _kill_program(folder)
        _wait_for_supervisors(folders, min(3, upload_timeout))
        if any(map(_is_supervised, folders)):
            logger.warning("Waiting up to %.0f seconds for workloads to store their files.", upload_timeout)
        _wait_for_supervisors(folders, upload_timeout)
        for folder in folders:
            with suppress(FileNotFoundError):
                (folder / "abandoned").touch()
        _wait_for_supervisors(folders, timeout_seconds=2)

    def _worker_folders(self, plan: AttemptPlan) -> list[Path]:
        return [self.root / plan.key / str(index) for index in range(len(plan.nodes))]

    def _worker_scratch(self, plan: AttemptPlan, folder: Path) -> Path:
        return self.scratch / plan.workload / folder.name

    def _take_over_scratch(self, plan: AttemptPlan) -> None:
        scratch = self.scratch / plan.workload
        if scratch.exists():
            self._discard_scratch(plan)
        scratch.mkdir(parents=True)
        (scratch / f"of-{plan.key}").touch()

    def _discard_scratch(self, plan: AttemptPlan) -> None:
        """Moves the workload's scratch folder into the attempt's. Deleting it here would hold up other launches."""
        (self.root / plan.key).mkdir(exist_ok=True)
        (self.scratch / plan.workload).rename(self.root / plan.key / f"discarded-{time.time_ns()}")

    def _own_port(self, plan: AttemptPlan) -> int:
        """The port that was set aside for the attempt, or 0 before its launch."""
        return _read_json(self._worker_folders(plan)[0] / "plan.json").get("port", 0)

    def _read_statuses(self, key: str) -> list[dict[str, Any]]:
        try:
            return [_read_json(path) for path in sorted((self.root / key).glob("*/status.json"))]
        except FileNotFoundError:  # the attempt is being removed
            return []

    def _devices_for(self, plan: AttemptPlan, wanted: int) -> list[str]:
        """The device of the plan's shared GPU, if another sharer runs on it, or else the free ones."""
        if not self.devices or not wanted:
            return []
        taken = set()
        for path in self.root.glob("*/*/plan.json"):
            if _is_supervised(path.parent):
                other = _read_json(path)
                if plan.shared_gpu and other.get("shared_gpu") == plan.shared_gpu:
                    return other["devices"]
                taken.update(other.get("devices", []))
        free = [device for device in self.devices if device not in taken]
        if len(free) < wanted:
            raise Denied(
                f"{len(free)} of this machine's {len(self.devices)} GPUs are free, though the pools declare more"
            )
        return free

    def _start_supervisor(self, plan: AttemptPlan, folder: Path, devices: list[str], port: int) -> None:
        scratch = self._worker_scratch(plan, folder)
        config = set_up_worker(plan, folder=folder, scratch=scratch, volumes=self.volumes, own_port=port)
        config["env"]["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        with (folder / "alive").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            (folder / "plan.json").write_text(
                json.dumps({"devices": devices, "port": port, "shared_gpu": plan.shared_gpu})
            )
            supervisor = subprocess.Popen(
                [sys.executable, "-P", str(_SUPERVISOR)],
                cwd=folder,
                env={name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock_file.fileno()],
                start_new_session=True,
            )
        # The configuration holds secrets, so it goes through a pipe and no file.
        stdin = json.dumps(config).encode()
        threading.Thread(target=supervisor.communicate, args=[stdin], name=f"reap {plan.key}", daemon=True).start()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return {}


def _is_supervised(folder: Path) -> bool:
    """Whether the worker's supervisor is alive, which shows by its lock."""
    try:
        with (folder / "alive").open() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _is_storing(folder: Path) -> bool:
    return "exited_at" in _read_json(folder / "status.json")


def _worker_status(folder: Path) -> WorkerStatus:
    is_supervised = _is_supervised(folder)  # checked first, since a supervisor writes its result and only then exits
    status = _read_json(folder / "status.json")
    started_at = _time_in(status, "started_at")
    ended_at = _time_in(status, "ended_at")
    commits = git.parse_commits(path.read_text() for path in folder.glob("*.commit"))
    is_storing = is_supervised and not ended_at and "exited_at" in status
    if is_storing:
        ended_at = _time_in(status, "exited_at")
    elif is_supervised and not ended_at:
        return WorkerStatus(Phase.RUNNING if started_at else Phase.PENDING, started_at=started_at, commits=commits)

    failure_reason = None
    message = ""
    if not ended_at or (folder / "interrupted").exists():
        failure_reason = FailureReason.EVICTED
        message = "the portal or its machine was stopped"
    elif "error" in status:
        failure_reason = FailureReason.UNSTARTABLE
        message = status["error"]
    elif status["out_of_memory"]:
        failure_reason = FailureReason.OUT_OF_MEMORY
    elif status.get("out_of_disk"):
        failure_reason = FailureReason.OUT_OF_DISK
    return WorkerStatus(
        phase=Phase.RUNNING if is_storing else Phase.ENDED,
        failure_reason=failure_reason,
        message=message,
        exit_code=status.get("exit_code"),
        started_at=started_at,
        ended_at=ended_at,
        is_storing=is_storing,
        report=FinalReport.from_json(status.get("report", "")),
        commits=commits,
    )


def _time_in(status: dict[str, Any], key: str) -> datetime | None:
    return datetime.fromtimestamp(status[key], UTC) if key in status else None


def _wait_for_supervisors(
    folders: list[Path], timeout_seconds: float, unless: Callable[[Path], bool] = lambda folder: False
) -> None:
    deadline = time.monotonic() + timeout_seconds
    while any(_is_supervised(folder) and not unless(folder) for folder in folders) and time.monotonic() < deadline:
        time.sleep(0.02)


def _find_process(folder: Path) -> psutil.Process | None:
    """The program of a worker that has no result yet. Its creation time shows that the process id is still its own."""
    status = _read_json(folder / "status.json")
    if "pid" not in status:
        return None
    with suppress(psutil.Error):
        process = psutil.Process(status["pid"])
        if process.create_time() == status["born"]:
            return process
    return None


def _kill_program(folder: Path) -> None:
    process = _find_process(folder)
    if process:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
