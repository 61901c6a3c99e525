"""Times the live portal on PostgreSQL, with 1,000 nodes, 1,000 projects and 8,000 running workloads.

eval "$(bin/services up)"; .venv/bin/python benchmarks/live_scheduler.py

An arrival is the API request and the cycle that it asks for. An ending is the reconciliation that finds a workload
ended, and the cycle that starts the next. Times are processor time, of this process and of PostgreSQL together.
"""

import argparse
import gc
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import django
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.db import connection
from django.db.models import F
from django.test.utils import setup_test_environment
from django.utils import timezone

from portal.sitefile.apply import apply_site
from quotas.models import Cluster, Pool
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.nodes import record_contact
from tenants.auth.principal import Principal
from tenants.models import Account, Grant, Scope
from tenants.services.tokens import mint_token
from tests.support import migrated
from tests.support.cast import Caller
from tests.support.memory_backend import MemoryBackend
from tests.support.waiting import service
from tests.support.workers import Workers
from workloads import tasks
from workloads.models import Attempt, QueueEntry, Workload
from workloads.scheduling.queue_status import refresh_queue_status
from workloads.selectors.usage import refresh_pool_summaries
from workloads.services.submission import submit_many

NODES, PROJECTS, DEPARTMENTS, PEOPLE_PER_PROJECT, RUNNING = 1000, 1000, 50, 3, 8000
EVENTS = 31
SHAPES = [(1, 1)] * 12 + [(2, 1)] * 3 + [(4, 1)] * 2 + [(8, 1)] * 2 + [(8, 2)]  # GPUs and workers


class Site:
    def __init__(self, *, has_limits: bool) -> None:
        self.random = random.Random(1)
        self.backend = MemoryBackend(setattr)
        self.workers = Workers()
        apply_site(Principal.system(), site_file(has_limits))
        self.pool = Pool.objects.get()
        projects = list(Scope.objects.projects().order_by("pk")) * PEOPLE_PER_PROJECT
        people = Account.objects.bulk_create(
            Account(kind="person", name=f"person-{number}@large.example") for number in range(len(projects))
        )
        self.members = list(zip(people, projects, strict=True))
        Grant.objects.bulk_create(
            Grant(account=person, role="researcher", scope=scope) for person, scope in self.members
        )
        self.admin = Principal.of(Account.objects.get(name="admin@test.example"))
        self.submit_in_bulk([(self.random.choice(self.members), (1, 1), "normal") for _ in range(RUNNING)])
        self.settle()

    def grow_queue_to(self, length: int) -> None:
        missing = length - QueueEntry.objects.count()
        self.submit_in_bulk([self.random_request() for _ in range(missing)])
        QueueEntry.objects.update(since=F("since") - timedelta(hours=1))
        self.settle()
        refresh_queue_status(self.pool.pk)

    def random_request(self) -> tuple[tuple[Account, Scope], tuple[int, int], str]:
        priority = self.random.choice(["low", *["normal"] * 8, "high"])
        return self.random.choice(self.members), self.random.choice(SHAPES), priority

    def submit_in_bulk(self, requests: list[Any]) -> None:
        """The administrator submits them, since that is quicker, and they are then given to their people."""
        for start in range(0, len(requests), 1000):
            batch = requests[start : start + 1000]
            workloads = submit_many(self.admin, [body_of(*request) for request in batch])
            owners = [(person.pk, workload.pk) for ((person, _), *_), workload in zip(batch, workloads, strict=True)]
            with connection.cursor() as cursor:
                cursor.executemany("UPDATE workloads_workload SET requester_id = %s WHERE id = %s", owners)

    def settle(self) -> None:
        """Runs cycles until the pool is at rest. Starts and stops are written directly, since there are thousands."""
        live = Attempt.objects.filter(ended_at=None)
        while True:
            with connection.cursor() as cursor:
                cursor.execute("VACUUM ANALYZE")
            enqueue_scheduling([self.pool.pk])
            self.run_cycle()
            self.workers.lose_messages()
            started_at = timezone.now() - timedelta(hours=1)
            starts = live.filter(started_at=None).update(launched_at=started_at, started_at=started_at)
            Workload.objects.filter(state="starting").update(state="running")
            if not self.end_stopping_work() and not starts:
                return

    def end_stopping_work(self) -> int:
        stopping = list(Attempt.objects.filter(ended_at=None).exclude(outcome=""))
        for attempt in stopping:
            self.backend.end(attempt, exit_code=143)
        return len(stopping)

    def run_cycle(self) -> None:
        record_contact(Cluster.objects.get())
        tasks.schedule(self.pool.pk)

    def catch_up(self) -> None:
        """Does what follows an event, untimed: victims stop, work starts, and the sweep asks for a cycle."""
        for _ in range(3):
            self.end_stopping_work()
            for attempt in Attempt.objects.filter(ended_at=None, started_at=None):
                tasks.launch(attempt.pk)
                self.backend.run(attempt)
            Pool.objects.update(needs_cycle=True)
            self.run_cycle()
        self.workers.lose_messages()

    def caller(self, person: Account) -> Caller:
        return Caller(mint_token(person, f"token-{self.random.random()}")[1])

    def arrival(self) -> list[Callable[[], object]]:
        request = self.random_request()
        caller = self.caller(request[0][0])
        return [
            lambda: caller.expect(201, "POST", "workloads/", body_of(*request)),
            lambda: tasks.schedule(self.pool.pk),
        ]

    def ending(self) -> list[Callable[[], object]]:
        attempt = Attempt.objects.filter(ended_at=None, outcome="").order_by("pk")[self.random.randrange(1000)]
        return [lambda: self.backend.end(attempt), lambda: tasks.schedule(self.pool.pk)]

    def dry_run(self) -> list[Callable[[], object]]:
        request = self.random_request()
        caller = self.caller(request[0][0])
        return [lambda: caller.expect(200, "POST", "workloads/dry-run/", body_of(*request))]

    def why(self) -> list[Callable[[], object]]:
        """The two requests of `turnwell why`."""
        refresh_pool_summaries()
        workload = QueueEntry.objects.order_by("-pk")[self.random.randrange(500)].workload
        caller = self.caller(workload.requester)
        return [lambda: (caller.workload(workload.key), caller.get("usage/"))]

    def rebuild(self) -> list[Callable[[], object]]:
        enqueue_scheduling([self.pool.pk])
        return [lambda: tasks.schedule(self.pool.pk)]

    def status(self) -> list[Callable[[], object]]:
        return [lambda: refresh_queue_status(self.pool.pk)]

    def measure(self, name: str, times: int) -> None:
        costs = []
        for _ in range(times):
            steps = getattr(self, name)()
            costs.append([processor_ms(step) for step in steps])
            if name in ("arrival", "ending"):
                self.catch_up()
        totals = sorted(map(sum, costs))
        in_the_cycle = f", {statistics.median(cost[1] for cost in costs):.0f} in the cycle" if len(costs[0]) > 1 else ""
        spread = f"{totals[times * 9 // 10]:.0f} at the 90th percentile, {totals[-1]:.0f} at most"
        print(f"  {name}: {statistics.median(totals):.0f} ms at the median{in_the_cycle}, {spread}", flush=True)


