"""Fills an empty PostgreSQL database with a large, made-up organisation and a year of its work."""

import random
from datetime import timedelta
from typing import Any

from django.db import connection
from django.db.models import F, Model, OuterRef, Q, Subquery
from django.utils import timezone

from events.models import Event, Feed, Notification
from events.services.positions import assign_positions
from events.services.webhooks import save_webhook_from_site_file
from events.specs.webhooks import WebhookSpec
from experiments.registry.services import register_checkpoint
from experiments.services.creation import create_experiment
from experiments.specs.experiments import ExperimentSpec
from experiments.specs.registry import Registration
from portal.sitefile.apply import apply_site
from quotas.models import Cluster, Pool
from quotas.services.loans import create_loan
from quotas.services.nodes import record_contact, record_nodes
from quotas.services.requests import create_quota_request
from quotas.specs.extra_quota import QuotaRequestSpec
from quotas.specs.node_reports import NodeReport
from quotas.specs.periods import LoanSpec, WindowSpec
from tenants.auth.principal import Principal
from tenants.models import Account, AuditEntry, Grant, Provider, ScimUser, Scope
from tenants.services.saving import SaveMode
from workloads.accounting.budgets import refresh_budget_totals
from workloads.accounting.reports.sums import cache_closed_months
from workloads.accounting.waste.guarantees import cache_guarantee_totals
from workloads.models import (
    AbandonedWait,
    Activity,
    Attempt,
    Checkpoint,
    DataSource,
    GuaranteePeriod,
    LabelSet,
    ProjectStorage,
    QueueEntry,
    SupplyPeriod,
    Workload,
)
from workloads.models.storage_totals import sum_projects
from workloads.periodic.supply_history import record_supply
from workloads.scheduling.cycle import run_scheduling_cycle
from workloads.services.credentials import save_credential
from workloads.services.maintenance import open_window
from workloads.services.submission import submit, submit_many
from workloads.specs.data import CredentialSpec
from workloads.storage.runs import get_or_create_run

PROJECTS, NODES, PEOPLE, FINISHED = 1000, 1000, 5000, 1_000_000
UNFINISHED, CATALOGUE, EXPERIMENTS, RUNS = 4500, 200, 10_000, 100_000
EVENTS, TOLD = 4 * FINISHED // 12, 5000
HISTORY_DAYS = 100  # of supply and guarantees
GRANTS = 400
POOLS = "h100", "a40", "a100", "l40"
_WORDS = "ARRAY['train', 'finetune', 'eval', 'sweep', 'distill', 'embed', 'notebook', 'pretrain']"


