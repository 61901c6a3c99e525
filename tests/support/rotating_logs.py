"""A stand-in API server whose pods' logs behave as a kubelet's do when they are rotated."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from tests.support.mock_api import Handler, MockApi
from workloads.backends.kubernetes.names import INDEX_ANNOTATION

SECOND = 10**9


def rfc3339(nanoseconds):
    return f"{datetime.fromtimestamp(nanoseconds // SECOND, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds % SECOND:09}Z"


@dataclass
class Container:
    pod: dict
    files: list = field(default_factory=lambda: [[]])  # of (stamp, bytes). Only the last is served
    clock: int = field(default_factory=time.time_ns)
    has_ended: bool = False
    streams: int = 0  # those that have caught up, and wait for more
    requests: int = 0
    misses_rotations: bool = False  # as a stream does that had not caught up when the file was rotated
    error: bytes = b""  # what a stream says in place of waiting

    def write(self, text, after=0.001):
        for line in text.encode().splitlines(keepends=True):
            self.clock += int(after * SECOND)
            self.files[-1].append((self.clock, line))
            after = 0.00001

    def rotate(self):
        self.files.append([])

    def end(self):
        self.has_ended = True
        self.pod["status"]["containerStatuses"][0]["state"] = {"terminated": {"finishedAt": rfc3339(self.clock)}}


class RotatingApi(MockApi):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.containers = {}
        self.counting = threading.Lock()

    def run(self, worker=0):
        name = f"pod-{worker}"
        metadata = {"name": name, "namespace": "n", "annotations": {INDEX_ANNOTATION: str(worker)}}
        running = {"containerStatuses": [{"name": "main", "state": {"running": {}}}]}
        self.containers[name] = Container(self.add("pods", {"metadata": metadata, "status": running}))
        return self.containers[name]

    def delete(self, container):
        self.objects["pods"].remove(container.pod)
        del self.containers[container.pod["metadata"]["name"]]
        container.has_ended = True


class _Handler(Handler):
    def do_GET(self):
        address = urlsplit(self.path)
        if not address.path.endswith("/log"):
            return super().do_GET()
        container = self.server.containers.get(address.path.split("/")[-2])
        if not container:
            return self.answer({"message": "not found"}, 404)
        query = parse_qs(address.query)
        since = int(datetime.fromisoformat(query["sinceTime"][0]).timestamp()) * SECOND if "sinceTime" in query else 0
        file = container.files[-1]
        container.requests += 1
        self.at_line_start = True
        self.answer(None)
        with suppress(OSError):
            sent = self.send_from(file, 0, since)
            if "follow" in query:
                self.follow(container, file, sent, since)
        return None

    def follow(self, container, file, sent, since):
        if container.error:
            self.wfile.write(container.error)
            return
        misses_rotations = container.misses_rotations
        with self.server.counting:
            container.streams += 1
        while not self.server.closing.wait(0.005):
            current, has_ended = container.files[-1], container.has_ended
            sent = self.send_from(file, sent, since)
            if current is not file and not misses_rotations:
                file, sent = current, 0
            elif has_ended:
                return

    def send_from(self, file, start, since):
        records = file[start:]
        body = bytearray()
        for stamp, text in records:
            if stamp >= since:
                body += (f"{rfc3339(stamp)} ".encode() if self.at_line_start else b"") + text
            self.at_line_start = text.endswith(b"\n")
        self.wfile.write(body)
        return start + len(records)
