"""Measures a warm `turnwell demo`: the time until /healthz answers, and its memory and CPU while idle.

.venv/bin/python benchmarks/demo_footprint.py [--starts 5] [--idle 60] [DEMO ARGS]
"""

import argparse
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import psutil

PAGES = "/", "/workloads/", "/workloads/new/", "/approvals/", "/organisation/"


@contextmanager
def demo(data: str, arguments: list[str]) -> Iterator[tuple["subprocess.Popen[str]", httpx.Client, float]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "turnwell", "demo", "--port", str(port), "--data", data, *arguments]
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, follow_redirects=True) as http:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    http.get("/healthz").raise_for_status()
                    break
                time.sleep(0.02)
            else:
                sys.exit("The demo did not start.")
            yield process, http, time.perf_counter() - began
        finally:
            process.terminate()
            process.wait()


def use(process: "subprocess.Popen[str]", http: httpx.Client) -> None:
    """Signs in and opens the main pages, so that what they load is counted."""
    assert process.stdout
    http.get(next(line.strip() for line in process.stdout if "/sign-in/" in line)).raise_for_status()
    for page in PAGES:
        http.get(page).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--idle", type=int, default=60, help="seconds")
    options, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as data:
        seconds = []
        for _ in range(1 + options.starts):
            with demo(data, arguments) as (_, _, ready):
                seconds.append(ready)
        first, *warm = seconds
        print(f"first start  {first:.1f} s")
        print(f"warm start   {statistics.median(warm):.1f} s (median of {len(warm)}; slowest {max(warm):.1f} s)")
        with demo(data, arguments) as (process, http, _):
            use(process, http)
            watched = psutil.Process(process.pid)
            percent = watched.cpu_percent(options.idle)
            own, *examples = (each.memory_info().rss / 2**20 for each in [watched, *watched.children(recursive=True)])
        print(f"the portal   {own:.0f} MiB resident, {percent:.1f}% of a core over {options.idle} s")
        print(f"its work     {sum(examples):.0f} MiB resident in {len(examples)} processes")


if __name__ == "__main__":
    main()
