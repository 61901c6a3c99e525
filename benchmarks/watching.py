"""Measures what 50 dashboards, 50 workload pages, 50 followers and 50 waits cost one production web process.

eval "$(NODES=0 bin/services up)"; .venv/bin/python benchmarks/watching.py

The web server, PostgreSQL and the watcher's log streams are real. The API server is a stand-in on loopback. A second
web process serves 50 followers and nothing else. Costs are processor time, with that of a process's database sessions.
"""

import argparse
import multiprocessing
import os
import secrets
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import django
import httpx
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.conf import settings
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection, transaction
from django.test.utils import setup_test_environment
from django.utils import timezone
from watchers import Sighting, Viewer, run_watchers

from portal.sitefile.apply import apply_site
from quotas.models import Cluster
from quotas.services.nodes import record_contact
from tenants.auth.principal import Principal
from tests.support.cast import SITE, Caller
from tests.support.experiments import Inside
from tests.support.mock_api import kubeconfig_for
from tests.support.own_redis import OwnRedis
from tests.support.portals import Portal, new_database
from tests.support.rotating_logs import RotatingApi
from tests.support.waiting import eventually
from tests.support.workers import Workers
from turnwell.documents import read_document
from workloads.lifecycle.dispatch import kubernetes_backend
from workloads.lifecycle.transitions import lock_workload, transition
from workloads.logs.following import following
from workloads.models import Attempt, Log, Workload
from workloads.specs.states import Outcome, Trigger

MOST_CORES = 0.5
MOST_DELAY_SECONDS = 2
MOST_REQUESTS_PER_FOLLOWER = 0.2  # each second
PLAIN_REQUESTS = 200
# While work is busy, each workload prints and reports this often, and one ends and another arrives this often.
LINE_SECONDS, METRIC_SECONDS, ENDING_SECONDS = 10, 30, 10
ROLES = [
    {"role": "researcher", "project": "llm"},
    {"role": "researcher", "project": "llm"},
    {"role": "project-admin", "project": "llm"},
    {"role": "department-admin", "department": "research"},
    {"role": "administrator"},
]


class StandInCluster(RotatingApi):
    """Has a pod for each attempt. A stream sleeps until its pod writes, so that it takes no processor time."""

    def __init__(self, attempt_keys: Sequence[str]) -> None:
        super().__init__()
        self.socket.listen(256)
        self.by_attempt = {key: self.run(number) for number, key in enumerate(attempt_keys)}
        self.has_written = {id(container): threading.Event() for container in self.by_attempt.values()}
        for container in self.by_attempt.values():
            container.pod["metadata"]["annotations"] = dict.fromkeys(container.pod["metadata"]["annotations"], "0")
        cluster = self

        class Handler(self.RequestHandlerClass):  # type: ignore[name-defined]
            def do_GET(self) -> None:
                address = urlsplit(self.path)
                if not address.path.endswith("/pods"):
                    return super().do_GET()
                attempt_key = parse_qs(address.query)["labelSelector"][0].rpartition("=")[2]
                return self.answer({"metadata": {}, "items": [cluster.by_attempt[attempt_key].pod]})

            def follow(self, container: Any, file: Any, sent: int, since: int) -> None:
                cluster.has_written[id(container)] = has_written = threading.Event()
                while True:
                    sent = self.send_from(file, sent, since)
                    has_written.wait()
                    has_written.clear()

        self.RequestHandlerClass = Handler

    def print_time(self, attempt_key: str) -> None:
        container = self.by_attempt[attempt_key]
        container.clock = time.time_ns()
        container.write(f"{time.time()}\n")
        self.has_written[id(container)].set()


def use_database(url: str) -> None:
    connection.settings_dict["NAME"] = url.rpartition("/")[2]


def stream_logs(database: str, kubeconfig: str, secret_key: str) -> None:
    """The part of the watcher's process that follows logs."""
    os.environ["PGAPPNAME"] = "streams"
    use_database(database)
    settings.SECRET_KEY = secret_key
    settings.LOCAL_BACKEND = False
    settings.KUBECONFIG = kubeconfig
    cluster = Cluster.objects.get()
    with following(cluster, kubernetes_backend(cluster), threading.Event()):
        threading.Event().wait()


