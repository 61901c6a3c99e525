"""Waits for a workload, or follows its log, through short breaks in the connection."""

import sys
import time
from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import quote

from turnwell.cli.output import say, standing
from turnwell.connection import Connection, Unreachable

FINAL = ("succeeded", "failed", "cancelled", "rejected")
PATIENCE = 60  # seconds without an answer, after which the portal counts as unreachable


def path_of(workload_id: str, action: str = "") -> str:
    return f"workloads/{quote(workload_id.strip() or ' ', safe='').replace('.', '%2E')}/{action and action + '/'}"


def until_final(portal: Connection, workload_id: str, each_time: Callable[[Any], None]) -> Any:
    """Calls `each_time` with the workload, and a last time once it has ended."""
    heard_at, pause = time.monotonic(), 0.1
    try:
        while True:
            try:
                workload = portal.call("GET", path_of(workload_id))
                each_time(workload)
                if workload["state"] in FINAL:
                    return workload
                heard_at = time.monotonic()
            except Unreachable:
                if time.monotonic() - heard_at > PATIENCE or pause == 0.1:
                    raise
            time.sleep(pause)
            pause = min(1, pause * 1.5)
    except KeyboardInterrupt:
        say(f"\nWorkload {workload_id} carries on. `turnwell cancel {workload_id}` stops it.", aside=True)
        sys.exit(1)


class Narrator:
    """Says on standard error how a workload is doing, whenever that changes."""

    def __init__(self, except_in: Collection[str]) -> None:
        self.except_in = except_in
        self.said = ""

    def __call__(self, workload: Any) -> None:
        line = f"{workload['state']}: {workload['reason']} {standing(workload, estimate=False)}".strip()
        if line != self.said and workload["state"] not in self.except_in:
            say(line, aside=True)
            self.said = line


class LogPrinter:
    def __init__(self, portal: Connection, workload_id: str, attempt: int | None, worker: int) -> None:
        self.portal, self.path, self.worker = portal, path_of(workload_id, "logs"), worker
        self.attempt, self.stays_on_attempt, self.offset = attempt, attempt is not None, 0
        self.narrate = Narrator(except_in=["running"])

    def print_new(self) -> None:
        query = {"attempt": self.attempt, "worker": self.worker, "offset": self.offset}
        with self.portal.open("GET", self.path, None, query) as response:
            self.attempt = int(response.headers["Turnwell-Attempt"]) or None
            for chunk in response.iter_bytes():
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()
                self.offset += len(chunk)

    def __call__(self, workload: Any) -> None:
        self.print_new()
        while self.attempt and self.attempt < len(workload["attempts"]) and not self.stays_on_attempt:
            self.attempt, self.offset = self.attempt + 1, 0
            say(f"--- attempt {self.attempt} ---", aside=True)
            self.print_new()
        self.narrate(workload)