def site_file(has_limits: bool) -> dict[str, Any]:
    def quota(guaranteed: int) -> dict[str, Any]:
        return {"quota": {"h100": {"guaranteed": guaranteed}}}

    gpus = 8 * NODES
    policy = {"policy": {"gpus_per_person": 16}} if has_limits else {}
    budget = {"budget": {"gpu_hours": 100_000, "when_spent": "wait"}} if has_limits else {}
    return {
        "pools": [{"name": "h100", "nodes": NODES, "node": {"gpus": 8, "cpu": 96, "memory": "768Gi"}}],
        "departments": [{"name": f"d-{n}", **quota(gpus // DEPARTMENTS), **policy} for n in range(DEPARTMENTS)],
        "projects": [
            {"name": f"p-{n}", "department": f"d-{n % DEPARTMENTS}", **quota(gpus // PROJECTS), **budget}
            for n in range(PROJECTS)
        ],
        "people": [{"email": "admin@test.example", "roles": [{"role": "administrator"}]}],
    }


def body_of(member: tuple[Account, Scope], shape: tuple[int, int], priority: str) -> dict[str, Any]:
    gpus, workers = shape
    return {
        "project": member[1].name,
        "command": "true",
        "resources": {"gpus": gpus},
        "workers": workers,
        "priority": priority,
    }


def processor_ms(step: Callable[[], object]) -> float:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pid FROM pg_stat_activity WHERE datname = current_database()")
        backends = [pid for (pid,) in cursor.fetchall()]
    before = time.process_time() + backend_seconds(backends)
    step()
    return 1000 * (time.process_time() + backend_seconds(backends) - before)


def backend_seconds(pids: list[int]) -> float:
    seconds = 0.0
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(psutil.Process(pid).cpu_times()[:2])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queues", nargs="*", type=int, default=[1000, 10_000, 20_000], help="the lengths to try")
    parser.add_argument("--limits", action="store_true", help="give every project a budget, and every person a limit")
    options = parser.parse_args()
    setup_test_environment()
    gc.freeze()
    gc.set_threshold(50_000, 1, 1)  # as in a worker
    connection.settings_dict["TEST"]["TEMPLATE"] = migrated.postgres_template(service("POSTGRES"))
    name = connection.settings_dict["NAME"]
    connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
    try:
        site = Site(has_limits=options.limits)
        for length in options.queues:
            site.grow_queue_to(length)
            print(f"{Attempt.objects.filter(ended_at=None).count():,} running, {QueueEntry.objects.count():,} queued")
            for event, times in (
                ("why", EVENTS),
                ("dry_run", 7),
                ("status", 3),
                ("rebuild", 3),
                ("arrival", EVENTS),
                ("ending", EVENTS),
            ):
                site.measure(event, times)
    finally:
        connection.creation.destroy_test_db(name, verbosity=0)


if __name__ == "__main__":
    main()
