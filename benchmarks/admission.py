"""Times requests from the API to their Jobs, against creating bare Jobs, on PostgreSQL, Redis and a real API server.

eval "$(NODES=0 CONTROLLERS=0 bin/services up)"; .venv/bin/python benchmarks/admission.py
"""

import argparse
import http.client
import json
import os
import re
import secrets
import ssl
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django
import psutil
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from tests.support.cluster import GPU, IMAGE, Cluster
from tests.support.portals import Production, new_database
from tests.support.waiting import eventually

THREADS, PROJECTS, IDLE_REQUESTS = 8, 30, 40
NODE = {"cpu": "96", "memory": "768Gi", GPU: "8", "pods": "110"}
JOBS, SECRETS = "/apis/batch/v1/jobs", "/api/v1/secrets"
CONTROL_PLANE = "kube-apiserver", "etcd"


class Server:
    """The leanest client there is, since it shares the cores with what it measures."""

    def __init__(self, url: str, token: str, tls: ssl.SSLContext | None = None) -> None:
        self.address, self.tls, self.own = urlsplit(url).netloc, tls, threading.local()
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def connect(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(self.address, context=self.tls)
        return http.client.HTTPConnection(self.address)

    def post(self, path: str, body: object) -> None:
        self.own.connection = getattr(self.own, "connection", None) or self.connect()
        self.own.connection.request("POST", path, json.dumps(body).encode(), self.headers)
        reply = self.own.connection.getresponse()
        text = reply.read()
        assert reply.status == 201, text[:500]


class Arrivals(threading.Thread):
    """Notes when the API server tells of each new object."""

    def __init__(self, server: Server, path: str, installation: str) -> None:
        super().__init__(daemon=True)
        self.times, self.changed = list[float](), threading.Condition()
        brief = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
        query = f"watch=1&resourceVersion=0&timeoutSeconds=3600&labelSelector=turnwell/installation={installation}"
        self.connection = server.connect()
        self.connection.request("GET", f"{path}?{query}", headers=server.headers | brief)
        self.events = self.connection.getresponse()
        self.start()

    def run(self) -> None:
        for line in self.events:
            if line.startswith(b'{"type":"ADDED"'):
                with self.changed:
                    self.times.append(time.perf_counter())
                    self.changed.notify()

    def time_of(self, number: int) -> float:
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.times) >= number, 1800), f"only {len(self.times)} came"
        return self.times[number - 1]


def in_threads(act: Callable[[Any], object], items: Sequence[Any]) -> None:
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(act, items))


def processor_time(pid: int) -> float:
    try:
        return sum(psutil.Process(pid).cpu_times()[:2])
    except psutil.NoSuchProcess:
        return 0


def api_server(cluster: Cluster) -> Server:
    configuration, _, headers = cluster.api.credentials()
    [token] = [value.split()[-1] for value in headers.values()]
    return Server(configuration.host, token, ssl.create_default_context(cafile=configuration.ssl_ca_cert))


