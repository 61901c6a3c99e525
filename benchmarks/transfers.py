"""Measures what moving a large file, or following a large log, adds to the memory of `turnwell demo`.

.venv/bin/python benchmarks/transfers.py [--mib 1024] [--endpoint URL] [--storage-class C --image I --kubeconfig FILE]

With an endpoint, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must hold its keys.
With a kubeconfig, the volume is a claim.
"""

import argparse
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil
from demo_footprint import demo

MIB = 2**20


def measure(what: str, portal: psutil.Process, action: Callable[[], int], size: int) -> None:
    before = peak = portal.memory_info().rss
    done = threading.Event()
    began = time.perf_counter()

    def sample() -> None:
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, portal.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    moved = action()
    done.set()
    assert moved == size, f"{what}: {moved} bytes, not {size}"
    print(f"{what}: {(peak - before) / MIB:.0f} MiB more, in {time.perf_counter() - began:.0f} s", flush=True)


def move_file(http: httpx.Client, portal: psutil.Process, source: dict[str, object], size: int) -> None:
    route = f"/api/v1/data-sources/{source['name']}/"
    piece = os.urandom(MIB)
    http.post("/api/v1/data-sources/", json=source).raise_for_status()
    while http.get(route).json()["state"] != "ready" or http.get(f"{route}files/").status_code == 503:
        time.sleep(0.5)

    def upload() -> int:
        pieces = (piece for _ in range(size // MIB))
        http.put(f"{route}file/?path=large", content=pieces, headers={"Content-Length": str(size)}).raise_for_status()
        return http.get(f"{route}files/").json()["results"][0]["size"]

    def download() -> int:
        with http.stream("GET", f"{route}file/?path=large") as response:
            return sum(map(len, response.iter_raw()))

    measure(f"Upload to a {source['name']}", portal, upload, size)
    measure(f"Download from a {source['name']}", portal, download, size)
    http.delete(f"{route}file/?path=large")


def follow_log(http: httpx.Client, size: int) -> int:
    command = ["sh", "-c", f"yes {'x' * 127} | head -c {size}"]
    key = http.post("/api/v1/workloads/", json={"project": "vision", "command": command}).json()["id"]
    offset = 0
    is_complete = False
    while not is_complete:
        with http.stream("GET", f"/api/v1/workloads/{key}/logs/?offset={offset}") as response:
            offset += sum(map(len, response.iter_raw()))
            is_complete = response.headers["Turnwell-Log-Complete"] == "true"
        time.sleep(0.2)
    return offset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024)
    for option in "--endpoint", "--kubeconfig", "--storage-class", "--image":
        parser.add_argument(option)
    options = parser.parse_args()
    size = options.mib * MIB
    arguments = ["--kubeconfig", options.kubeconfig] if options.kubeconfig else []
    os.environ["TURNWELL_HELPER_IMAGE"] = options.image or ""
    with tempfile.TemporaryDirectory() as data, demo(data, ["--still", *arguments]) as (process, http, _):
        http.headers["Authorization"] = f"Bearer {(Path(data) / 'admin.token').read_text()}"
        http.timeout = httpx.Timeout(600)
        portal = psutil.Process(process.pid)
        move_file(http, portal, {"name": "volume", "size": "10Gi", "storage_class": options.storage_class}, size)
        if options.endpoint:
            keys = {name: os.environ[f"AWS_{name.upper()}"] for name in ("access_key_id", "secret_access_key")}
            http.post("/api/v1/credentials/", json={"name": "keys", "kind": "s3", **keys}).raise_for_status()
            where = {"bucket": "benchmark", "endpoint": options.endpoint, "credential": "keys", "create": True}
            move_file(http, portal, {"name": "bucket", "kind": "bucket", **where}, size)
        if not options.kubeconfig:
            measure("Following a log", portal, lambda: follow_log(http, size), size)


if __name__ == "__main__":
    main()
