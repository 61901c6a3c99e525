"""Reads the portal's present site and its past work, as the site file and the rows of jobs that a replay takes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil, inf
from typing import Any, NamedTuple

from django.db.models import Exists, F, OuterRef, Prefetch
from django.db.models.functions import Coalesce

from core.http.csv_exports import Row, iterate_batches
from portal.simulator.jobs import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from portal.simulator.nodes import NODE_COLUMNS
from portal.simulator.usage import CHARGED_COLUMN
from quotas.api.branches import DepartmentSerializer, ProjectSerializer
from quotas.api.pools import PoolSerializer, ResourcesSerializer
from quotas.models import Node, Pool, Quota, TemporaryQuota
from quotas.scheduler.resources import Resources
from quotas.selectors.pool_state import empty_pool_state
from tenants.models import Scope
from turnwell.quantities import MIN_MEMORY, WHOLE_GPU, as_gpus, format_cpu, format_memory
from workloads.accounting.ledger import TimeSpan
from workloads.models import Attempt, Workload
from workloads.models.relations import PoolChoice, pool_choices_by_workload

JOB_COLUMNS = *REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, CHARGED_COLUMN
_WORKLOAD_FIELDS = (
    *("pk", "key", "project_name", "person", "ran_before_decision"),
    *("created_at", "decided_at", "time_limit", "ran_for", "priority", "preemptible"),
    *("pool_id", "has_pool_choices", "workers", "gpus", "cpu", "memory"),
    *("array_index", "has_prerequisites", "is_sized_by_memory", "within"),
)


class ReplayedNodes(NamedTuple):
    number: int
    size: Resources | None
    has_slices: bool = False


def present_site() -> dict[str, Any]:
    quotas = Prefetch("quotas", Quota.objects.select_related("pool"))
    scopes = list(Scope.objects.select_related("parent").prefetch_related(quotas).order_by("pk"))
    add_temporary_quota(quota for scope in scopes for quota in scope.quotas.all())
    departments = [scope for scope in scopes if scope.kind == Scope.Kind.DEPARTMENT]
    projects = [scope for scope in scopes if scope.kind == Scope.Kind.PROJECT]
    pools = Pool.objects.in_use().select_related("cluster").order_by("pk")
    return {
        "policy": Scope.objects.site().settings_under("policy") or None,
        "pools": [_pool_entry(pool) for pool in pools],
        "departments": DepartmentSerializer(departments, many=True).data,
        "projects": ProjectSerializer(projects, many=True).data,
    }


def replayed_nodes(pool: Pool) -> ReplayedNodes:
    """Nodes of the pool's commonest size, as many as give the same capacity or as its autoscaler may add."""
    state = empty_pool_state(pool, Quota.objects.none())
    units_in = state.shapes.units_in
    sizes = Counter(node.capacity.without_extras for node in state.nodes.values() if units_in(node.capacity))
    if not sizes:
        return ReplayedNodes(pool.max_nodes or 0, pool.declared_node)
    [(size, _)] = sizes.most_common(1)
    number = pool.max_nodes or round(sum(map(units_in, sizes.elements())) / units_in(size))
    return ReplayedNodes(number, size._replace(gpus=ceil(size.gpus / state.shapes.scale)), bool(state.shapes.slices))


def present_nodes() -> list[Row]:
    """The pools' nodes as a nodes file, from its header on. It has the labels that any pool's `topology` names."""
    pools = Pool.objects.in_use().in_bulk()
    label_keys = {key.lower(): key for pool in pools.values() for key in pool.topology}
    keys = [key for name, key in label_keys.items() if name not in NODE_COLUMNS]
    rows: list[Row] = [(*NODE_COLUMNS, *keys)]
    names = Counter[str]()
    nodes = Node.objects.filter(pool__in=pools).order_by("pool", "name")
    for node in nodes.only("name", "pool", "offered", "unhealthy", "labels", "slices"):
        name = node.name
        pool = node.pool = pools[node.pool_id]
        size = pool.resources(node.installed)
        if size.cpu <= 0 or size.memory < MIN_MEMORY:  # it has not reported its size yet
            continue
        names[name] += 1
        unique_name = name if names[name] == 1 else f"{name}_{names[name]}"  # two clusters may use the same name
        amounts = ceil(node.gpus_among(node.installed)), format_cpu(size.cpu), format_memory(size.memory)
        rows.append((unique_name, pool.name, *amounts, *(node.labels.get(key, "") for key in keys)))
    return rows