def floor(cluster: Cluster) -> float:
    server, name = api_server(cluster), f"floor-{secrets.token_hex(3)}"
    server.post("/api/v1/namespaces", {"metadata": {"name": name}})
    container = {"name": "main", "image": IMAGE, "command": ["true"], "resources": {"limits": {GPU: "1"}}}
    spec = {"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    path, began = f"/apis/batch/v1/namespaces/{name}/jobs", time.perf_counter()
    in_threads(lambda number: server.post(path, {"metadata": {"name": f"job-{number}"}, "spec": spec}), range(1000))
    took = time.perf_counter() - began
    remove_all(cluster, path)
    return took


def remove_all(cluster: Cluster, path: str, **query: str) -> None:
    with cluster.api.open("DELETE", path, {"propagationPolicy": "Background"}, query, timeout_seconds=600) as reply:
        reply.read()


@contextmanager
def nodes(cluster: Cluster, count: int) -> Iterator[dict[str, str]]:
    server, label = api_server(cluster), secrets.token_hex(3)
    status = {"capacity": NODE, "allocatable": NODE, "conditions": [{"type": "Ready", "status": "True"}]}

    def add(number: int) -> None:
        metadata = {"name": f"bench-{label}-{number}", "labels": {"bench": label}}
        server.post("/api/v1/nodes", {"metadata": metadata, "status": status})
        # No controller is there to take off the taint that every new node gets.
        cluster.api.call("PATCH", f"/api/v1/nodes/{metadata['name']}", {"spec": {"taints": None}})

    try:
        in_threads(add, range(count))
        yield {"bench": label}
    finally:
        remove_all(cluster, "/api/v1/nodes", labelSelector=f"bench={label}")


class Site:
    """A new production portal with room for `count` requests."""

    def __init__(self, cluster: Cluster, portal: Any, selector: dict[str, str], count: int) -> None:
        self.cluster, self.portal, admin = cluster, portal, portal.admin
        self.times_when_ready: dict[str, float] = {}
        share = {"h100": {"guaranteed": count // PROJECTS}}
        admin.apply(
            pools=[{"name": "h100", "selector": selector}],
            departments=[{"name": "research", "quota": {"h100": {"guaranteed": count}}}],
            projects=[{"name": f"p{number}", "department": "research", "quota": share} for number in range(PROJECTS)],
        )
        eventually(lambda: admin.get("usage/")["results"][0]["capacity"] >= count, 120, every=0.5)
        self.api = Server(portal.url, admin.service_account("researcher", department="research").token)

    def request(self, number: int) -> dict[str, Any]:
        return {"project": f"p{number % PROJECTS}", "image": IMAGE, "command": "true", "resources": {"gpus": 1}}

    def ready_at(self, number: int) -> float:
        """When the portal has noted the last launch, since a watch would load the API server. Then that is checked."""
        with psycopg.connect(self.portal.database, autocommit=True) as rows:
            launched = "SELECT count(launched_at) FROM workloads_attempt"
            eventually(lambda: rows.execute(launched).fetchall() == [(number,)], 1800, every=number / 20_000)
        moment, own = time.perf_counter(), f"turnwell/installation={self.portal.installation()}"
        self.times_when_ready = self.processor_times()  # the check below is no part of the cost
        for path in JOBS, SECRETS:
            assert sum(len(page["items"]) for page in self.cluster.api.pages(path, labelSelector=own)) == number
        return moment

    def single(self, count: int) -> float:
        began = time.perf_counter()
        in_threads(lambda number: self.api.post("/api/v1/workloads/", self.request(number)), range(count))
        return self.ready_at(count) - began

    def bulk(self, count: int) -> float:
        size, began = min(1000, count // THREADS), time.perf_counter()
        batches = [[self.request(n) for n in range(start, min(count, start + size))] for start in range(0, count, size)]
        in_threads(lambda batch: self.api.post("/api/v1/workloads/bulk/", batch), batches)
        return self.ready_at(count) - began

    def idle(self, count: int) -> float:
        """The median, over requests that each find the portal at rest."""
        waits, arrivals = [], Arrivals(api_server(self.cluster), JOBS, self.portal.installation())
        for number in range(IDLE_REQUESTS):
            time.sleep(0.37)
            began = time.perf_counter()
            self.api.post("/api/v1/workloads/", self.request(0))
            waits.append(arrivals.time_of(number + 1) - began)
        return statistics.median(waits)

    def processor_times(self) -> dict[str, float]:
        """Of the portal's processes, and of what they call. All of those run on this machine."""
        with psycopg.connect(self.portal.database) as rows:
            sessions = rows.execute("SELECT pid FROM pg_stat_activity WHERE datname = current_database()").fetchall()
        control_plane = [each for each in psutil.process_iter(["name"]) if each.info["name"] in CONTROL_PLANE]
        pids = {name: [each.pid] for name, each in self.portal.processes.items()} | {
            "PostgreSQL": [pid for (pid,) in sessions],
            "Redis": [self.portal.redis.process.pid],
            "the API server with etcd": [each.pid for each in control_plane],
        }
        return {name: sum(map(processor_time, group)) for name, group in pids.items()}

    def peak_memory(self, name: str) -> int:
        status = Path(f"/proc/{self.portal.processes[name].pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1024


def measure(cluster: Cluster, way: str, count: int) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as name, new_database() as database, nodes(cluster, -(-count // 8)) as selector:
        folder = Path(name)
        with Production(folder, database, cluster.portal_kubeconfig(folder / "kubeconfig")) as portal:
            site = Site(cluster, portal.start(), selector, count)
            before = site.processor_times()
            took = getattr(site, way)(count)
            after = site.times_when_ready or site.processor_times()
            spent = {name: seconds - before[name] for name, seconds in after.items()}
            memory = {name: f" and {site.peak_memory(name)} MiB" for name in portal.processes}
            costs = ", ".join(f"{name} {seconds:.1f} s{memory.get(name, '')}" for name, seconds in spent.items())
            own = f"turnwell/installation={portal.installation()}"
        for namespace in cluster.api.items("/api/v1/namespaces", labelSelector=own):
            for group, kind in ("apis/batch/v1", "jobs"), ("api/v1", "secrets"):
                remove_all(cluster, f"/{group}/namespaces/{namespace['metadata']['name']}/{kind}")
    return took, costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["idle", "single", "bulk", "single:10000", "bulk:10000"]
    parser.add_argument("runs", nargs="*", default=every, help=f"of {', '.join(every)}")
    cluster = Cluster(os.environ["TURNWELL_TEST_KUBECONFIG"])
    for run in parser.parse_args().runs:
        way, _, count = run.partition(":")
        bare = floor(cluster)
        took, costs = measure(cluster, way, int(count or 1000))
        figure = f"{took * 1000:.0f} ms" if way == "idle" else f"{took:.1f} s, {took / bare:.1f} times the floor"
        print(f"{run}: {figure}. The floor: {bare:.2f} s. Processor time and peak memory: {costs}.", flush=True)


if __name__ == "__main__":
    main()
