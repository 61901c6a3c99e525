"""Runs one worker, in a process of its own, so that the worker and its result outlive the portal.

It works in the worker's folder. It reads its orders from standard input, writes `log` and `status.json`, obeys a file
called `stop`, and kills the worker when `plan.json` goes. It also runs the worker's agent, until `abandoned` appears.
While it lives it holds the lock on `alive`, which it inherits. So nobody has to trust a recorded process id.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from workloads.backends.agent.agent import Agent
from workloads.backends.agent.code import make_links, unpack_code
from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.reporting import FinalReport

TICK = 0.1
MEMORY_TICKS = 5
_PR_SET_CHILD_SUBREAPER = 36


def report(**status: Any) -> None:
    Path("status.tmp").write_text(json.dumps(status))
    os.replace("status.tmp", "status.json")


class LocalProgram:
    """The supervisor adopts orphans, so its descendants are what a container would hold."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self.child = child
        self.exit_code: int | None = None
        self.is_over = threading.Event()

    def processes(self) -> list[psutil.Process]:
        return psutil.Process().children(recursive=True)

    def pids(self) -> list[int]:
        return [] if self.is_over.is_set() else [process.pid for process in self.processes()]

    def is_running(self) -> bool:
        return not self.is_over.is_set()

    def wait(self) -> None:
        """As in a container, nothing outlives the first process."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == self.child.pid:
                    code = self.child.returncode = os.waitstatus_to_exitcode(status)
                    self.exit_code = code if code >= 0 else 128 - code
                if self.exit_code is not None:
                    self.kill()
        self.is_over.set()

    def kill(self) -> None:
        kill_all(self.child.pid, self.processes())


def memory_of(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            usage = process.memory_info()
            total += usage.rss - getattr(usage, "shared", 0)
    return total


def kill_all(group: int, processes: list[psutil.Process]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    for process in processes:  # some may have left the group
        with suppress(psutil.Error):
            process.kill()


def failure_of(step: dict[str, Any]) -> str | None:
    """Runs a checkout, for as long as the worker is still wanted."""
    with open("step.log", "w+") as said:
        child = subprocess.Popen(
            step["argv"], cwd=step["cwd"], env=step["env"], stdout=said, stderr=said, start_new_session=True
        )
        while child.poll() is None:
            time.sleep(TICK)
            if os.path.exists("stop") or not os.path.exists("plan.json"):
                kill_all(child.pid, [])
        said.seek(0)
        return (
            f"its Git repository could not be fetched: {' '.join(said.read(900).split())}" if child.returncode else None
        )


def in_background(action: Callable[[], object]) -> threading.Thread:
    (thread := threading.Thread(target=action, daemon=True)).start()
    return thread


def is_wanted() -> bool:
    return os.path.exists("plan.json") and not os.path.exists("abandoned")


def failure_to_prepare(plan: dict[str, Any], agent: Agent) -> str:
    if failure := next(filter(None, map(failure_of, plan["steps"])), ""):
        return failure
    failures: list[str] = []
    restoring = in_background(lambda: failures.append(agent.restore()))
    while restoring.is_alive() and is_wanted() and not os.path.exists("stop"):
        restoring.join(TICK)
    if not failures:
        return "it was stopped while its files were being fetched"
    if agent.config.code_dir and not failures[0]:
        return unpack_code(agent.config, plan["links"])
    make_links(plan["links"])
    return failures[0]


def start(plan: dict[str, Any]) -> subprocess.Popen[bytes]:
    with suppress(AttributeError):  # only Linux has it
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A portal that was started in the background ignores these. Its workloads must not, as no container does.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
    os.makedirs(plan["cwd"], exist_ok=True)
    with open("log", "ab") as log:
        return subprocess.Popen(
            plan["argv"],
            cwd=plan["cwd"],
            env=plan["env"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def watch_over(program: LocalProgram, agent: Agent, memory_limit: int) -> bool:
    """Returns, once the program has ended, whether it was killed for its memory."""
    is_out_of_memory, ticks = False, 0
    while not program.is_over.wait(TICK):
        if ticks % MEMORY_TICKS == 0:
            is_out_of_memory = is_out_of_memory or memory_of(program.processes()) > memory_limit
        ticks += 1
        if os.path.exists("stop") and not agent.stop_wanted.is_set():
            agent.stop_wanted.set()
            if not psutil.LINUX:  # the agent finds processes in /proc
                os.killpg(program.child.pid, signal.SIGTERM)
        if is_out_of_memory or agent.has_ended.is_set() or not is_wanted():
            program.kill()
    return is_out_of_memory


def supervise(plan: dict[str, Any]) -> None:
    agent = Agent(AgentConfig.from_json(plan["agent"]))
    if failure := failure_to_prepare(plan, agent):
        report(ended_at=time.time(), error=failure.rstrip("."))
        return
    agent.make_savers()
    try:
        program = LocalProgram(start(plan))
    except OSError as error:
        report(ended_at=time.time(), error=f"{plan['argv'][0]!r} cannot be run: {error.strerror}")
        return
    pid, started_at = program.child.pid, time.time()
    report(started_at=started_at, pid=pid, born=psutil.Process(pid).create_time())

    reports: list[FinalReport] = []
    in_background(program.wait)
    storing = in_background(lambda: reports.append(agent.run(program)))
    out_of_memory = watch_over(program, agent, plan["memory"])
    result = {"started_at": started_at, "exit_code": program.exit_code, "out_of_memory": out_of_memory}
    with suppress(FileNotFoundError):  # the folder may have been removed
        storing.join(2 * TICK)
        if storing.is_alive():
            report(**result, exited_at=time.time())
        while storing.is_alive() and is_wanted():
            if os.path.exists("stop"):
                agent.stop_wanted.set()
            storing.join(TICK)
        unfinished = FinalReport(failure="Its last files were not stored: the portal was stopped first.")
        report(**result, ended_at=time.time(), report=(reports[0] if reports else unfinished).to_json())


if __name__ == "__main__":
    supervise(json.load(sys.stdin))
    os._exit(0)  # an abandoned transfer is not waited for
