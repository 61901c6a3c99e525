"""Lists and watches a cluster's nodes, pods, Jobs and DRA objects, through silence and broken connections."""

import io
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from urllib3 import BaseHTTPResponse

from quotas.specs.node_reports import NodeReport
from workloads.backends.kubernetes.api import ApiExpired, ApiThrottled, Json, KubernetesApi, error_for_status
from workloads.backends.kubernetes.device_objects import (
    Claim,
    DeviceClass,
    Slice,
    allocated_claim,
    device_class,
    resource_slice,
)
from workloads.backends.kubernetes.device_supply import DeviceSupply
from workloads.backends.kubernetes.names import (
    ALL_JOBS_PATH,
    ALL_PODS_PATH,
    ALL_RESOURCE_CLAIMS_PATH,
    ATTEMPT_LABEL,
    DEVICE_CLASSES_PATH,
    INSTALLATION_LABEL,
    RESOURCE_SLICES_PATH,
    job_name,
)
from workloads.backends.kubernetes.nodes import ForeignPod, foreign_pod, node_report, preempts_below, with_foreign_pods
from workloads.backends.protocol import BackendError, Denied, WatchListener

WATCH_SECONDS = 30  # the server ends each watch after this long
SILENCE_SECONDS = 40  # so a connection that is silent for longer is dead
RETRY_SECONDS = 2
CONTACT_SECONDS = 10
NODE_REPORT_SECONDS = 0.5
# The devices of NVIDIA's ComputeDomains are no GPUs, and are claimed and freed with every gang.
_WITHOUT_CHANNELS = "spec.driver!=compute-domain.nvidia.com"

logger = logging.getLogger(__name__)


class AttemptDigest(NamedTuple):
    """Stands for a pod or a Job of one of this installation's attempts."""

    key: str
    state: object  # changes whenever the attempt should be reconciled


# As much of an object as is needed to tell whether a change to it matters.
Digest = AttemptDigest | NodeReport | ForeignPod | DeviceClass | Slice | Claim


