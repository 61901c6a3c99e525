"""Times ordinary requests at rest, and while 50 people follow logs that a cluster takes 20 seconds to serve.

eval "$(NODES=0 bin/services up)"; .venv/bin/python benchmarks/slow_logs.py

The web server, PostgreSQL and the SDK's followers are real. The API server is a stand-in on loopback. Rest and load
alternate, so that whatever else the machine does bears on both.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import django
import httpx

sys.path.insert(0, str(Path(__file__).parents[1]))

ROUTES = "/api/v1/me/", "/api/v1/workloads/?limit=10", "/healthz"
PAUSE = 0.1  # seconds between timed requests
MOST_SLOWDOWN = 2


def slow_cluster(delay: float) -> Any:
    """Its one pod stands for every attempt's, and writes a line for each request."""
    from tests.support.rotating_logs import RotatingApi

    api = RotatingApi()
    container = api.run()
    serve = api.RequestHandlerClass.do_GET

    def serve_slowly(handler: Any) -> None:
        if "/log?" in handler.path:
            container.write("one more step\n")
            time.sleep(delay)
        serve(handler)

    api.RequestHandlerClass = type("Slow", (api.RequestHandlerClass,), {"do_GET": serve_slowly})
    api.socket.listen(256)
    return api


def start_workloads(count: int) -> tuple[str, list[str]]:
    """Admits them, and marks them as running. Returns their owner's token and their ids."""
    from django.test.utils import setup_test_environment
    from django.utils import timezone

    from portal.sitefile.apply import apply_site
    from quotas.models import Cluster
    from quotas.services.nodes import record_contact
    from tenants.auth.principal import Principal
    from tests.support.cast import SITE, Caller
    from tests.support.workers import Workers
    from turnwell.documents import read_document
    from workloads.models import Attempt, Workload

    setup_test_environment()
    apply_site(Principal.system(), read_document(SITE.encode()))
    record_contact(Cluster.objects.get())
    owner = Caller.named("owner")
    keys = [owner.submit(resources={"gpus": 0, "cpu": "100m", "memory": "100Mi"}) for _ in range(count)]
    Workers().schedule()
    assert Attempt.objects.update(launched_at=timezone.now(), started_at=timezone.now()) == count
    Workload.objects.update(state="running")
    return owner.token, keys


def follow(url: str, token: str, keys: list[str], ready: Any, lines: Any) -> None:
    """In a process of its own, so that the timing client has an interpreter to itself."""
    from turnwell import Client

    def read(key: str) -> None:
        for _ in Client(url, token).workloads.follow_logs(key):
            with lines.get_lock():
                lines.value += 1

    ready.set()
    for key in keys:
        threading.Thread(target=read, args=[key], daemon=True).start()
        time.sleep(0.1)  # people do not all begin in the same moment
    threading.Event().wait()


def time_requests(http: httpx.Client, seconds: float, times: dict[str, list[float]]) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        for route in ROUTES:
            began = time.perf_counter()
            status = http.get(route).status_code
            times[route].append(time.perf_counter() - began)
            if status != 200:
                print(f"{route} answered {status}.")
            time.sleep(PAUSE)


def compare(url: str, token: str, keys: list[str], options: argparse.Namespace) -> bool:
    """Returns whether every route stayed within the limit."""
    at_rest: dict[str, list[float]] = defaultdict(list)
    loaded: dict[str, list[float]] = defaultdict(list)
    context = multiprocessing.get_context("spawn")
    lines = context.Value("i", 0)
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=120) as http:
        time_requests(http, 1, defaultdict(list))
        for _ in range(options.rounds):
            time_requests(http, options.delay / 2, at_rest)
            ready = context.Event()
            followers = context.Process(target=follow, args=[url, token, keys, ready, lines], daemon=True)
            followers.start()
            ready.wait()
            time_requests(http, 1.5 * options.delay, loaded)
            followers.kill()
            time.sleep(options.delay + 1)  # until the last poll has ended

    print(f"{len(keys)} followers of {len(set(keys))} logs, who were sent output {lines.value} times")
    ratios = []
    for route in ROUTES:
        ratios.append(statistics.median(loaded[route]) / statistics.median(at_rest[route]))
        print(f"  {route}: at rest {summary(at_rest[route])}; loaded {summary(loaded[route])}; {ratios[-1]:.2f} times")
    return max(ratios) <= MOST_SLOWDOWN


def summary(times: list[float]) -> str:
    figures = statistics.median(times), statistics.quantiles(times, n=20)[-1], max(times)
    return "median {:.1f} ms, p95 {:.1f}, most {:.0f}".format(*(1000 * figure for figure in figures))


def main() -> None:
    from tests.support.own_postgres import OwnPostgres

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--followers", type=int, default=50)
    parser.add_argument("--delay", type=float, default=20, help="seconds that the cluster takes to serve a log")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with OwnPostgres() as postgres, tempfile.TemporaryDirectory() as name:
        os.environ["TURNWELL_TEST_POSTGRES"] = postgres.url.removesuffix("/postgres")
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        django.setup()
        from tests.support.mock_api import kubeconfig_for
        from tests.support.portals import Production

        folder = Path(name)
        kubeconfig = kubeconfig_for(folder / "kubeconfig", slow_cluster(options.delay).server_port)
        with Production(folder, postgres.url, kubeconfig) as portal:
            portal.run("migrate")
            token, keys = start_workloads(options.followers)
            portal.spawn("serve")
            portal.await_health("serve")
            results = [compare(portal.url, token, followed, options) for followed in (keys, keys[:1] * len(keys))]
    sys.exit(0 if all(results) else f"A median was over {MOST_SLOWDOWN} times that at rest.")


if __name__ == "__main__":
    main()
