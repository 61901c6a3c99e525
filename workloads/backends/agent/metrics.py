"""Sends the lines of the metrics file to the portal, also where the program rewrites the file."""

import json
import os
from collections.abc import Callable
from typing import IO

from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.portal_client import PortalClient

MAX_LINE_BYTES = 2**20
_COMPARED_BYTES = 4096  # at each end of what has been read. A rewrite is noticed by a change in them
_REWRITE_NOTE = (
    "Its metrics file is rewritten, not appended to. Each version is read, but one that is replaced within a second "
    'may be missed. Open the file with "a" to keep every value.'
)


class MetricsFollower:
    def __init__(self, config: AgentConfig, portal: PortalClient, add_note: Callable[[str], None]) -> None:
        self.config = config
        self.portal = portal
        self.add_note = add_note
        self.offset = 0
        self.line_count = 0
        self.head = b""
        self.tail = b""
        self.batch: dict[str, str | int] = {}  # kept until the portal has taken it, so that a retry sends the same

    def send(self, *, is_last: bool) -> None:
        while self.batch or self._read_batch(is_last=is_last):
            self.portal.call("POST", "metrics/", self.batch)
            self.batch = {}

    def _read_batch(self, *, is_last: bool) -> bool:
        """Returns whether the file had anything new."""
        try:
            with open(self.config.metrics_file, "rb") as file:
                if self._was_rewritten(file):
                    self._rewind()
                file.seek(self.offset)
                data = file.read(MAX_LINE_BYTES)
                modified_ns = os.fstat(file.fileno()).st_mtime_ns
        except OSError:
            return False
        consumed, text = _complete_lines(data, is_last=is_last)
        if not consumed:
            return False
        self.batch = {
            "text": text,
            "first_line": self.line_count + 1,
            "timestamp": modified_ns // 10**6,
            "earlier_steps": self.config.earlier_steps,
        }
        self.offset += len(consumed)
        self.line_count += text.count("\n")
        self.head = (self.head + consumed)[:_COMPARED_BYTES]
        self.tail = (self.tail + consumed)[-_COMPARED_BYTES:]
        return True

    def _was_rewritten(self, file: IO[bytes]) -> bool:
        """A file that is merely shorter does not count, since it may be on its way to the same lines and more."""
        head = file.read(len(self.head))
        file.seek(self.offset - len(self.tail))
        tail = file.read(len(self.tail))
        return not (self.head.startswith(head) and self.tail.startswith(tail))

    def _rewind(self) -> None:
        self.add_note(_REWRITE_NOTE)
        if not self.tail.endswith(b"\n"):
            self.line_count += 1
        self.offset = 0
        self.head = b""
        self.tail = b""


def _complete_lines(data: bytes, *, is_last: bool) -> tuple[bytes, str]:
    """The bytes that are ready to send, and their text. `json.dump` ends no line, and with `indent` writes several."""
    text = data.decode("utf-8-sig", "replace")
    if _is_json_object(text):
        body = text.strip()
        return data, text.replace(body, body.replace("\n", " "), 1)
    has_read_all = len(data) < MAX_LINE_BYTES
    if text.startswith(("{\n", "{\r\n")) and has_read_all and not is_last:
        return b"", ""  # an indented object is still being written
    lines, _, last_line = data.rpartition(b"\n")
    is_one_long_line = not lines and len(last_line) == MAX_LINE_BYTES
    if (is_last and has_read_all) or is_one_long_line or _is_json_object(last_line):
        return data, text
    consumed = data.removesuffix(last_line)
    return consumed, consumed.decode("utf-8-sig", "replace")


def _is_json_object(text: str | bytes) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
