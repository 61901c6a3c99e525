"""Times every page and list route of a production web process, over a large organisation on PostgreSQL.

eval "$(bin/services up)"; .venv/bin/python benchmarks/pages.py
"""

import argparse
import itertools
import math
import multiprocessing
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psycopg

DATABASE = "turnwell_large"
PAGE_LIMIT, REPORT_LIMIT = 0.3, 2.0
# These read a cluster, a file store or a provider, or are exports with no pages.
ELSEWHERE = re.compile(
    r"namespace/|data-sources/own/(?!edit|delete)|^/sso/|^/api/v1/history/|audit/export/|schema/|/open/|v1/site/|\.whl"
    r"|download|/code/$|/curve/|best-checkpoint|robot|custom|partner|kept|^/demo/|/password/|/artifacts?/|/archive/|/file/|viewer@|typo|/empty/|a40-1"
)
THREE_DIMENSIONS = "department,pool,label:grant", "project,person,pool", "person,pool,label:grant"
VARIANTS = [
    *(f"/workloads/?sort={sort}" for sort in ("name", "-name", "-gpus", "state", "created", "name&page=100")),
    *(f"/workloads/?state={state}" for state in ("unfinished", "failed", "rejected", "failed&sort=-gpus")),
    *(f"/workloads/?q={text}" for text in ("train", "c4ca42", "zq", "nothing-like-it", "sweep&sort=name")),
    *(f"/workloads/?{each}" for each in ("project=llm", "department=research", "pool=l40", "kind=workspace")),
    "/workloads/?requester=owner@test.example",
    *(f"/workloads/?label={label}" for label in ("grant", "grant=", "grant=nothing-like-it")),
    "/api/v1/budgets/?each_person=true",
    "/departments/research/budgets/",
    *(f"/workloads/?{each}" for each in ("since=7d", "until=200d", "state=failed&dated_by=ended&since=today")),
    *(f"/workloads/?{each}" for each in ("state=queued&sort=-waited", "state=failed&retried=false")),
    *(f"/workloads/?metric=loss&sort={sort}" for sort in ("metric", "-metric&state=failed")),
    *(f"/api/v1/workloads/?{each}" for each in ("until=200d", "metric=loss&ordering=metric", "ordering=queued_at")),
    *(
        f"/api/v1/workloads/?{each}"
        for each in ("q=c4ca42", "ordering=name", "ordering=-gpus", "state=failed&ordering=name")
    ),
    *(f"/api/v1/events/?{each}" for each in ("type=budget", "project=llm", "department=research", "workload=w1000")),
    *(f"/usage/?by={by}" for by in ("department", "person", "pool")),
    *(f"/usage/{page}/?by={by}" for page in ("waste", "demand") for by in ("department", "person", "workload")),
    "/usage/waste/?time_zone=Europe/Paris&pool=h100",
    *(f"/usage/?by={by}" for by in ("workload", "label:grant")),
    *(f"/usage/?by={by},pool,label:grant" for by in ("department", "person")),
    *(f"/statements/{page}?time_zone=Europe/Paris" for page in ("", "research/")),  # the cached months are in UTC
    "/usage/?by=workload&label=grant%3Dgrant-0",
    *(f"/audit/?{each}" for each in ("actor=person-7@large.example", "target=w123456", "action=quota")),
    *(f"/search/?q={text}" for text in ("tr", "c4ca42", "project-12", "person-49", "nothing-like-it")),
    "/workloads/?q=zq",
    "/compare/?workloads=" + ",".join(f"w{5000 * number}" for number in range(1, 21)),  # all are of project llm
    *(f"{route}storage/{query}" for route in ("/", "/api/v1/") for query in ("", "?department=research")),
    "/dashboard/?pool=h100",
    "/dashboard/?q=project-1",
    "/experiments/?sort=name",
    "/new/roster/?scope=project:llm",
    "/people/?q=4999",
    "/providers/campus/scim/",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--only", default="", help="a regular expression for the addresses")
    parser.add_argument("--keep", action="store_true", help="leave the database, and use one that was left")
    options = parser.parse_args()
    server = os.environ["TURNWELL_TEST_POSTGRES"]
    with psycopg.connect(f"{server}/postgres", autocommit=True) as postgres:
        with suppress(psycopg.errors.DuplicateDatabase):
            postgres.execute(f"CREATE DATABASE {DATABASE}")
        try:
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), f"{server}/{DATABASE}", options)
        finally:
            if not options.keep:
                postgres.execute(f"DROP DATABASE {DATABASE} WITH (FORCE)")


def start_django() -> None:
    import django

    sys.path.insert(0, str(Path(__file__).parents[1]))
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    from django.conf import settings

    settings.LOCAL_BACKEND, settings.DATABASES["default"]["NAME"] = False, DATABASE
    django.setup()


