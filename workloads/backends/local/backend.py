import asyncio
import fcntl
import json
import logging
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
from workloads.backends.agent.reporting import FinalReport
from workloads.backends.local.orders import free_port, orders_for
from workloads.backends.local.sessions import Process
from workloads.backends.local.volumes import LocalVolumes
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

SLICE = 256 * 1024
POLL_SECONDS = 0.1
IDLE_POLL_SECONDS = 0.3
CONTACT_SECONDS = 30

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_INTERRUPTED = "the portal or its machine was stopped"

logger = logging.getLogger(__name__)


class LocalBackend:
    """An attempt is a folder under `root`, with a folder for each worker.

    What the program writes is under `scratch`, by workload, so that its paths are the same in every attempt.
    """

    def __init__(self, root: Path, devices: Sequence[str] = (), volumes: Path | None = None) -> None:
        """`devices` are the machine's real GPUs, as CUDA_VISIBLE_DEVICES names them."""
        self.root = root
        self.devices = list(devices)
        self.volumes = LocalVolumes(volumes or root.with_suffix(".volumes"))
        self.scratch = root.with_suffix(".scratch")
        self._launching = threading.Lock()
        self._closed = False
        root.mkdir(parents=True, exist_ok=True)

    def launch(self, plan: AttemptPlan) -> bool:
        with self._launching:
            if self._closed:
                raise Denied("the portal is shutting down")
            missing = [folder for folder in self._folders(plan) if not (folder / "plan.json").exists()]
            gpus = {folder: plan.program_of(int(folder.name)).resources.gpus for folder in missing}
            free, port = self._free_devices(sum(gpus.values())), self._spare_port(plan) or free_port()
            if len(missing) == len(plan.nodes):
                self._claim_scratch(plan)
            for folder, count in gpus.items():
                self._spawn(plan, folder, free[:count], port)
                del free[:count]
            return len(missing) == len(plan.nodes)

    def start_workers(self, plan: AttemptPlan) -> None:
        """Local workers wait for nothing."""

    begin = start_workers  # MOVED

    def observe(self, plan: AttemptPlan) -> Observation:
        with self._launching:
            workers = {
                index: _status(folder)
                for index, folder in enumerate(self._folders(plan))
                if (folder / "plan.json").exists()
            }
        return Observation(workers, exists=bool(workers))

    def read_log(self, plan: AttemptPlan, worker: int, cursor: str) -> Iterator[LogSlice]:
        with suppress(FileNotFoundError), (self._folders(plan)[worker] / "log").open("rb") as log:
            end = os.fstat(log.fileno()).st_size
            log.seek(int(cursor or 0))
            while log.tell() < end and (data := log.read(SLICE)):
                yield LogSlice(data, str(log.tell()))

    def execute(self, plan: AttemptPlan, worker: int, argv: Sequence[str], *, tty: bool) -> ExecSession:
        try:
            if process := _process(self._folders(plan)[worker]):
                return Process(argv, process.cwd(), process.environ(), tty=tty)
        except psutil.Error:
            pass
        raise Denied("its process is not running")

    async def connect(self, plan: AttemptPlan, worker: int, port: int) -> socket.socket:
        if plan.port_is_a_default and port == plan.port:
            port = self._spare_port(plan)
        try:
            return await asyncio.to_thread(socket.create_connection, ("127.0.0.1", port))
        except OSError:
            raise Denied("nothing listens on that port") from None

    def stop(self, plan: AttemptPlan) -> None:
        for folder in self._folders(plan):
            with suppress(FileNotFoundError):
                (folder / "stop").touch()

    def remove(self, plan: AttemptPlan) -> None:
        for folder in self._folders(plan):
            (folder / "plan.json").unlink(missing_ok=True)  # at which a supervisor kills its worker
        _await_end(self._folders(plan), 5)
        for folder in self._folders(plan):
            _kill_orphan(folder)
        with self._launching:  # the next attempt may have taken the folder over
            if (self.scratch / plan.workload / f"of-{plan.key}").exists():
                (self.scratch / plan.workload).rename(self._discarded(plan))
        shutil.rmtree(self.root / plan.key, ignore_errors=True)

    def attempt_keys(self) -> set[str]:
        return set(os.listdir(self.root))

    present = attempt_keys  # MOVED

    def watch(self, listener: WatchListener, stopping: threading.Event) -> None:
        seen: dict[str, object] = {}
        contact_at = float("-inf")
        while not stopping.is_set():
            try:
                if time.monotonic() - contact_at > CONTACT_SECONDS:
                    listener.contact("")
                    contact_at = time.monotonic()
                now = {key: self._fingerprint(key) for key in self.present()}
                if changed := {key for key in now | seen if now.get(key) != seen.get(key)}:
                    listener.attempts(changed)
                seen = now
            except Exception:
                logger.exception("A change in a local process could not be recorded. It is tried again.")
                stopping.wait(2)
            stopping.wait(POLL_SECONDS if seen else IDLE_POLL_SECONDS)

    def shut_down(self, grace_period: float, upload_timeout: float = 0) -> None:
        """Stops every worker, so that nothing outlives a demo. They count as evicted, and so run again later."""
        with self._launching:
            self._closed = True
        running = [folder for folder in self.root.glob("*/*") if _is_alive(folder)]
        for folder in running:
            with suppress(FileNotFoundError):
                if not _is_storing(folder):  # a program that has ended keeps its own result
                    (folder / "interrupted").touch()
                (folder / "stop").touch()
        _await_end(running, grace_period, unless=_is_storing)
        for folder in running:
            _kill_orphan(folder)
        _await_end(running, min(3, upload_timeout))
        if any(map(_is_alive, running)):
            logger.warning("Waiting up to %.0f seconds for workloads to store their files.", upload_timeout)
        _await_end(running, upload_timeout)
        for folder in running:
            with suppress(FileNotFoundError):
                (folder / "abandoned").touch()
        _await_end(running, 2)

    def _folders(self, plan: AttemptPlan) -> list[Path]:
        return [self.root / plan.key / str(index) for index in range(len(plan.nodes))]

    def _claim_scratch(self, plan: AttemptPlan) -> None:
        scratch = self.scratch / plan.workload
        if scratch.exists():
            scratch.rename(self._discarded(plan))
        scratch.mkdir(parents=True)
        (scratch / f"of-{plan.key}").touch()

    def _discarded(self, plan: AttemptPlan) -> Path:
        """A new name in the attempt's folder, where a folder waits to be deleted without holding up other launches."""
        (self.root / plan.key).mkdir(exist_ok=True)
        return self.root / plan.key / f"discarded-{time.time_ns()}"

    def _spare_port(self, plan: AttemptPlan) -> int:
        return _read(self._folders(plan)[0] / "plan.json").get("port", 0)

    def _fingerprint(self, key: str) -> object:
        try:
            return [_read(path) for path in sorted((self.root / key).glob("*/status.json"))]
        except FileNotFoundError:  # it is being removed
            return []

    def _free_devices(self, wanted: int) -> list[str]:
        if not self.devices or not wanted:
            return []
        plans = (_read(path) for path in self.root.glob("*/*/plan.json") if _is_alive(path.parent))
        taken = {device for plan in plans for device in plan.get("devices", [])}
        free = [device for device in self.devices if device not in taken]
        if len(free) < wanted:
            raise Denied(
                f"{len(free)} of this machine's {len(self.devices)} GPUs are free, though the pools declare more"
            )
        return free

    def _spawn(self, plan: AttemptPlan, folder: Path, devices: list[str], port: int) -> None:
        orders = orders_for(plan, folder, self.scratch / plan.workload / folder.name, self.volumes, port)
        orders["env"]["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        with (folder / "alive").open("w") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            (folder / "plan.json").write_text(json.dumps({"devices": devices, "port": port}))
            supervisor = subprocess.Popen(
                [sys.executable, "-P", str(_SUPERVISOR)],
                cwd=folder,
                env={name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[alive.fileno()],
                start_new_session=True,
            )
        # The orders hold secrets, so they go through no file.
        told = json.dumps(orders).encode()
        threading.Thread(target=supervisor.communicate, args=[told], name=f"reap {plan.key}", daemon=True).start()


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return {}


def _is_alive(folder: Path) -> bool:
    try:
        with (folder / "alive").open() as alive:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _status(folder: Path) -> WorkerStatus:
    alive = _is_alive(folder)  # first: a supervisor writes its result and only then exits
    status = _read(folder / "status.json")
    started_at, ended_at = (
        datetime.fromtimestamp(status[key], UTC) if key in status else None for key in ("started_at", "ended_at")
    )
    commits = git.parse_commits(path.read_text() for path in folder.glob("*.commit"))
    is_storing = alive and not ended_at and "exited_at" in status
    if is_storing:
        ended_at = datetime.fromtimestamp(status["exited_at"], UTC)
    elif alive and not ended_at:
        return WorkerStatus(Phase.RUNNING if started_at else Phase.PENDING, started_at=started_at, commits=commits)
    trouble, message = None, ""
    if not ended_at or (folder / "interrupted").exists():
        trouble, message = FailureReason.EVICTED, _INTERRUPTED
    elif "error" in status:
        trouble, message = FailureReason.UNSTARTABLE, status["error"]
    elif status["out_of_memory"]:
        trouble = FailureReason.OUT_OF_MEMORY
    return WorkerStatus(
        Phase.RUNNING if is_storing else Phase.ENDED,
        trouble,
        message,
        status.get("exit_code"),
        started_at,
        ended_at,
        is_storing=is_storing,
        report=FinalReport.from_json(status.get("report", "")),
        commits=commits,
    )


def _is_storing(folder: Path) -> bool:
    return "exited_at" in _read(folder / "status.json")


def _await_end(folders: list[Path], seconds: float, unless: Callable[[Path], bool] = lambda folder: False) -> None:
    deadline = time.monotonic() + seconds
    while any(_is_alive(folder) and not unless(folder) for folder in folders) and time.monotonic() < deadline:
        time.sleep(0.02)


def _process(folder: Path) -> psutil.Process | None:
    """A worker that has no result yet. Its time of birth shows that the process id is still its own."""
    status = _read(folder / "status.json")
    with suppress(psutil.Error):
        if "pid" in status and (process := psutil.Process(status["pid"])).create_time() == status["born"]:
            return process
    return None


def _kill_orphan(folder: Path) -> None:
    if process := _process(folder):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
