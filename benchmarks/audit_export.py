"""The server's memory while it exports a long audit log, and the connections that slow readers hold.

    python benchmarks/audit_export.py [CHECKOUT]

It needs the PostgreSQL of `bin/services up`. CHECKOUT is another copy of Turnwell to measure in place of this one.
"""

import os
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import django
import psutil
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from tests.support.portals import Demo, new_database  # noqa: E402
from tests.support.workers import at_once  # noqa: E402

ROWS = 200_000
AT_ONCE = 4
SLOW_READERS = 30  # more than the server has connections
PATH = "audit/export/?action=workload.change"
FILL = """
    INSERT INTO tenants_auditentry (at, actor, via, address, request_id, action, target, scope_id, old, new)
    SELECT now(), 'person-' || n %% 500 || '@large.example', '', '192.0.2.1', md5(n::text), 'workload.change', 'w' || n,
        (SELECT max(id) FROM tenants_scope), '{"time_limit": "1d"}', jsonb_build_object('comment', repeat('x', 150))
    FROM generate_series(1, %s) AS n
"""


def mebibytes(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) // 1024


def count_lines(demo: Demo) -> int:
    with demo.admin.http.stream("GET", PATH, timeout=600) as reply:
        return sum(chunk.count(b"\n") for chunk in reply.raise_for_status().iter_bytes())


def measure_memory(demo: Demo) -> None:
    pid = demo.processes["demo"].pid
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before = mebibytes(pid, "VmRSS")
    used = sum(psutil.Process(pid).cpu_times()[:2])
    lines = at_once(*[partial(count_lines, demo)] * AT_ONCE)
    assert set(lines) == {ROWS + 1}, lines
    cpu = (sum(psutil.Process(pid).cpu_times()[:2]) - used) / AT_ONCE
    print(
        f"{AT_ONCE} exports of {ROWS:,} rows: from {before} to {mebibytes(pid, 'VmHWM')} MiB, {cpu:.1f} s of CPU each"
    )


def measure_slow_readers(demo: Demo) -> None:
    with ExitStack() as stack:
        for _ in range(SLOW_READERS):
            stack.enter_context(demo.admin.http.stream("GET", PATH, timeout=600)).raise_for_status()
        server = psutil.Process(demo.processes["demo"].pid)
        while server.cpu_percent(interval=2) > 10:  # until every socket is full
            pass
        began = time.perf_counter()
        demo.admin.get("me/")
        took = time.perf_counter() - began
        print(f"With {SLOW_READERS} readers that have stalled: me/ takes {took * 1000:.0f} ms")


def main() -> None:
    other = {"PYTHONPATH": sys.argv[1]} if sys.argv[1:] else {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        new_database() as database,
        Demo(Path(scratch), TURNWELL_DATABASE_URL=database, **other) as demo,
    ):
        demo.start()
        with psycopg.connect(database) as connection:
            connection.execute(FILL, [ROWS])
            connection.execute("ANALYZE tenants_auditentry")
        measure_memory(demo)
        if not other:
            measure_slow_readers(demo)


if __name__ == "__main__":
    main()
