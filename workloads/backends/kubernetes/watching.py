"""Lists and watches nodes, pods and Jobs, through silence, 410 and broken connections."""

import io
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from urllib3 import BaseHTTPResponse

from workloads.backends.kubernetes import nodes
from workloads.backends.kubernetes.api import Expired, Json, KubernetesApi, error_for
from workloads.backends.kubernetes.names import ATTEMPT_LABEL, INSTALLATION_LABEL
from workloads.backends.protocol import BackendError, WatchListener

WATCH_SECONDS = 30  # the server ends each watch after this long
SILENCE_SECONDS = 40  # so a connection that says nothing for longer is dead
RETRY_SECONDS = 2
CONTACT_SECONDS = 10
NODE_REPORT_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Mirror(threading.Thread):
    """Keeps a digest of every object of one kind, and tells `Watch` of each that changes."""

    def __init__(self, watch: "Watch", path: str, digest: Callable[[Json], Any], **query: str) -> None:
        super().__init__(name=f"watch {path}", daemon=True)
        self.watch, self.path, self.digest, self.query = watch, path, digest, query
        self.objects: dict[str, Any] = {}
        self.error: str | None = None  # None until the first list, and then empty while all is well
        self.heard_at = 0.0

    def run(self) -> None:
        while not self.watch.stopping.is_set():
            try:
                version = self.relist()
                while not self.watch.stopping.is_set():
                    version = self.follow(version)
            except Expired:
                self.watch.stopping.wait(0.1)
            except Exception as error:
                if not isinstance(error, BackendError):
                    logger.exception("The watch on %s failed, and begins again.", self.path)
                self.error = str(error) if isinstance(error, BackendError) else "its answer could not be read"
                self.watch.stirred.set()
                self.watch.stopping.wait(RETRY_SECONDS)

    def relist(self) -> str:
        # Absence means something only once the last page is in.
        fresh: dict[str, Any] = {}
        for page in self.watch.api.pages(self.path, **self.query):
            fresh |= {item["metadata"]["uid"]: self.digest(item) for item in page.get("items") or []}
        for uid in self.objects.keys() - fresh.keys():
            self.update(uid, None)
        for uid, digest in fresh.items():
            self.update(uid, digest)
        self.heard()
        return page["metadata"]["resourceVersion"]

    def follow(self, version: str) -> str:
        began = time.monotonic()
        query = self.query | {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        with self.watch.api.open("GET", self.path, None, query, SILENCE_SECONDS) as response:
            for line in iter_lines(response):
                event = json.loads(line)
                item = event["object"]
                if event["type"] == "ERROR":
                    raise error_for(item.get("code", 500), item.get("message", ""))
                version = item["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    digest = None if event["type"] == "DELETED" else self.digest(item)
                    is_echo = event["type"] == "ADDED" and item.get("kind") == "Job"  # of the portal's own launch
                    self.update(item["metadata"]["uid"], digest, quietly=is_echo)
                self.heard()
                if self.watch.stopping.is_set():
                    break
        self.heard()
        # A proxy that ends every watch at once must not make this a busy loop.
        self.watch.stopping.wait(max(0, 1 - (time.monotonic() - began)))
        return version

    def update(self, uid: str, digest: Any, *, quietly: bool = False) -> None:
        with self.watch.changing:
            old = self.objects.pop(uid, None)
            if digest is not None:
                self.objects[uid] = digest
            if digest != old and not quietly:
                self.watch.note(old if digest is None else digest)

    def heard(self) -> None:
        self.error, self.heard_at = "", time.monotonic()
        self.watch.stirred.set()


def iter_lines(response: BaseHTTPResponse) -> Iterator[bytes]:
    """Each line as soon as it has arrived. urllib3's own iteration waits for a full buffer."""
    pending = b""
    while data := response.read1(io.DEFAULT_BUFFER_SIZE * 8):
        *lines, pending = (pending + data).split(b"\n")
        yield from filter(None, lines)


class Watch:
    def __init__(self, api: KubernetesApi, installation: str, stopping: threading.Event) -> None:
        self.api, self.installation, self.stopping = api, installation, stopping
        self.changing = threading.Lock()
        self.stirred = threading.Event()
        self.changed_keys: set[str] = set()
        self.nodes_changed = True
        self.nodes = Mirror(self, "/api/v1/nodes", nodes.node_report)
        # A pod that ends leaves this selection, which is reported as a deletion.
        alive = "status.phase!=Succeeded,status.phase!=Failed"
        self.pods = Mirror(
            self, "/api/v1/pods", lambda pod: self.own(pod) or nodes.foreign_pod(pod), fieldSelector=alive
        )
        self.jobs = Mirror(self, "/apis/batch/v1/jobs", self.job, labelSelector=f"{INSTALLATION_LABEL}={installation}")
        self.mirrors = self.nodes, self.pods, self.jobs

    def own(self, item: Json) -> tuple[str, str] | None:
        labels = item["metadata"].get("labels", {})
        if labels.get(INSTALLATION_LABEL) == self.installation and ATTEMPT_LABEL in labels:
            return labels[ATTEMPT_LABEL], item["metadata"]["resourceVersion"]
        return None

    def job(self, item: Json) -> tuple[object, ...] | None:
        """Its counts only repeat what its pods say. Its start is news, since pods that are refused say nothing."""
        own, status = self.own(item), item.get("status", {})
        conditions = [(each["type"], each["status"]) for each in status.get("conditions") or []]
        return own and (own[0], status.get("startTime"), conditions, item["metadata"].get("deletionTimestamp"))

    def note(self, digest: Any) -> None:
        if isinstance(digest, tuple):
            self.changed_keys.add(digest[0])
        else:
            self.nodes_changed = True

    def run(self, listener: WatchListener) -> None:
        for mirror in self.mirrors:
            mirror.start()
        told: str | None = None
        told_at = nodes_at = 0.0
        while not self.stopping.is_set():
            self.stirred.wait(NODE_REPORT_SECONDS)
            self.stirred.clear()
            now = time.monotonic()
            error = next((mirror.error for mirror in self.mirrors if mirror.error), "")
            if not error and any(mirror.error is None for mirror in self.mirrors):
                continue
            try:
                if not error and self.nodes_changed and (told != "" or now - nodes_at >= NODE_REPORT_SECONDS):
                    nodes_at = now
                    self.report_nodes(listener)
                if error != told or min(mirror.heard_at for mirror in self.mirrors) > told_at + CONTACT_SECONDS:
                    listener.contact(error)
                    told, told_at = error, now
                if error:  # nothing would be done about a change until the whole cluster answers again
                    continue
                self.report_attempts(listener)
            except Exception:
                logger.exception("A change in the cluster could not be recorded. It is tried again.")
                self.nodes_changed, told = True, None
                self.stopping.wait(RETRY_SECONDS)

    def report_attempts(self, listener: WatchListener) -> None:
        with self.changing:
            keys, self.changed_keys = self.changed_keys, set()
        try:
            if keys:
                listener.attempts(keys)
        except Exception:
            with self.changing:
                self.changed_keys |= keys
            raise

    def report_nodes(self, listener: WatchListener) -> None:
        with self.changing:
            self.nodes_changed = False
            reports = list(self.nodes.objects.values())
            tenants = [pod for pod in self.pods.objects.values() if isinstance(pod, nodes.Tenant)]
        listener.nodes(nodes.with_foreign_pods(reports, tenants))


lines_of = iter_lines  # MOVED
