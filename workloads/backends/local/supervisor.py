"""Runs one worker, in a process of its own, so that the worker and its result outlive the portal.

It works in the worker's folder. It reads its orders from standard input, writes `log` and `status.json`, obeys a file
called `stop`, and kills the worker when `plan.json` goes. It is also the worker's courier, until `abandoned` appears.
While it lives it holds the lock on `alive`, which it inherits. So nobody has to trust a recorded process id.
"""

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

from workloads.backends.courier import Courier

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


def in_background(action: Callable[[], object]) -> threading.Thread:
    (thread := threading.Thread(target=action, daemon=True)).start()
    return thread


def failure_to_restore(courier: Courier) -> str:
    failures: list[str] = []
    restoring = in_background(lambda: failures.append(courier.restore()))
    while restoring.is_alive() and os.path.exists("plan.json") and not os.path.exists("stop"):
        restoring.join(TICK)
    return failures[0] if failures else "it was stopped while its checkpoints were being fetched"


def supervise(plan: dict[str, Any]) -> None:
    courier = plan["courier"] and Courier(plan["env"], plan["courier"]["worker"])
    failure = next(filter(None, map(failure_of, plan["steps"])), None)
    if not failure and courier and plan["courier"]["restores"]:
        failure = failure_to_restore(courier)
    if failure:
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

    has_ended = threading.Event()
    carrying = courier and in_background(lambda: courier.run(lambda: not has_ended.is_set(), has_ended.wait))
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
    has_ended.set()
    result = {"started_at": started_at, "exit_code": code, "out_of_memory": out_of_memory}
    while carrying and carrying.is_alive() and os.path.exists("plan.json") and not os.path.exists("abandoned"):
        carrying.join(TICK)
    with suppress(FileNotFoundError):  # the folder may have been removed
        report(**result, ended_at=time.time(), note=" ".join(courier.notes) if courier else "")


if __name__ == "__main__":
    supervise(json.load(sys.stdin))
