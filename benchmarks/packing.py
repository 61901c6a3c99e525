"""How full `turnwell simulate` gets Alibaba's cluster when tasks arrive and none ends (Weng et al., ATC 2023).

TURNWELL_TEST_DATA=../shared/data .venv/bin/python benchmarks/packing.py

The scorer, which lies beside the data and shares no code with Turnwell, draws each seed's tasks and checks the runs.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(10), help="default: 0 to 9")
    parser.add_argument("--data", type=Path, default=os.environ.get("TURNWELL_TEST_DATA"), help="holds alibaba/")
    options = parser.parse_args()
    if not options.data:
        parser.error("Give --data, or set TURNWELL_TEST_DATA.")
    scores = [measure(seed, options.data.resolve()) for seed in options.seeds]
    print(f"Mean: {fmean(scores):.2f}% of the GPUs allocated, from {min(scores):.2f} to {max(scores):.2f}%")


def measure(seed: int, data: Path) -> float:
    scorer = [sys.executable, str(data.parent / "tools" / "score-packing")]
    simulate = [sys.executable, "-m", "turnwell", "simulate", "--nodes", str(data / "alibaba" / "nodes.csv")]
    with tempfile.TemporaryDirectory() as folder:
        run([*scorer, "make", str(seed), folder])
        before = children_seconds()
        run([*simulate, f"--site={folder}/site.yaml", f"--jobs={folder}/jobs.csv", f"--runs={folder}/runs.csv"])
        seconds = children_seconds() - before
        score = float(run([*scorer, "score", folder]))
    print(f"Seed {seed}: {score:.2f}%, in {seconds:.1f} s of processor time", flush=True)
    return score


def run(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