def fill() -> None:
    system = Principal.system()
    apply_site(system, _site())
    cluster, size = Cluster.objects.get(), {"nvidia.com/gpu": 8, "cpu": 96_000, "memory": 768 * 2**30}
    labels = {f"example.com/label-{number}": "value" for number in range(40)}
    record_nodes(
        cluster,
        [
            NodeReport(f"node-{n}", labels | {"pool": POOLS[n % 4]}, offered=size, ready=n % 97 != 0)
            for n in range(NODES)
        ],
    )
    record_contact(cluster)
    projects = list(Scope.objects.projects().order_by("pk"))
    people = Account.objects.bulk_create(
        Account(kind="person", name=f"person-{n}@large.example", title=f"Example person {n}") for n in range(PEOPLE)
    )
    Grant.objects.bulk_create(
        Grant(account=each, role="researcher", scope=projects[n % PROJECTS]) for n, each in enumerate(people)
    )
    end = timezone.now() + timedelta(days=10)
    Grant.objects.filter(account__in=people[:500]).update(until=end)
    Scope.objects.filter(pk__in=[each.pk for each in projects[-100:]]).update(ends=end.date(), earliest_end=end.date())
    for model in Scope, Pool:
        model.objects.update(created_at=timezone.now() - timedelta(days=400))
    _finished_work(projects, people)
    _unfinished_work(projects)
    _results(projects)
    _arrangements(projects)
    _news(projects)
    _supply_history()
    _storage(projects)
    _provisioning(people)
    _personal_budgets()
    _analyze()
    refresh_budget_totals()
    cache_closed_months()
    for _ in range(HISTORY_DAYS // 10):  # Each run stops after some seconds.
        cache_guarantee_totals()
    _analyze()


def _analyze() -> None:
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")


def _site() -> dict[str, Any]:
    def quota(pools: Any, guaranteed: int) -> dict[str, Any]:
        return {pool: {"guaranteed": guaranteed} for pool in pools}

    tops = ["research", *(f"division-{n}" for n in range(1, 10))]
    groups = [{"name": f"{top}-{n}", "parent": top, "quota": quota(POOLS, 36)} for top in tops for n in range(5)]
    projects: list[dict[str, Any]] = [
        {"name": f"project-{n}" if n else "llm", "department": groups[n // 20]["name"]}
        | {"quota": quota(POOLS[2 * (n % 2) :][:2], 3)}
        | ({"budget": {"gpu_hours": 90_000, "period": ("month", "quarter", "year")[n % 3]}} if n % 10 == 0 else {})
        | ({"approval": {"above_gpus": 4}} if n % 5 == 0 else {})
        for n in range(PROJECTS)
    ]
    roles = {
        "admin": {"role": "administrator"},
        "head": {"role": "department-admin", "department": "research"},
        "owner": {"role": "researcher", "project": "llm"},
    }
    owned = [{"name": f"item-{n}" if n else "own", "project": projects[5 * n]["name"]} for n in range(CATALOGUE)]
    return {
        "pools": [{"name": pool, "selector": {"pool": pool}, "price": 1 + n} for n, pool in enumerate(POOLS)],
        "departments": [
            *({"name": top, "quota": quota(POOLS, 190), "policy": {"gpus_per_person": 10_000}} for top in tops),
            *groups,
        ],
        "projects": projects,
        "people": [{"email": f"{name}@test.example", "roles": [role]} for name, role in roles.items()],
        "environments": [each | {"image": "example.com/image:1"} for each in owned],
        "presets": owned,
        "templates": owned,
        "data_sources": [each | {"kind": "git", "repository": "https://git.example/code.git"} for each in owned],
    }


def _personal_budgets() -> None:
    """Everybody has one in their division, and those of the first project a second. None is ever spent."""
    scopes = Scope.objects.filter(Q(parent=Scope.objects.site()) | Q(name="llm"))
    scopes.update(budget_gpu_hours_per_person=20_000, budget_period="year")


def _provisioning(people: list[Account]) -> None:
    provider = Provider.objects.create(name="campus", domains=["large.example"], issuer="https://idp.large.example")
    ScimUser.objects.bulk_create(
        ScimUser(
            provider=provider,
            account=person,
            name=person.name,
            folded_name=person.name,
            document={"userName": person.name},
        )
        for person in people
    )


def _multiply(row: Model, source: str, **columns: str) -> None:
    """Copies a row for each of `source`, with some columns worked out in SQL."""
    names = [field.column for field in row._meta.concrete_fields if not field.primary_key]
    listed = ", ".join(f'"{name}"' for name in names)
    values = ", ".join(columns.get(str(name), f'one."{name}"') for name in names)
    table = row._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({listed}) SELECT {values} FROM {table} one, {source} WHERE one.id = {row.pk}"
        )


def _label_set_of(number: str, project: str) -> str:
    """SQL that labels four in five of each person's workloads, with one of the project's two grants and a phase."""
    label_sets = [
        LabelSet.objects.for_labels({"grant": f"grant-{grant}", "phase": phase})
        for grant in range(GRANTS)
        for phase in ("train", "eval")
    ]
    assert label_sets[0]
    turn = f"({number} / {PEOPLE})"
    return f"CASE WHEN {turn} % 5 > 0 THEN {label_sets[0].pk} + 4 * ({project} % {GRANTS // 2}) + {turn} / 2 % 4 END"


def _finished_work(projects: list[Scope], people: list[Account]) -> None:
    owner = Principal.of(Account.objects.get(name="owner@test.example"))
    first = submit(
        owner, {"project": "llm", "environment": "own", "command": "python train.py", "resources": {"gpus": 1}}
    )
    run_scheduling_cycle(first.pool_id)
    attempt, pool = Attempt.objects.get(), Pool.objects.order_by("pk")[0].pk
    # The first project and its owner stand for any: each has its share of the history.
    person = f"(n::bigint * 7919 % {PEOPLE})"
    began = f"now() - interval '366 days' + n * interval '365 days' / {FINISHED}"
    _multiply(
        first,
        f"generate_series(1, {FINISHED}) n",
        label_set_id=_label_set_of("n", project=f"{person} % {PROJECTS}"),
        key="'w' || n",
        name=f"({_WORDS})[1 + n % 8] || '-' || substr(md5(n::text), 1, 6)",
        project_id=f"{projects[0].pk} + {person} % {PROJECTS}",
        requester_id=f"CASE {person} WHEN 0 THEN one.requester_id ELSE {people[0].pk} + {person} END",
        pool_id=f"{pool} + 2 * ({person} % 2) + n / {PEOPLE} % 2",
        gpus="(ARRAY[1, 1, 2, 2, 4, 8, 1])[1 + n % 7]",
        state="CASE WHEN n % 11 = 0 THEN 'failed' WHEN n % 29 = 0 THEN 'cancelled' ELSE 'succeeded' END",
        created_at=began,
        ended_at=f"{began} + (600 + n::bigint * 104729 % 85000) * interval '1 second'",
    )
    ended = "(SELECT * FROM workloads_workload WHERE ended_at IS NOT NULL ORDER BY id) w"
    _multiply(
        attempt,
        ended,
        **{name: f"w.{name}" for name in ("key", "project_id", "requester_id", "pool_id", "gpus", "ended_at")},
        label_set_id="w.label_set_id",
        workload_id="w.id",
        path="(SELECT path FROM tenants_scope WHERE id = w.project_id)",
        charge="w.gpus",
        admitted_at="w.created_at",
        started_at="w.created_at",
        gpu_seconds="w.gpus * date_part('epoch', w.ended_at - w.created_at)",
        outcome="CASE WHEN w.id % 17 = 0 THEN 'preempted' ELSE w.state END",
        waited="w.id % 900",
        busy="w.id % 100 / 100.0",
        saved_until="CASE WHEN w.id % 17 = 0 OR w.state = 'failed' THEN w.ended_at - interval '10 minutes' END",
        check_at="NULL",
    )
    _multiply(first.events.all()[0], ended, workload_id="w.id", at="w.created_at")
    _multiply(
        AuditEntry.objects.get(action="workload.submit"),
        ended,
        at="w.created_at",
        target="w.key",
        scope_id="w.project_id",
        account_id="w.requester_id",
        actor=f"'person-' || (w.requester_id - {people[0].pk}) || '@large.example'",
    )


def _results(projects: list[Scope]) -> None:
    owner = Principal.of(Account.objects.get(name="owner@test.example"))
    config = {
        "entrypoint": "true",
        "searcher": {"name": "single", "metric": "loss"},
        "turnwell": {"environment": "own"},
    }
    experiment = create_experiment(owner, ExperimentSpec.parse({"project": "llm", "config": config}))
    spread = {"project_id": f"{projects[0].pk} + n % {PROJECTS}", "name": "'search-' || n", "state": "'succeeded'"}
    submit(owner, {"project": "llm", "environment": "own", "resources": {"gpus": 8}})  # it needs approval
    _multiply(experiment, f"generate_series(1, {EXPERIMENTS}) n", key="'e' || n", check_at="NULL", **spread)
    run = get_or_create_run(experiment.first_workload())
    checkpoint = Checkpoint.objects.create(
        run=run, name="step-1", attempt=1, is_complete=True, written_at=timezone.now()
    )
    checkpoint.parts.create(
        run=run, name="step-1", attempt=1, worker=0, files=[{"path": "step-1", "size": 1, "mode": 0o644, "modified": 0}]
    )
    model = register_checkpoint(owner, checkpoint, Registration.parse({"model": "net"})).model
    _multiply(model, f"generate_series(1, {PROJECTS}) n", name="'model-' || n", project_id=spread["project_id"])
    _multiply(run, f"generate_series(1, {RUNS}) n", key="'w' || n", workload_id="n + 1")
    _multiply(checkpoint, "experiments_run r", key="'c' || r.id", run_id="r.id")
    for metric in "loss", "accuracy":
        others = f"(SELECT id FROM experiments_run WHERE id <> {run.pk}) r"
        value = "r.id::bigint * 7919 % 10007 / 10007.0"
        _multiply(run.series.create(key=metric, value=0.5), others, run_id="r.id", value=value)


def _storage(projects: list[Scope]) -> None:
    """A limit everywhere, a size for every run, and a volume for every person."""
    Scope.objects.projects().update(storage_limit=100 * 2**40)
    Scope.objects.departments().update(storage_limit=2**50)
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO workloads_runsize "
            "(run_id, project_id, account_id, checkpoints, outputs, artifacts, homes, size, is_listed) "
            "SELECT r.id, w.project_id, w.requester_id, 9 * unit, unit, 0, 0, 10 * unit, true "
            "FROM (SELECT *, id::bigint * 7919 % 10007 * 100000 AS unit FROM experiments_run) r "
            "JOIN workloads_workload w ON w.id = r.workload_id ON CONFLICT DO NOTHING"
        )
    ProjectStorage.objects.all().delete()
    ProjectStorage.objects.bulk_create(sum_projects([project.pk for project in projects]).values())
    cluster = Cluster.objects.get()
    members = Grant.objects.filter(role="researcher").exclude(account=None).values_list("account", "scope")
    DataSource.objects.bulk_create(
        DataSource(
            name=f"scratch-{account_id}",
            kind="volume",
            state="ready",
            scope_id=scope_id,
            owner_id=account_id,
            cluster=cluster,
            size=2**30 * (1 + account_id % 12),
        )
        for account_id, scope_id in members
    )


def _arrangements(projects: list[Scope]) -> None:
    admin, far = Principal.of(Account.objects.get(name="admin@test.example")), "2999-01-01"
    for n, project in enumerate(projects[:: PROJECTS // CATALOGUE]):
        secret = {"name": f"item-{n}" if n else "own", "project": project.name, "kind": "env", "values": {"A": "b"}}
        save_credential(admin, CredentialSpec.parse(secret), SaveMode.CREATE)
    head = Principal.of(Account.objects.get(name="head@test.example"))
    create_quota_request(
        head, QuotaRequestSpec.parse({"project": "llm", "pool": "h100", "more": 1, "justification": "An example"})
    )
    create_loan(
        admin, LoanSpec.parse({"lender": "project-2", "borrower": "llm", "pool": "h100", "gpus": 1, "ends_at": far})
    )
    open_window(admin, WindowSpec.parse({"nodes": ["node-4"], "drain": False}))


def _news(projects: list[Scope]) -> None:
    """What is kept for a month: four events for each workload, and what a busy project's people and webhook got."""
    first, admin = (
        Event.objects.filter(type="workload.queued").earliest("pk"),
        Account.objects.get(name="admin@test.example"),
    )
    _multiply(
        first, f"generate_series(1, {EVENTS}) n", scope_id=f"{projects[0].pk} + n % {PROJECTS}", workload="'w' || n / 4"
    )
    Feed.objects.update(published=assign_positions().numbered)
    hook = WebhookSpec.parse({"name": "own", "project": "llm", "url": "https://hooks.example/own", "active": False})
    webhook = save_webhook_from_site_file(Principal.of(admin), hook, SaveMode.CREATE)
    _multiply(webhook.deliveries.create(payload=first.payload, state="succeeded"), f"generate_series(1, {TOLD}) n")
    for person in Account.objects.filter(name__endswith="@test.example"):
        told = Notification.objects.create(
            account=person, scope=projects[0], kind="started", detail="It runs.", page="/"
        )
        _multiply(told, f"generate_series(1, {TOLD}) n")


def _supply_history() -> None:
    """Today's supply and guarantees have stood for a while, and each cancelled workload has also waited in vain."""
    record_supply()
    for model in SupplyPeriod, GuaranteePeriod:
        model.objects.update(since=F("since") - timedelta(days=HISTORY_DAYS))
    cancelled = Attempt.objects.filter(outcome="cancelled")
    columns = "workload_id", "project_id", "requester_id", "path", "pool_id", "gpus"
    since = F("admitted_at") - timedelta(hours=1)
    waits = (AbandonedWait(**values) for values in cancelled.values(*columns, since=since, until=F("admitted_at")))
    AbandonedWait.objects.bulk_create(waits, batch_size=5000)


def _unfinished_work(projects: list[Scope]) -> None:
    """More than fits, so that the real scheduler leaves a queue."""
    chance, admin = random.Random(0), Principal.of(Account.objects.get(name="admin@test.example"))
    asked = [
        {"project": chance.choice(projects).name, "image": "example.com/image:1", "time_limit": "1d"}
        | {"resources": {"gpus": chance.choice([1, 1, 2, 2, 4, 8])}, "name": f"live-{n}"}
        for n in range(UNFINISHED)
    ]
    for start in range(0, UNFINISHED, 1000):
        submit_many(admin, asked[start : start + 1000])
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    member = Grant.objects.filter(scope=OuterRef("project"), role="researcher").order_by("pk").values("account")[:1]
    Workload.objects.unfinished().update(requester=Subquery(member))
    for pool in [*Pool.objects.all()] * 3:
        record_contact(pool.cluster)
        run_scheduling_cycle(pool.pk)
    now, live = timezone.now(), Attempt.objects.filter(ended_at=None)
    live.update(launched_at=now, started_at=now)
    Workload.objects.filter(state="starting").update(state="running")
    QueueEntry.objects.update(since=now - timedelta(hours=3))
    Activity.objects.bulk_create(
        Activity(pk, at=now, gpus=gpus, busy=0.7, mean=0.7, readings=1) for pk, gpus in live.values_list("pk", "gpus")
    )
