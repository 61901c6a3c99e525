"""Sends the lines of the metrics file to the portal, also where the program rewrites the file."""

import json
import os
from collections.abc import Callable
from typing import IO, Any

from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.portal import Portal

MAX_LINE_BYTES = 2**20
_COMPARED = 4096  # bytes at each end of what has been read, by which a rewrite is noticed
_REWRITTEN = (
    "Its metrics file is rewritten, not appended to. Each version is read, but one that is replaced within a second "
    'may be missed. Open the file with "a" to keep every value.'
)


class MetricsFollower:
    def __init__(self, config: AgentConfig, portal: Portal, note: Callable[[str], None]) -> None:
        self.config = config
        self.portal = portal
        self.note = note
        self.offset = 0
        self.lines = 0
        self.head = self.tail = b""
        self.batch: dict[str, Any] = {}  # kept until the portal has taken it, so that it is the same if sent twice

    def send(self, *, is_last: bool) -> None:
        while self.batch or self._read(is_last):
            self.portal.call("POST", "metrics/", self.batch)
            self.batch = {}

    def _read(self, is_last: bool) -> bool:
        try:
            with open(self.config.metrics_file, "rb") as file:
                if self._was_rewritten(file):
                    self._start_again()
                file.seek(self.offset)
                data = file.read(MAX_LINE_BYTES)
                modified = os.fstat(file.fileno()).st_mtime_ns
        except OSError:
            return False
        taken, text = _whole_lines(data, is_last)
        if not taken:
            return False
        self.batch = {
            "text": text,
            "first_line": self.lines + 1,
            "timestamp": modified // 10**6,
            "earlier_steps": self.config.earlier_steps,
        }
        self.offset += len(taken)
        self.lines += text.count("\n")
        self.head = (self.head + taken)[:_COMPARED]
        self.tail = (self.tail + taken)[-_COMPARED:]
        return True

    def _was_rewritten(self, file: IO[bytes]) -> bool:
        """A file that is only shorter may be on its way to the same lines and more, so it is left alone."""
        head = file.read(len(self.head))
        file.seek(self.offset - len(self.tail))
        tail = file.read(len(self.tail))
        return not (self.head.startswith(head) and self.tail.startswith(tail))

    def _start_again(self) -> None:
        self.note(_REWRITTEN)
        self.lines += not self.tail.endswith(b"\n")
        self.offset = 0
        self.head = self.tail = b""


def _whole_lines(data: bytes, is_last: bool) -> tuple[bytes, str]:
    """The bytes that are ready, and their text. `json.dump` ends no line, and with `indent` it takes several."""
    text = data.decode("utf-8-sig", "replace")
    if _is_json_object(text):
        before, body = text[: len(text) - len(text.lstrip())], text.strip()
        return data, before + " ".join(body.split("\n")) + text[len(before) + len(body) :]
    if text.startswith(("{\n", "{\r\n")) and not is_last and len(data) < MAX_LINE_BYTES:
        return b"", ""
    lines, _, rest = data.rpartition(b"\n")
    is_all_ready = (is_last and len(data) < MAX_LINE_BYTES) or (not lines and len(rest) == MAX_LINE_BYTES)
    taken = data if is_all_ready or _is_json_object(rest) else data[: len(data) - len(rest)]
    return taken, taken.decode("utf-8-sig", "replace")


def _is_json_object(text: str | bytes) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


MAX_LINE = MAX_LINE_BYTES  # MOVED