def pools_sharing_work(stretch: TimeSpan, pool_ids: Collection[int]) -> set[int]:
    """These pools, and all that a change to them can reach through work that could run in more than one."""
    choices = PoolChoice.objects.filter(workload__in=stretch.attempts().values("workload"))
    links = [set(pair) for pair in choices.order_by().values_list("workload__pool", "pool").distinct()]
    reached = set(pool_ids)
    while further := {pool_id for link in links if link & reached for pool_id in link} - reached:
        reached |= further
    return reached


def count_jobs(stretch: TimeSpan, pool_ids: Collection[int]) -> int:
    return stretch.attempts().filter(pool__in=pool_ids).values("workload").distinct().count()


@dataclass
class _TimeInPeriod:
    """A workload's attempts, as far as they lie inside the period. Times are in seconds."""

    queued_at: float = inf  # from the period's start
    held: float = 0  # from admission to the end, as Usage counts it
    charged: float = 0  # times the GPUs that Usage charges
    uncounted: float = 0  # what a live attempt has run, also before the period. `Workload.ran_for` lacks it
    pool_id: int = 0  # of the latest attempt
    gpu_part: int = WHOLE_GPU  # likewise


def _times_in_period(stretch: TimeSpan, workload_ids: Sequence[int]) -> dict[int, _TimeInPeriod]:
    times: dict[int, _TimeInPeriod] = defaultdict(_TimeInPeriod)
    attempts = stretch.attempts().filter(workload__in=workload_ids)
    fields: tuple[str, ...] = (
        "workload_id",
        "waited",
        "charges_gpus",
        "admitted_at",
        "ended_at",
        "charged",
        "pool_id",
        "gpu_part",
    )
    fields += "gpu_slice", "usage_gpus", "charge"
    for attempt in attempts.annotate(charged=stretch.charged).order_by("pk").values_list(*fields, named=True):
        time_in_period = times[attempt.workload_id]
        time_in_period.pool_id = attempt.pool_id
        time_in_period.gpu_part = attempt.gpu_part
        if attempt.gpu_slice and attempt.usage_gpus:  # a replay has no slices, so each is that part of a shared GPU
            time_in_period.gpu_part = max(1, int(round(attempt.usage_gpus / attempt.charge * WHOLE_GPU, 6)))
        end = min(attempt.ended_at or stretch.until, stretch.until)
        queued_at = (attempt.admitted_at - stretch.since).total_seconds() - attempt.waited
        time_in_period.queued_at = min(time_in_period.queued_at, queued_at)
        time_in_period.held += max(0, (end - max(attempt.admitted_at, stretch.since)).total_seconds())
        if attempt.charges_gpus:
            time_in_period.charged += attempt.charged
    for live in attempts.filter(ended_at=None).only("workload_id", "started_at", "lost_since", "ended_at"):
        if live.workload_id in times:
            times[live.workload_id].uncounted += live.running_time.total_seconds()
    return times


def batches_of_jobs(stretch: TimeSpan, pool_ids: Collection[int] | None = None) -> Iterator[list[Row]]:
    """A row of `JOB_COLUMNS` for each workload that held a place in the period, in those pools or else in any."""
    pool_names = dict(Pool.objects.values_list("pk", "name"))
    # A decision that came after an attempt was about a change, and did not hold the workload back.
    before_decision = Attempt.objects.filter(workload=OuterRef("pk"), admitted_at__lt=OuterRef("decided_at"))
    attempts = stretch.attempts() if pool_ids is None else stretch.attempts().filter(pool__in=pool_ids)
    workloads = Workload.objects.filter(Exists(attempts.filter(workload=OuterRef("pk"))))
    workloads = workloads.annotate(
        project_name=F("project__name"),
        ran_before_decision=Exists(before_decision),
        person=Coalesce("requester__answers_to__name", "requester__name"),
    )
    rows: Any = workloads.values_list(*_WORKLOAD_FIELDS, named=True)  # model instances would take twice as long
    for batch in iterate_batches(rows):
        yield [[job.get(column) for column in JOB_COLUMNS] for job in _job_rows(stretch, batch, pool_names)]