class Reflector(threading.Thread):
    """Keeps a digest of every object of one kind, and tells the `Watch` of each digest that changes."""

    def __init__(self, watch: "Watch", path: str, digest_of: Callable[[Json], Digest | None], **query: str) -> None:
        super().__init__(name=f"watch {path}", daemon=True)
        self.watch = watch
        self.path = path
        self.digest_of = digest_of
        self.query = query
        self.digests: dict[str, Digest] = {}  # by uid
        self.error: str | None = None  # None until the first list, and then empty while all is well
        self.contact_at = 0.0
        self.version = ""  # the last resource version that the server gave. Empty while a list is needed

    def run(self) -> None:
        stopping = self.watch.stopping
        while not stopping.is_set():
            try:
                if self.version:
                    self._watch()
                else:
                    self._list()
            except ApiThrottled as throttled:
                # The version is kept, since listing everything again is what a busy API server needs least.
                if time.monotonic() - self.contact_at > SILENCE_SECONDS:
                    self.error = str(throttled)
                    self.watch.has_news.set()
                stopping.wait(throttled.retry_seconds)
            except ApiExpired:
                self.version = ""
                stopping.wait(0.1)
            except Exception as error:
                self.version = ""
                if isinstance(error, BackendError):
                    self.error = str(error)
                else:
                    logger.exception("The watch on %s failed, and begins again.", self.path)
                    self.error = "its answer could not be read"
                self.watch.has_news.set()
                stopping.wait(RETRY_SECONDS)

    def _list(self) -> None:
        """An object counts as deleted only once the last page is in."""
        listed: dict[str, Digest | None] = {}
        for page in self.watch.api.pages(self.path, **self.query):
            listed |= {item["metadata"]["uid"]: self.digest_of(item) for item in page.get("items") or []}
        for uid in self.digests.keys() - listed.keys():
            self._update(uid, None)
        for uid, digest in listed.items():
            self._update(uid, digest)
        self._record_contact()
        self.version = page["metadata"]["resourceVersion"]

    def _watch(self) -> None:
        """Follows one watch to its end."""
        started_at = time.monotonic()
        query = self.query | {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        with self.watch.api.open("GET", self.path, None, query, SILENCE_SECONDS) as response:
            for line in iter_lines(response):
                event = json.loads(line)
                item = event["object"]
                if event["type"] == "ERROR" and item.get("code") == 429:
                    raise ApiThrottled(item.get("details", {}).get("retryAfterSeconds"))
                if event["type"] == "ERROR":
                    raise error_for_status(item.get("code", 500), item.get("message", ""))
                self.version = item["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    digest = None if event["type"] == "DELETED" else self.digest_of(item)
                    is_own_launch = event["type"] == "ADDED" and item.get("kind") == "Job"
                    self._update(item["metadata"]["uid"], digest, notify=not is_own_launch)
                self._record_contact()
                if self.watch.stopping.is_set():
                    break
        self._record_contact()
        # A proxy that ends every watch at once must not make this a busy loop.
        self.watch.stopping.wait(max(0, 1 - (time.monotonic() - started_at)))

    def _update(self, uid: str, digest: Digest | None, *, notify: bool = True) -> None:
        with self.watch.lock:
            previous = self.digests.pop(uid, None)
            if digest is not None:
                self.digests[uid] = digest
            if notify and digest != previous:
                self.watch.record_change(previous if digest is None else digest)

    def _record_contact(self) -> None:
        was_in_contact = self.error == ""
        self.error = ""
        self.contact_at = time.monotonic()
        if not was_in_contact:
            self.watch.has_news.set()


class OptionalReflector(Reflector):
    """For a kind that an older cluster lacks, or that an older role may not read. Work goes on without it."""

    is_refused = False

    def _list(self) -> None:
        try:
            super()._list()
        except Denied:
            self._set_refused(True)
            self._record_contact()
            self.watch.stopping.wait(WATCH_SECONDS)
        else:
            self._set_refused(False)

    def _watch(self) -> None:
        try:
            super()._watch()
        except Denied:
            self.version = ""
            self.watch.stopping.wait(RETRY_SECONDS)

    def _set_refused(self, is_refused: bool) -> None:
        with self.watch.lock:
            if is_refused != self.is_refused:
                self.is_refused = is_refused
                self.watch.record_change(None)


class Watch:
    """Collects the changes that its reflectors see, and reports them to a listener from one thread."""

    def __init__(self, api: KubernetesApi, installation: str, stopping: threading.Event) -> None:
        self.api = api
        self.installation = installation
        self.stopping = stopping
        self.lock = threading.Lock()  # guards the reflectors' digests, and the changes that are not yet reported
        self.has_news = threading.Event()
        self.changed_keys: set[str] = set()
        self.nodes_changed = True
        # Only pods of a negative priority are meant to give way. A cluster's default PriorityClass can keep ours from
        # preempting even those, which the first of our pods shows.
        self.preempted_below: float = 0
        self.nodes = Reflector(self, "/api/v1/nodes", node_report)
        # A pod that ends leaves this selection, and the API server reports that as a deletion.
        live_pods = "status.phase!=Succeeded,status.phase!=Failed"
        self.pods = Reflector(self, ALL_PODS_PATH, self._pod_digest, fieldSelector=live_pods)
        own_jobs = f"{INSTALLATION_LABEL}={installation}"
        self.jobs = Reflector(self, ALL_JOBS_PATH, self._job_digest, labelSelector=own_jobs)
        self.classes = OptionalReflector(self, DEVICE_CLASSES_PATH, device_class)
        self.slices = OptionalReflector(self, RESOURCE_SLICES_PATH, resource_slice, fieldSelector=_WITHOUT_CHANNELS)
        others = f"{INSTALLATION_LABEL}!={installation}"
        self.claims = OptionalReflector(self, ALL_RESOURCE_CLAIMS_PATH, self._claim_digest, labelSelector=others)
        self.device_supply = DeviceSupply()
        self.reflectors = (self.nodes, self.pods, self.jobs, self.classes, self.slices, self.claims)

    def run(self, listener: WatchListener) -> None:
        for reflector in self.reflectors:
            reflector.start()
        reported_error: str | None = None  # what the listener was last told of the contact
        contact_reported_at = 0.0
        nodes_reported_at = 0.0
        while not self.stopping.is_set():
            self.has_news.wait(NODE_REPORT_SECONDS)
            self.has_news.clear()
            now = time.monotonic()
            error = next((reflector.error for reflector in self.reflectors if reflector.error), "")
            if not error and any(reflector.error is None for reflector in self.reflectors):
                continue  # a first list is still under way
            try:
                # Reports of nodes are throttled, except for the one that must come before a report of contact.
                may_report_nodes = reported_error != "" or now - nodes_reported_at >= NODE_REPORT_SECONDS
                if not error and self.nodes_changed and may_report_nodes:
                    nodes_reported_at = now
                    self.report_nodes(listener)
                contact_at = min(reflector.contact_at for reflector in self.reflectors)
                if error != reported_error or contact_at > contact_reported_at + CONTACT_SECONDS:
                    listener.on_contact(error)
                    reported_error = error
                    contact_reported_at = now
                if not error:  # nothing would be done about a change until the whole cluster answers again
                    self.report_attempts(listener)
            except Exception:
                logger.exception("A change in the cluster could not be recorded. It is tried again.")
                self.nodes_changed = True
                reported_error = None
                self.stopping.wait(RETRY_SECONDS)

    def record_change(self, digest: Digest | None) -> None:
        """The caller holds `lock`."""
        if isinstance(digest, AttemptDigest):
            self.changed_keys.add(digest.key)
        else:
            self.nodes_changed = True
        self.has_news.set()

    def report_attempts(self, listener: WatchListener) -> None:
        """Keys that the listener fails to take are kept for the next report."""
        with self.lock:
            keys = self.changed_keys
            self.changed_keys = set()
        if not keys:
            return
        try:
            listener.on_attempts_changed(keys)
        except Exception:
            with self.lock:
                self.changed_keys |= keys
            raise

    def report_nodes(self, listener: WatchListener) -> None:
        with self.lock:
            self.nodes_changed = False
            reports = [digest for digest in self.nodes.digests.values() if isinstance(digest, NodeReport)]
            foreign_pods = [digest for digest in self.pods.digests.values() if isinstance(digest, ForeignPod)]
            classes = [digest for digest in self.classes.digests.values() if isinstance(digest, DeviceClass)]
            slices = [digest for digest in self.slices.digests.values() if isinstance(digest, Slice)]
            claims = [digest for digest in self.claims.digests.values() if isinstance(digest, Claim)]
            if self.classes.is_refused or self.slices.is_refused or self.claims.is_refused:
                slices = []  # without all three, devices that are taken could count as free
        supply = self.device_supply
        supply.update(classes, slices, claims)
        pods = supply.add_to_pods(foreign_pods, self.preempted_below)
        listener.on_nodes_changed(with_foreign_pods(supply.add_to_nodes(reports), pods, self.preempted_below))

    def _attempt_key(self, item: Json) -> str | None:
        labels = item["metadata"].get("labels", {})
        return labels.get(ATTEMPT_LABEL) if labels.get(INSTALLATION_LABEL) == self.installation else None

    def _pod_digest(self, pod: Json) -> Digest | None:
        key = self._attempt_key(pod)
        if key is None:
            return foreign_pod(pod)
        if preempts_below(pod) < self.preempted_below:
            with self.lock:
                self.preempted_below = preempts_below(pod)
                self.nodes_changed = True
        return AttemptDigest(key, pod["metadata"]["resourceVersion"])

    def _claim_digest(self, item: Json) -> Claim | None:
        """A fabric's claims for our own pods come from an administrator's template, and so lack our labels."""
        claim = allocated_claim(item)
        return None if claim and claim.pod.startswith(job_name(self.installation, "")) else claim

    def _job_digest(self, job: Json) -> AttemptDigest | None:
        """A Job's counts only repeat what its pods say. Its start matters, since pods that are refused say nothing."""
        key = self._attempt_key(job)
        if key is None:
            return None
        status = job.get("status", {})
        conditions = [(condition["type"], condition["status"]) for condition in status.get("conditions") or []]
        return AttemptDigest(key, (status.get("startTime"), conditions, job["metadata"].get("deletionTimestamp")))


def iter_lines(response: BaseHTTPResponse) -> Iterator[bytes]:
    """Yields each line as soon as it has arrived. urllib3's own iteration waits for a full buffer."""
    pending = b""
    while data := response.read1(io.DEFAULT_BUFFER_SIZE * 8):
        *lines, pending = (pending + data).split(b"\n")
        yield from filter(None, lines)
