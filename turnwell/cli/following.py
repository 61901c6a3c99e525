"""Waits for a workload, or follows its log, through short breaks in the connection."""

import sys
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from turnwell.cli.output import say, standing
from turnwell.connection import Connection, Unreachable, path_to

FINAL = ("succeeded", "failed", "cancelled", "rejected")
PATIENCE = 60  # seconds without an answer, after which the portal counts as unreachable


def path_of(workload_id: str, action: str = "") -> str:
    return path_to("workloads", workload_id, action)


def until_final(portal: Connection, key: str, each_time: Callable[[Any], None], noun: str = "workload") -> Any:
    """Calls `each_time` with the workload or the experiment, and a last time once it has ended."""
    heard_at, pause = time.monotonic(), 0.1
    try:
        while True:
            try:
                subject = portal.call("GET", path_to(f"{noun}s", key))
                each_time(subject)
                if subject["state"] in FINAL:
                    return subject
                heard_at = time.monotonic()
            except Unreachable:
                if time.monotonic() - heard_at > PATIENCE or pause == 0.1:
                    raise
            time.sleep(pause)
            pause = min(1, pause * 1.5)
    except KeyboardInterrupt:
        cancel = "cancel" if noun == "workload" else f"{noun} cancel"
        say(f"\n{noun.capitalize()} {key} carries on. `turnwell {cancel} {key}` stops it.", aside=True)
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
    def __init__(self, portal: Connection, workload_id: str, attempt: int | None, choice: Mapping[str, Any]) -> None:
        """`choice` has the `worker`, and what to `search` for."""
        self.portal, self.path, self.choice = portal, path_of(workload_id, "logs"), choice
        self.attempt, self.stays_on_attempt = attempt, attempt is not None
        self.offset, self.printed = "0", 0  # of what follows the offset, where an answer broke off
        self.narrate = Narrator(except_in=["running"])

    def print_new(self) -> None:
        with self.portal.open(
            "GET", self.path, None, {"attempt": self.attempt, "offset": self.offset, **self.choice}
        ) as response:
            self.attempt, received = int(response.headers["Turnwell-Attempt"]) or None, 0
            for chunk in response.iter_bytes():
                sys.stdout.buffer.write(chunk[max(0, self.printed - received) :])
                sys.stdout.buffer.flush()
                received += len(chunk)
                self.printed = max(self.printed, received)
            self.offset, self.printed = response.headers["Turnwell-Next-Offset"], 0

    def __call__(self, workload: Any) -> None:
        self.print_new()
        while self.attempt and self.attempt < len(workload["attempts"]) and not self.stays_on_attempt:
            self.attempt, self.offset = self.attempt + 1, "0"
            say(f"--- attempt {self.attempt} ---", aside=True)
            self.print_new()
        self.narrate(workload)