def start_workloads(count: int) -> tuple[list[Caller], list[Attempt]]:
    """Admits them as running. Returns as many people, who may read their logs, and their attempts."""
    apply_site(Principal.system(), read_document(SITE.encode()))
    quota = {"h100": {"guaranteed": count, "limit": None}}
    larger = {
        "pools": [{"name": "h100", "nodes": count // 8 + 3}],
        "departments": [{"name": "research", "quota": {"h100": {"guaranteed": count + 4, "limit": None}}}],
        "projects": [{"name": "llm", "quota": quota}],
        "people": [
            {"email": f"person-{number}@test.example", "roles": [ROLES[number % len(ROLES)]]} for number in range(count)
        ],
    }
    apply_site(Principal.system(), larger)
    record_contact(Cluster.objects.get())
    people = [Caller.named(f"person-{number}") for number in range(count)]
    for _ in range(count):
        people[0].submit()
    Workers().schedule()
    assert Attempt.objects.update(launched_at=timezone.now(), started_at=timezone.now()) == count
    Workload.objects.update(state="running")
    attempts = list(Attempt.objects.select_related("workload").order_by("pk"))
    Log.objects.bulk_create(Log(attempt=attempt, worker=0) for attempt in attempts)
    for attempt in attempts:
        Inside(attempt.workload.key).log(0, loss=1.0)
    return people, attempts


@transaction.atomic
def end_workload(attempt: Attempt) -> None:
    Attempt.objects.filter(pk=attempt.pk).update(ended_at=timezone.now(), outcome=Outcome.SUCCEEDED, check_at=None)
    Log.objects.filter(attempt=attempt).update(followed_until=None)
    transition(lock_workload(attempt.workload), Trigger.SUCCEED, "Finished with exit code 0.")


def processor_seconds(pid: int, name: str) -> float:
    """Of a process, and of the database sessions that it has opened under this name."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_stat_activity WHERE application_name = %s AND datname = current_database()", [name]
        )
        pids = [pid, *(row[0] for row in cursor.fetchall())]
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def cores_during(action: Callable[[], object], pids: dict[str, int]) -> dict[str, float]:
    before = {name: processor_seconds(pid, name) for name, pid in pids.items()}
    began_at = time.monotonic()
    action()
    seconds = time.monotonic() - began_at
    return {name: (processor_seconds(pid, name) - before[name]) / seconds for name, pid in pids.items()}


def plain_request_seconds(url: str, token: str, pid: int) -> float:
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as http:
        http.get("/api/v1/me/").raise_for_status()
        before = processor_seconds(pid, "followers")
        for _ in range(PLAIN_REQUESTS):
            http.get("/api/v1/me/").raise_for_status()
    return (processor_seconds(pid, "followers") - before) / PLAIN_REQUESTS


class BusyWork:
    """Makes the changes, and notes when each watcher had something new to see."""

    def __init__(self, cluster: StandInCluster, owner: Caller, attempts: Sequence[Attempt]) -> None:
        self.cluster = cluster
        self.owner = owner
        self.attempts = attempts
        self.running = set(range(len(attempts)))
        self.changes: list[tuple[str, int, float]] = []  # the watcher's kind, its number, and the time

    def run(self, seconds: float) -> None:
        count = len(self.attempts)
        plan: list[tuple[float, Callable[[int], None], int]] = []
        for period, action in (LINE_SECONDS, self._print), (METRIC_SECONDS, self._report):
            plan += [(turn * period / count, action, turn % count) for turn in range(int(count * seconds / period))]
        plan += [(1 + number * ENDING_SECONDS, self._end, number) for number in range(int(seconds / ENDING_SECONDS))]
        began_at = time.monotonic()
        for offset, change, number in sorted(plan, key=lambda step: step[0]):
            time.sleep(max(0, began_at + offset - time.monotonic()))
            if number in self.running:
                change(number)

    def _print(self, number: int) -> None:
        self.cluster.print_time(self.attempts[number].key)

    def _report(self, number: int) -> None:
        Inside(self.attempts[number].workload.key).log(int(time.time()), loss=0.5)
        self.changes.append(("results", number, time.time()))

    def _end(self, number: int) -> None:
        record_contact(Cluster.objects.get())
        self.running.remove(number)
        with transaction.atomic():
            self.owner.submit()
            end_workload(self.attempts[number])
        now = time.time()
        self.changes += [("workload page", number, now), ("wait", number, now)]
        self.changes += [("dashboard", watcher, now) for watcher in range(len(self.attempts))]

    def delays(self, sightings: Sequence[Sighting]) -> dict[str, list[float]]:
        """By the kind of watcher. A change has reached one when a read that began after it has ended."""
        delays = defaultdict(list)
        for kind, watcher, at in self.changes:
            own = (seen for seen in sightings if (seen.kind, seen.watcher) == (kind, watcher) and seen.asked_at >= at)
            delays[kind].append(min((seen.seen_at for seen in own), default=float("inf")) - at)
        for seen in sightings:
            if seen.kind in ("log", "follower"):
                delays[seen.kind].append(seen.seen_at - seen.asked_at)
        return delays


@contextmanager
def child_process(target: Callable[..., None], *arguments: object) -> Iterator[int]:
    process = multiprocessing.get_context("spawn").Process(target=target, args=arguments, daemon=True)
    process.start()
    try:
        assert process.pid
        yield process.pid
    finally:
        process.kill()


def measure(stack: ExitStack, options: argparse.Namespace) -> bool:
    """Returns whether every aim was met."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    database = stack.enter_context(new_database(has_tables=True))
    use_database(database)
    settings.SECRET_KEY = secrets.token_urlsafe(40)
    emit_post_migrate_signal(0, interactive=False, db="default")  # which makes the site and its cluster
    setup_test_environment()
    people, attempts = start_workloads(options.count)
    cluster = StandInCluster([attempt.key for attempt in attempts])
    kubeconfig = kubeconfig_for(folder / "kubeconfig", cluster.server_port)
    redis = OwnRedis(folder).start()
    stack.callback(redis.stop)
    pids = {"streams": stack.enter_context(child_process(stream_logs, database, kubeconfig, settings.SECRET_KEY))}
    portals = {}
    for name in "web", "followers":
        (folder / name).mkdir()
        portal = portals[name] = stack.enter_context(Portal(folder / name, PGAPPNAME=name))
        portal.environment |= {
            "TURNWELL_SECRET_KEY": settings.SECRET_KEY,
            "TURNWELL_PUBLIC_URL": portal.url,
            "TURNWELL_DATABASE_URL": database,
            "TURNWELL_REDIS_URL": redis.url,
            "TURNWELL_KUBECONFIG": kubeconfig,
            "TURNWELL_DATA_DIR": str(folder),
        }
        pids[name] = portal.spawn("serve", "--port", portal.port).pid
    for portal in portals.values():
        portal.await_health("serve")
    eventually(lambda: not Log.objects.filter(followed_until=None).exists(), seconds=30, every=0.5)
    plain_seconds = plain_request_seconds(portals["followers"].url, people[0].token, pids["followers"])

    viewers = [
        Viewer(person.token, {"sessionid": person.browser.cookies[settings.SESSION_COOKIE_NAME].value})
        for person in people
    ]
    queue = multiprocessing.get_context("spawn").Queue()
    keys = [attempt.workload.key for attempt in attempts]
    stack.enter_context(child_process(run_watchers, portals["web"].url, portals["followers"].url, viewers, keys, queue))
    for _ in range(4 * options.count):  # the first read of each dashboard, and of three parts of each workload's page
        queue.get(timeout=120)
    time.sleep(2)

    record_contact(Cluster.objects.get())
    quiet = cores_during(lambda: time.sleep(options.seconds), pids)
    work = BusyWork(cluster, people[0], attempts)
    busy = cores_during(lambda: work.run(options.seconds), pids)
    time.sleep(MOST_DELAY_SECONDS + 1)
    delays = work.delays([queue.get() for _ in range(queue.qsize())])

    follower_share = quiet["followers"] / options.count / plain_seconds
    print(f"{options.count} each of dashboards, workload pages, followers and waits")
    for label, cores in ("quiet", quiet), ("busy", busy):
        print(f"  {label}: {cores['web']:.3f} of a core, and the watcher's streams {cores['streams']:.3f}")
    print(f"  a plain request takes {1000 * plain_seconds:.1f} ms")
    print(f"  a follower of quiet work takes {follower_share:.2f} of one each second")
    for kind, seconds in sorted(delays.items()):
        print(f"  {kind}: {len(seconds)} changes, median {statistics.median(seconds):.2f} s, most {max(seconds):.2f}")
    return (
        max(quiet["web"], busy["web"]) < MOST_CORES
        and follower_share < MOST_REQUESTS_PER_FOLLOWER
        and max(map(max, delays.values())) <= MOST_DELAY_SECONDS
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50, help="watchers of each kind, and workloads")
    parser.add_argument("--seconds", type=float, default=30, help="of quiet work, and then as many of busy work")
    with ExitStack() as stack:
        has_met_aims = measure(stack, parser.parse_args())
    sys.exit(0 if has_met_aims else "An aim was missed.")


if __name__ == "__main__":
    main()
