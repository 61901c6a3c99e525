"""Stores and restores a checkpoint through a real agent and portal, beside a direct copy to the same store.

.venv/bin/python benchmarks/storage.py [--endpoint URL] [--mib 2048] [--files 20000] [--rounds 3]

With an endpoint the store is a bucket, and AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must hold its keys. The direct
copy is then boto3's transfer manager, as in `aws s3 cp --recursive`. Without one it is `cp -r` and `sync`.
"""

import argparse
import filecmp
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import boto3
import httpx
import psutil
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from demo_footprint import demo

from workloads.backends.agent.agent import Agent
from workloads.backends.agent.config import AgentConfig

MIB = 2**20
BUCKET = "benchmark"


class EndedProgram:
    def pids(self) -> list[int]:
        return []

    def is_running(self) -> bool:
        return False


@dataclass(frozen=True)
class Timing:
    direct: float
    agent: float
    portal_cpu: float


class DirectCopy:
    def __init__(self, endpoint: str | None, folder: Path) -> None:
        self.folder = folder
        self.s3 = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1") if endpoint else None
        self.names: list[str] = []
        if self.s3:
            self.s3.create_bucket(Bucket=BUCKET)

    def store(self, source: Path) -> None:
        if not self.s3:
            subprocess.run(["cp", "-r", source, self.folder], check=True)
            os.sync()
            return
        self.names = [str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()]
        with create_transfer_manager(self.s3, TransferConfig()) as manager:
            for future in [manager.upload(str(source / name), BUCKET, f"direct/{name}") for name in self.names]:
                future.result()

    def restore(self, target: Path) -> None:
        if not self.s3:
            subprocess.run(["cp", "-r", self.folder, target], check=True)
            return
        for folder in {(target / name).parent for name in self.names}:
            folder.mkdir(parents=True, exist_ok=True)
        with create_transfer_manager(self.s3, TransferConfig()) as manager:
            for future in [manager.download(BUCKET, f"direct/{name}", str(target / name)) for name in self.names]:
                future.result()


def write_checkpoint(folder: Path, files: int, size: int) -> None:
    for number in range(files):
        place = folder / "step-1" / f"part{number // 500}" / f"tensor{number}"
        place.parent.mkdir(parents=True, exist_ok=True)
        with place.open("wb") as file:
            file.writelines(os.urandom(min(MIB, size - start)) for start in range(0, size, MIB))


def seconds_for(action: Callable[[], object]) -> float:
    os.sync()
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def one_round(http: httpx.Client, portal: psutil.Process, direct: DirectCopy, source: Path) -> tuple[Timing, Timing]:
    """The agent runs in this process, with the token of a workload that only sleeps."""
    request = {"project": "vision", "script": "echo $MLFLOW_TRACKING_TOKEN | fold -w 20; sleep 3600"}
    key = http.post("/api/v1/workloads/", json=request).json()["id"]
    while not (token := http.get(f"/api/v1/workloads/{key}/logs/").text.replace("\n", "")):  # whole, it would be masked
        time.sleep(0.2)

    def agent_for(folder: Path, *, restores: bool) -> Agent:
        state = tempfile.mkdtemp(dir=source.parent)
        url = str(http.base_url).rstrip("/")
        return Agent(
            AgentConfig(state, state, 0, 60, url=url, token=token, restores=restores, checkpoint_dir=str(folder))
        )

    def store() -> None:
        agent = agent_for(source, restores=False)
        agent.make_savers()
        failure = agent.run(EndedProgram()).failure
        assert not failure, failure

    def restore() -> None:
        restored.mkdir()
        failure = agent_for(restored, restores=True).restore()
        assert not failure, failure

    def timing(copy: Callable[[], None], through_agent: Callable[[], None]) -> Timing:
        copying = seconds_for(copy)
        cpu_before = sum(portal.cpu_times()[:2])
        return Timing(copying, seconds_for(through_agent), sum(portal.cpu_times()[:2]) - cpu_before)

    restored = source.with_name("restored")
    copied = source.with_name("copied")
    storing = timing(lambda: direct.store(source), store)
    restoring = timing(lambda: direct.restore(copied), restore)
    for path in (path for path in source.rglob("*") if path.is_file()):
        assert filecmp.cmp(path, restored / path.relative_to(source), shallow=False), path
    for folder in restored, copied, direct.folder:
        shutil.rmtree(folder, ignore_errors=True)
    http.post(f"/api/v1/workloads/{key}/cancel/")
    return storing, restoring


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--endpoint")
    for option, default in ("--mib", 2048), ("--files", 20_000), ("--rounds", 3):
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    if options.endpoint:
        login = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}@"
        os.environ["TURNWELL_CHECKPOINT_BUCKET"] = f"{options.endpoint.replace('://', f'://{login}')}/{BUCKET}/portal"
    cases = {
        f"{options.mib:,} MiB in one file": (1, options.mib * MIB),
        f"{options.files:,} files": (options.files, 4096),
    }
    with tempfile.TemporaryDirectory() as top, demo(f"{top}/data", ["--still"]) as (process, http, _):
        http.headers["Authorization"] = f"Bearer {Path(top, 'data', 'admin.token').read_text()}"
        portal = psutil.Process(process.pid)
        direct = DirectCopy(options.endpoint, Path(top, "direct"))
        for name, (files, size) in cases.items():
            source = Path(top, "source")
            write_checkpoint(source, files, size)
            rounds = [one_round(http, portal, direct, source) for _ in range(options.rounds)]
            for verb, timings in zip(("Storing", "Restoring"), zip(*rounds, strict=True), strict=True):
                ours = statistics.median(timing.agent for timing in timings)
                theirs = statistics.median(timing.direct for timing in timings)
                cpu = statistics.median(timing.portal_cpu for timing in timings)
                print(
                    f"{verb} {name}: {ours:.2f} s, {ours / theirs:.2f} x the copy's {theirs:.2f} s; portal {cpu:.2f} s"
                )
            shutil.rmtree(source)


if __name__ == "__main__":
    main()
