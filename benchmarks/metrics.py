"""Measures how fast batched metrics are taken, beside `mlflow server`, and how fast a curve of a million points opens.

.venv/bin/python benchmarks/metrics.py --postgres postgres://USER@HOST:PORT --mlflow PATH/bin/mlflow

It makes one new database, which both servers use, and drops it afterwards. MLflow needs psycopg2 beside it.
"""

import argparse
import json
import math
import os
import secrets
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psycopg
from demo_footprint import demo
from playwright.sync_api import sync_playwright

BATCH = 1000  # MLflow's largest
ROUNDS, BATCHES = 5, 20
MILLION = 1_000_000


def points_a_second(http: httpx.Client, run: str, names: list[str], start: int, batches: int) -> float:
    """One batch after another, as a training script sends them."""
    now, bodies = int(time.time() * 1000), []
    for first in range(start, start + batches * BATCH, BATCH):
        steps = ((index // len(names), names[index % len(names)]) for index in range(first, first + BATCH))
        metrics = [
            {"key": name, "value": 1 / (1 + step / 1e4) + math.sin(step) / 50, "step": step, "timestamp": now + step}
            for step, name in steps
        ]
        bodies.append(json.dumps({"run_id": run, "metrics": metrics}))
    began = time.perf_counter()
    for body in bodies:
        headers = {"Content-Type": "application/json"}
        http.post("/api/2.0/mlflow/runs/log-batch", content=body, headers=headers).raise_for_status()
    return batches * BATCH / (time.perf_counter() - began)


@contextmanager
def mlflow_server(program: str, database: str, folder: str) -> Iterator[tuple[httpx.Client, str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    store = database.replace("postgres://", "postgresql+psycopg2://")
    command = [program, "server", "--backend-store-uri", store, "--port", str(port), "--workers", "1"]
    env = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with Path(folder, "mlflow.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    made = http.post("/api/2.0/mlflow/runs/create", json={"experiment_id": "0"}).raise_for_status()
                    break
                time.sleep(0.5)
            else:
                raise SystemExit(Path(folder, "mlflow.log").read_text())
            yield http, made.json()["run"]["info"]["run_id"]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def start_run(http: httpx.Client, data: str) -> str:
    """Leaves the workload's own token on the client."""
    http.headers["Authorization"] = f"Bearer {Path(data, 'admin.token').read_text()}"
    request = {"project": "llm", "command": ["sh", "-c", "echo $MLFLOW_TRACKING_TOKEN | fold -w 20; exec sleep 3600"]}
    key = http.post("/api/v1/workloads/", json=request).raise_for_status().json()["id"]
    while not (token := http.get(f"/api/v1/workloads/{key}/logs/").text.replace("\n", "")):  # whole, it would be masked
        time.sleep(0.2)
    http.headers["Authorization"] = f"Bearer {token}"
    return key


def open_curve(link: str, address: str) -> list[float]:
    times = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(link)
        for _ in range(ROUNDS):
            began = time.perf_counter()
            page.goto(address)
            page.locator("polyline").first.wait_for()
            times.append(time.perf_counter() - began)
    return times


def measure(database: str, mlflow: str, data: str) -> None:
    os.environ["TURNWELL_DATABASE_URL"] = database
    with demo(data, ["--still"]) as (process, own, _):
        assert process.stdout
        link, key = next(line.strip() for line in process.stdout if "/sign-in/" in line), start_run(own, data)
        with mlflow_server(mlflow, database, data) as (other, run):
            for count in 1, 20:
                names, rates = [f"metric {index} of {count}" for index in range(count)], []
                for index in range(ROUNDS):  # in turns, so that both meet the same machine
                    start = index * BATCHES * BATCH
                    rates.append([points_a_second(*each, names, start, BATCHES) for each in ((own, key), (other, run))])
                ours, theirs = map(statistics.median, zip(*rates, strict=True))
                print(
                    f"{count} metrics in a batch: Turnwell {ours:,.0f} points a second, MLflow {theirs:,.0f}",
                    flush=True,
                )
        print(f"A million points: {points_a_second(own, key, ['loss'], 0, MILLION // BATCH):,.0f} a second")
        stored = own.get("/api/2.0/mlflow/runs/get", params={"run_id": key}).json()["run"]["data"]["metrics"]
        assert max(metric["step"] for metric in stored) == MILLION - 1
        times = open_curve(link, f"{own.base_url}/workloads/{key}/results/?metric=loss")
        print(
            f"Their curve opens in Chromium in {times[0]:.2f} s at first, and a median {statistics.median(times):.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", required=True)
    parser.add_argument("--mlflow", required=True)
    options, name = parser.parse_args(), f"metrics_{secrets.token_hex(4)}"
    with (
        psycopg.connect(f"{options.postgres}/postgres", autocommit=True) as server,
        tempfile.TemporaryDirectory() as data,
    ):
        server.execute(f"CREATE DATABASE {name}")
        try:
            measure(f"{options.postgres}/{name}", options.mlflow, data)
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


if __name__ == "__main__":
    main()
