"""Runs one worker, in a process of its own, so that the worker and its result outlive the portal.

It works in the worker's folder. It reads its orders from standard input, writes `log` and `status.json`, obeys a file
called `stop`, and kills the worker when `plan.json` goes.
While it lives it holds the lock on `alive`, which it inherits. So nobody has to trust a recorded process id.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

TICK = 0.1
MEMORY_TICKS = 5


def report(**status: Any) -> None:
    Path("status.tmp").write_text(json.dumps(status))
    os.replace("status.tmp", "status.json")


def family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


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


def supervise(plan: dict[str, Any]) -> None:
    if failure := next(filter(None, map(failure_of, plan["steps"])), None):
        report(ended_at=time.time(), error=failure.rstrip("."))
        return
    try:
        with open("log", "ab") as log:
            child = subprocess.Popen(
                plan["argv"],
                cwd=plan["cwd"],
                env=plan["env"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
    except OSError as error:
        report(ended_at=time.time(), error=f"{plan['argv'][0]!r} cannot be run: {error.strerror}")
        return
    process, started_at = psutil.Process(child.pid), time.time()
    report(started_at=started_at, pid=child.pid, born=process.create_time())

    processes, kill_at, out_of_memory, ticks = [process], None, False, 0
    while child.poll() is None:
        time.sleep(TICK)
        if ticks % MEMORY_TICKS == 0:
            processes = family(process) or processes
            out_of_memory = out_of_memory or memory_of(processes) > plan["memory"]
        ticks += 1
        if kill_at is None and os.path.exists("stop"):
            kill_at = time.monotonic() + plan["grace_period"]
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGTERM)
        removed = not os.path.exists("plan.json")
        if out_of_memory or removed or (kill_at is not None and time.monotonic() >= kill_at):
            kill_all(child.pid, processes)
    kill_all(child.pid, processes)  # as in a container, nothing outlives the main process
    code = child.returncode if child.returncode >= 0 else 128 - child.returncode
    with suppress(FileNotFoundError):  # the folder may have been removed
        report(started_at=started_at, ended_at=time.time(), exit_code=code, out_of_memory=out_of_memory)


if __name__ == "__main__":
    supervise(json.load(sys.stdin))