def _job_rows(stretch: TimeSpan, workloads: Sequence[Any], pool_names: dict[int, str]) -> Iterator[dict[str, Any]]:
    """The cells of each workload's row, by column. The workloads are named tuples of `_WORKLOAD_FIELDS`."""
    times = _times_in_period(stretch, [workload.pk for workload in workloads])
    pool_choices = pool_choices_by_workload([workload.pk for workload in workloads if workload.has_pool_choices])
    for workload in workloads:
        time_in_period = times.get(workload.pk)
        if not time_in_period:  # its admission was committed only just now
            continue
        approved_at = None if workload.ran_before_decision else workload.decided_at
        submitted = ((approved_at or workload.created_at) - stretch.since).total_seconds()
        # A replay knows no caps and no prerequisites. What those held back, or what is older than the period,
        # arrives when it first queued inside the period.
        if submitted < 0 or workload.array_index is not None or workload.has_prerequisites:
            submitted = max(0, time_in_period.queued_at)
        pool_ids = pool_choices.get(workload.pk, [workload.pool_id])
        if workload.is_sized_by_memory:  # another pool would have given it another part
            pool_ids = [time_in_period.pool_id]
        time_limit = None
        if workload.time_limit:
            # A job that took the same time as it really did has as much of its limit left as it really had.
            left = max(0, workload.time_limit - workload.ran_for - time_in_period.uncounted)
            time_limit = f"{max(time_in_period.held + left, 0.001):.3f}"
        yield {
            "id": workload.key,
            "project": workload.project_name,
            "submit_s": f"{submitted:.3f}",
            "duration_s": f"{time_in_period.held:.3f}",
            "workers": workload.workers,
            "gpus": as_gpus(workload.gpus * (time_in_period.gpu_part if workload.workers == 1 else WHOLE_GPU)),
            "pool": " ".join(pool_names[pool_id] for pool_id in pool_ids if pool_id in pool_names),
            "priority": workload.priority,
            "preemptible": str(workload.preemptible).lower(),
            "time_limit_s": time_limit,
            "cpu": workload.cpu and format_cpu(workload.cpu),
            "memory": workload.memory and format_memory(workload.memory),
            "person": workload.person,
            "within": workload.within,
            CHARGED_COLUMN: f"{time_in_period.charged:.3f}",
        }


def add_temporary_quota(quotas: Iterable[Quota]) -> None:
    """A replay has no calendar, so today's temporary quota counts as standing. Nothing is saved."""
    by_scope_and_pool = {(quota.scope_id, quota.pool_id): quota for quota in quotas}
    for temporary in TemporaryQuota.objects.active():
        quota = by_scope_and_pool.get((temporary.scope_id, temporary.pool_id))
        if not quota:
            continue
        quota.is_temporary = False
        quota.guaranteed += temporary.gpus
        if quota.limit is not None:
            quota.limit = max(quota.limit + temporary.limit_gpus, quota.guaranteed)


def _pool_entry(pool: Pool) -> dict[str, Any]:
    nodes = replayed_nodes(pool)
    size = ResourcesSerializer(nodes.size).data if nodes.size else None
    only_for_pods = {"env": None, "pod_patch": None}  # which only site administrators may read
    replayed = {
        "nodes": nodes.number,
        "node": size,
        "max_nodes": None,
        "gpu_sharing": pool.gpu_sharing or nodes.has_slices,
    }
    return {**PoolSerializer(pool).data, **only_for_pods, **replayed}
