"""Times `turnwell --help` and `turnwell list`, from the start of the process to its end, against a demo.

.venv/bin/python benchmarks/cli.py
"""

import os
import pty
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import django

RUNS = 21


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from tests.support.portals import Demo

    program = str(Path(sys.executable).with_name("turnwell"))
    with tempfile.TemporaryDirectory() as folder, Demo(Path(folder)).start() as demo:
        waiting = {"project": "ranking", "pool": "h100", "command": "sleep 600", "resources": {"gpus": 8}}
        demo.admin.expect(201, "POST", "workloads/bulk/", [waiting] * 200)
        time.sleep(3)
        variables = demo.environment | demo.admin.variables | {"COLUMNS": "160"}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        screen, terminal = pty.openpty()
        threading.Thread(target=drain, args=[screen], daemon=True).start()
        for label, command, output in [
            ("python -c pass", [sys.executable, "-c", "pass"], terminal),
            ("turnwell --help", [program, "--help"], terminal),
            ("turnwell list, 50 rows, on a terminal", [program, "list"], terminal),
            ("turnwell list, 50 rows, into a pipe", [program, "list"], subprocess.PIPE),
        ]:
            times = []
            for _ in range(RUNS):
                started = time.perf_counter()
                subprocess.run(command, env=variables, stdout=output, check=True)
                times.append(1000 * (time.perf_counter() - started))
            print(f"{label}: median {statistics.median(times):.0f} ms, longest after the first {max(times[1:]):.0f} ms")


def drain(screen: int) -> None:
    with suppress(OSError):
        while os.read(screen, 2**16):
            pass


if __name__ == "__main__":
    main()
