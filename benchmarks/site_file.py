"""Applies a site file of many projects on PostgreSQL, and says how long a submission would have waited meanwhile.

eval "$(bin/services up)"; .venv/bin/python benchmarks/site_file.py [--projects 1000] [--people 3]

The wait is the longest that another session needed to share the `site` lock, as submissions and scheduling passes do.
Last, `turnwell apply --check --prune` is timed from its start, with a viewer's token, against Django's test server.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

DATABASE = f"turnwell_site_file_{os.getpid()}"
DEPARTMENTS = 20
CHECKS = 3
PRUNED = 50
ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", type=int, default=1000)
    parser.add_argument("--people", type=int, default=0, help="how many researchers each project has")
    options = parser.parse_args()
    server = os.environ["TURNWELL_TEST_POSTGRES"]
    with psycopg.connect(f"{server}/postgres", autocommit=True) as postgres:
        postgres.execute(f"CREATE DATABASE {DATABASE}")
        try:
            start_django()
            measure(options.projects, options.people)
        finally:
            postgres.execute(f"DROP DATABASE {DATABASE} WITH (FORCE)")


def start_django() -> None:
    import django
    from django.conf import settings
    from django.core.management import call_command

    sys.path.insert(0, str(ROOT))
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    settings.DATABASES["default"]["NAME"] = DATABASE
    django.setup()
    call_command("migrate", verbosity=0)


def site_file(projects: int, people: int, changed: int = 0) -> dict[str, Any]:
    """The first `changed` projects have another limit."""
    return {
        "pools": [{"name": "h100", "nodes": projects // 8 + 1, "node": {"gpus": 8}}],
        "departments": [
            {"name": f"department-{number}", "quota": {"h100": {"guaranteed": projects // DEPARTMENTS + 1}}}
            for number in range(DEPARTMENTS)
        ],
        "projects": [
            {
                "name": f"project-{number}",
                "department": f"department-{number % DEPARTMENTS}",
                "quota": {"h100": {"guaranteed": 1, "limit": 8 if number < changed else 4}},
            }
            for number in range(projects)
        ],
        "people": [
            {
                "email": f"person-{number}@example.com",
                "roles": [{"role": "researcher", "project": f"project-{number // people}"}],
            }
            for number in range(projects * people)
        ],
    }


def without_last_projects(document: dict[str, Any], people: int) -> dict[str, Any]:
    projects = document["projects"][:-PRUNED]
    return document | {"projects": projects, "people": document["people"][: len(projects) * people]}


def measure(projects: int, people: int) -> None:
    from portal.sitefile.apply import apply_files
    from tenants.auth.principal import Principal

    cases = [
        ("All new, dry run", site_file(projects, people), True),
        ("All new", site_file(projects, people), False),
        ("Unchanged", site_file(projects, people), False),
        ("One quota changed", site_file(projects, people, changed=1), False),
        ("Every quota changed, dry run", site_file(projects, people, changed=projects), True),
        ("Every quota changed", site_file(projects, people, changed=projects), False),
        (
            f"{PRUNED} projects pruned",
            without_last_projects(site_file(projects, people, changed=projects), people),
            False,
        ),
        ("They come back", site_file(projects, people, changed=projects), False),
    ]
    print(f"{'':30}{'queries':>9}{'seconds':>9}{'longest wait':>14}")
    for label, document, dry_run in cases:
        files = {"files": [{"path": "site.yaml", "content": document}], "prune": True}
        queries, seconds, wait = timed(partial(apply_files, Principal.system(), files, dry_run=dry_run))
        print(f"{label:30}{queries:9,}{seconds:9.2f}{wait:14.2f}")
    seconds = time_check(site_file(projects, people, changed=projects))
    print(f"{'Unchanged, --check, median':30}{'':9}{seconds:9.2f}")


def time_check(document: dict[str, Any]) -> float:
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.test.testcases import LiveServerThread

    from tenants.auth.principal import Principal
    from tenants.services.members import create_service_account
    from tenants.specs.accounts import ServiceAccountSpec
    from turnwell.documents import write_document

    _, token = create_service_account(Principal.system(), ServiceAccountSpec(name="check", role="viewer"))
    server = LiveServerThread("127.0.0.1", StaticFilesHandler)
    server.start()
    server.is_ready.wait()
    variables = {"TURNWELL_URL": f"http://127.0.0.1:{server.port}", "TURNWELL_TOKEN": token, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "turnwell", "apply", "-f", "site.yaml", "--check", "--prune"]
    durations = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "site.yaml").write_text(write_document(document))
            for _ in range(CHECKS):
                began = time.perf_counter()
                subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
                durations.append(time.perf_counter() - began)
    finally:
        server.terminate()
    return statistics.median(durations)


def timed(action: Callable[[], object]) -> tuple[int, float, float]:
    from django.db import connection

    queries = 0
    waits = [0.0]
    is_done = threading.Event()

    def count(execute: Callable[..., Any], *query: Any) -> Any:
        nonlocal queries
        queries += 1
        return execute(*query)

    prober = threading.Thread(target=probe, args=(waits, is_done))
    prober.start()
    began = time.perf_counter()
    try:
        with connection.execute_wrapper(count):
            action()
        seconds = time.perf_counter() - began
    finally:
        is_done.set()
        prober.join()
    return queries, seconds, max(waits)


def probe(waits: list[float], is_done: threading.Event) -> None:
    from django.db import connection, transaction

    from core.db import locks

    while not is_done.wait(0.05):
        began = time.perf_counter()
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = 0")
            cursor.execute("SET LOCAL statement_timeout = 0")
            locks.lock(locks.SITE, shared=True)
        waits.append(time.perf_counter() - began)
    connection.close()


if __name__ == "__main__":
    main()