def measure(folder: Path, database: str, options: argparse.Namespace) -> None:
    start_django()
    from large_site import fill

    from tests.support.portals import Production
    from workloads.models import Workload

    with Production(folder, database, os.environ["TURNWELL_TEST_KUBECONFIG"]) as portal:
        portal.run("migrate")
        if not Workload.objects.exists():
            fill()
        # With no worker, the work stays as it is.
        watcher = multiprocessing.get_context("spawn").Process(target=keep_up, daemon=True)
        watcher.start()
        portal.spawn("serve", "--port", portal.port)
        portal.await_health("serve")
        callers = {name: portal.sign_in(f"{name}@test.example") for name in ("admin", "head", "owner")}
        year = (
            f"/usage/?since={time.strftime('%Y-%m-%d', time.gmtime(time.time() - 365 * 86400))}&time_zone=Europe/Paris"
        )
        reports = [f"{year}&by={by}" for by in ("department", "project", "person", "pool", "workload")]
        reports += [f"{year}&by={by}" for by in THREE_DIMENSIONS]
        api_year = year.replace("/usage/", "/api/v1/usage/report/")
        reports += [f"{api_year}&by={by}" for by in ("department,pool,workload", "person,project,label:grant")]
        rows = []
        for path, names in [*addresses().items(), *((each, readers(each)) for each in VARIANTS + reports)]:
            for name in names if re.search(options.only, path) else ():
                repeats = min(options.repeats, 5) if path in reports else options.repeats
                rows.append((p95(callers[name], path, repeats), path in reports, name, path))
                print(f"{1000 * rows[-1][0]:7.0f} ms  {name:6} {path}", flush=True)
        watcher.terminate()
    for is_report, limit, noun in (False, PAGE_LIMIT, "pages and routes"), (True, REPORT_LIMIT, "reports of a year"):
        if own := sorted(row for row in rows if row[1] == is_report):
            print(
                f"\n{len(own)} {noun}, by role: {sum(row[0] >= limit for row in own)} not under {limit:g} s. ", end=""
            )
            print(f"The median is {1000 * own[len(own) // 2][0]:.0f} ms, and the slowest are:")
            print(*(f"{1000 * at:7.0f} ms  {name:6} {path}" for at, _, name, path in own[-12:]), sep="\n")


def addresses() -> dict[str, list[str]]:
    """From the table of all routes, those that can be read here, each with the roles that may."""
    from experiments.models import Experiment
    from quotas.models import Loan, QuotaRequest, Window
    from tenants.models import Account
    from tests.portal.who_may import TABLE
    from workloads.models import Checkpoint, Credential, Workload

    own, experiment = Workload.objects.filter(project__name="llm").order_by("pk"), Experiment.objects.order_by("pk")[0]
    things = {
        "queued": own.filter(group__isnull=False)[0].key,
        "ended": own.filter(state="succeeded")[0].key,
        "trial": experiment.first_workload().key,
        "over": experiment.key,
        "asking": own.filter(state="awaiting_approval")[0].key,
        "checkpoint": Checkpoint.objects.order_by("pk")[0].key,
        "credential": Credential.objects.get(name="own").pk,
        "more": QuotaRequest.objects.get().pk,
        "loan": Loan.objects.get().pk,
        "window": Window.objects.get().pk,
        "what_if": answered_what_if(),
        "person": Account.objects.get(name="owner@test.example").pk,
    }
    found = {}
    for template, row in TABLE.items():
        if "GET" in row and not ELSEWHERE.search(template) and set(re.findall(r"{(\w+)}", template)) <= things.keys():
            found[template.format(**things)] = [name for name in ("admin", "head", "owner") if name in row["GET"]]
    return found


def answered_what_if() -> int:
    from portal.models import WhatIf
    from portal.whatif.runner import run_what_if
    from portal.whatif.services import create_what_if
    from portal.whatif.specs import WhatIfSpec
    from tenants.auth.principal import Principal
    from tenants.models import Account

    head = Account.objects.get(name="head@test.example")
    what_if = WhatIf.objects.filter(requester=head, state=WhatIf.State.SUCCEEDED).first()
    if not what_if:
        spec = WhatIfSpec.parse({"last": "1d", "projects": [{"name": "llm", "quota": {"h100": {"weight": 2}}}]})
        what_if = create_what_if(Principal.of(head), spec)
        run_what_if(what_if.pk)
    return what_if.pk


def readers(path: str) -> list[str]:
    if path.startswith("/providers/"):
        return ["admin"]
    if path.startswith(("/departments/", "/new/roster/", "/statements/")):
        return ["admin", "head"]
    return ["admin", "head", "owner"][: 1 if path.startswith("/people/") else 2 if path.startswith("/audit/") else 3]


def keep_up() -> None:
    """What the watcher would do meanwhile, and as often."""
    start_django()
    from django.utils import timezone

    from quotas.models import Cluster
    from workloads.accounting.budgets import refresh_budget_totals
    from workloads.accounting.guaranteed_waits import cache_guaranteed_waits
    from workloads.accounting.reports.sums import cache_closed_months
    from workloads.accounting.waste.guarantees import cache_guarantee_totals
    from workloads.models import Activity
    from workloads.models.storage_totals import refresh_storage_totals
    from workloads.selectors.usage import SUMMARY_INTERVAL_SECONDS, refresh_pool_summaries

    for turn in itertools.count():
        if not turn % 10:
            Cluster.objects.update(seen_at=timezone.now())
            Activity.objects.update(at=timezone.now())
            refresh_budget_totals()
            cache_guaranteed_waits()
            cache_guarantee_totals()
            cache_closed_months()
            refresh_storage_totals()
        refresh_pool_summaries()
        time.sleep(SUMMARY_INTERVAL_SECONDS)


def p95(caller: Any, path: str, repeats: int) -> float:
    client: httpx.Client = caller.http if path.startswith("/api/") else caller.pages
    times = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        response = client.get(caller.portal.url + path)
        times.append(time.perf_counter() - began)
        if response.status_code >= 400:
            print(f"The answer to {path} is {response.status_code}, which counts as never.")
            return math.inf
    return sorted(times[1:])[math.ceil(0.95 * repeats) - 1]


if __name__ == "__main__":
    main()
