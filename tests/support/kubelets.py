"""Simulated kubelets for pretend nodes. They run what the control plane binds to them, and keep their own record."""

import json
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf

from tests.support.cluster import GPU, IMAGE, stamp
from workloads.backends.kubernetes.api import ApiConflict, ApiNotFound
from workloads.backends.kubernetes.names import ATTEMPT_LABEL, INSTALLATION_LABEL, WORKLOAD_LABEL, object_path
from workloads.backends.kubernetes.status import member_index
from workloads.backends.kubernetes.watch import iter_lines


@dataclass
class Run:
    """A pod whose container has started. Its variables RUNS_FOR and EXITS_WITH say what that does."""

    pod: dict
    began: float
    due: float
    exit_code: int
    began_at: str
    ended: float = inf
    was_stopped: bool = False

    @property
    def workload(self):
        return self.pod["metadata"]["labels"][WORKLOAD_LABEL]

    @property
    def attempt(self):
        return self.pod["metadata"]["labels"][ATTEMPT_LABEL]

    @property
    def member(self):
        return self.attempt, member_index(self.pod)

    @property
    def node(self):
        return self.pod["spec"]["nodeName"]

    @property
    def gpus(self):
        return int(self.pod["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0))


class Kubelets:
    def __init__(self, pretend, installation, count):
        self.api, self.selector = pretend.api, f"{INSTALLATION_LABEL}={installation}"
        self.pods, self.runs, self.errors = {}, {}, []  # by uid
        self.jobs_made = Counter()  # by name
        self.finished = set()  # workloads whose programs end now, or as soon as they start
        self.closing = threading.Event()
        address = pretend.cluster.own_address()
        self.server = ThreadingHTTPServer((address, 0), _Logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # the API server does not check a kubelet's certificate
        tls.load_cert_chain(pretend.cluster.folder / "api.crt", pretend.cluster.folder / "api.key")
        self.server.socket, self.server.kubelets = tls.wrap_socket(self.server.socket, server_side=True), self
        reach = {
            "addresses": [{"type": "InternalIP", "address": address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server.server_port}},
        }
        for _ in range(count):
            self.api.call("PATCH", f"/api/v1/nodes/{pretend.add()}/status", {"status": reach})
        for target, *arguments in (
            (self.server.serve_forever,),
            (self._watch, "/api/v1/pods", self._note_pod),
            (self._watch, "/apis/batch/v1/jobs", self._note_job),
            (self._work,),
        ):
            threading.Thread(target=self._guarded, args=[target, *arguments], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
        assert self.errors == []

    def runs_of(self, workload):
        return [run for run in list(self.runs.values()) if run.workload == workload]

    def _guarded(self, target, *arguments):
        try:
            target(*arguments)
        except Exception as error:
            self.errors.append(repr(error))

    def _watch(self, path, note):
        """A gap would leave a hole in the record, and so is an error."""
        version = self.api.call("GET", path, labelSelector=self.selector)["metadata"]["resourceVersion"]
        while not self.closing.is_set():
            query = {"watch": 1, "resourceVersion": version, "labelSelector": self.selector, "timeoutSeconds": 20}
            with self.api.open("GET", path, None, query | {"allowWatchBookmarks": "true"}, 60) as response:
                for event in map(json.loads, iter_lines(response)):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        note(event["type"], event["object"])

    def _note_job(self, change, job):
        self.jobs_made[job["metadata"]["name"]] += change == "ADDED"

    def _note_pod(self, change, pod):
        if change == "DELETED":
            self.pods.pop(pod["metadata"]["uid"], None)
        elif pod["spec"].get("nodeName"):
            self.pods[pod["metadata"]["uid"]] = pod

    def _work(self):
        ended, gone = set(), set()
        while not self.closing.wait(0.05):
            for uid, pod in list(self.pods.items()):
                is_deleted, run = "deletionTimestamp" in pod["metadata"], self.runs.get(uid)
                is_stopped = is_deleted or "activeDeadlineSeconds" in pod["spec"]
                with suppress(ApiNotFound, ApiConflict):
                    if uid in ended:
                        if is_deleted and uid not in gone:
                            gone.add(uid)
                            self.api.call("DELETE", object_path("pods", pod), {"gracePeriodSeconds": 0})
                    elif is_stopped or (run and (time.time() >= run.due or run.workload in self.finished)):
                        ended.add(uid)
                        self._end(pod, run, is_stopped=is_stopped, is_deleted=is_deleted)
                    elif not run and self._has_its_secret(pod):
                        self._start(pod)

    def _has_its_secret(self, pod):
        wanted = (each.get("valueFrom", {}).get("secretKeyRef") for each in pod["spec"]["containers"][0]["env"])
        names = {each["name"] for each in wanted if each}
        return all(self.api.find(f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets/{n}") for n in names)

    def _start(self, pod):
        env = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
        run = Run(pod, time.time(), time.time() + float(env["RUNS_FOR"]), int(env.get("EXITS_WITH", 0)), stamp())
        self.runs[pod["metadata"]["uid"]] = run
        self._report(pod, "Running", {"running": {"startedAt": run.began_at}})

    def _end(self, pod, run, *, is_stopped, is_deleted):
        why = {"reason": "DeadlineExceeded"} if is_stopped and not is_deleted else {}
        if not run:
            return self._report(pod, "Failed", {"waiting": {"reason": "ContainerCreating"}}, **why)
        run.ended, run.was_stopped, run.exit_code = time.time(), is_stopped, 143 if is_stopped else run.exit_code
        state = {"exitCode": run.exit_code, "startedAt": run.began_at, "finishedAt": stamp()}
        return self._report(pod, "Failed" if run.exit_code else "Succeeded", {"terminated": state}, **why)

    def _report(self, pod, phase, state, **status):
        container = {"name": "main", "image": IMAGE, "imageID": "", "ready": False, "restartCount": 0, "state": state}
        body = {"status": {"phase": phase, "containerStatuses": [container], **status}}
        self.api.call("PATCH", f"{object_path('pods', pod)}/status", body)


class _Logs(BaseHTTPRequestHandler):
    """Each container writes the key of its attempt."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name, runs = self.path.split("/")[3], list(self.server.kubelets.runs.values())
        body = "".join(f"{run.began_at} {run.attempt}\n" for run in runs if run.pod["metadata"]["name"] == name)
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
