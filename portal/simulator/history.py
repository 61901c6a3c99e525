"""The API that exports the portal's own past, as the site file and the jobs file that `turnwell simulate` reads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import inf
from typing import Any

from django.db.models import Exists, OuterRef, Prefetch
from django.db.models.functions import Coalesce
from django.http import StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.csv_exports import Row, csv_response, iterate_batches
from core.http.handlers import spec_parameters
from portal.simulator.jobs import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from portal.simulator.usage import CHARGED_COLUMN, SINCE_HEADER, UNTIL_HEADER
from portal.sitefile.specs import SiteFile
from quotas.api.branches import DepartmentSerializer, ProjectSerializer
from quotas.api.pools import PoolSerializer, ResourcesSerializer
from quotas.models import Pool, Quota, TemporaryQuota
from quotas.selectors.pool_state import empty_pool_state
from tenants.auth.callers import principal_of
from tenants.models import Scope
from turnwell.quantities import format_cpu, format_memory
from turnwell.schema import Duration, Spec
from workloads.accounting.ledger import TimeSpan
from workloads.models import Attempt, Workload
from workloads.models.relations import prefetch_relations

_PURPOSE = "replay the portal's history"
_PERIOD_HEADERS = [
    OpenApiParameter(name, str, OpenApiParameter.HEADER, description=text, required=True, response=[200])
    for name, text in {SINCE_HEADER: "When the period begins.", UNTIL_HEADER: "When it ends."}.items()
]


class HistoryQuery(Spec):
    last: Duration = Field(default=30 * 86400, description="How far back to go.")


class HistorySiteView(BaseAPIView):
    """The pools and quotas as they are now, for administrators. A pool's nodes all have its commonest size."""

    @extend_schema(summary="Get the site file of a replay", responses=SiteFile)
    def get(self, request: Request) -> Response:
        principal_of(request).require_administrator(_PURPOSE)
        quotas = Prefetch("quotas", Quota.objects.select_related("pool"))
        scopes = list(Scope.objects.select_related("parent").prefetch_related(quotas).order_by("pk"))
        _add_temporary_quota(scopes)
        departments = [scope for scope in scopes if scope.kind == Scope.Kind.DEPARTMENT]
        projects = [scope for scope in scopes if scope.kind == Scope.Kind.PROJECT]
        pools = Pool.objects.in_use().select_related("cluster").order_by("pk")
        return Response(
            {
                "policy": Scope.objects.site().settings_under("policy") or None,
                "pools": [_pool_entry(pool) for pool in pools],
                "departments": DepartmentSerializer(departments, many=True).data,
                "projects": ProjectSerializer(projects, many=True).data,
            }
        )


class HistoryJobsView(BaseAPIView):
    """The work that held a place in the `last` stretch of time, for as long as it did so then. For administrators."""

    @extend_schema(
        summary="Get the jobs of a replay",
        parameters=[spec_parameters(HistoryQuery), *_PERIOD_HEADERS],
        responses={(200, "text/csv"): str},
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        principal_of(request).require_administrator(_PURPOSE)
        until = timezone.now()
        stretch = TimeSpan(until - timedelta(seconds=HistoryQuery.parse(request.GET.dict()).last), until)
        period = {
            SINCE_HEADER: stretch.since.isoformat(timespec="seconds"),
            UNTIL_HEADER: until.isoformat(timespec="seconds"),
        }
        columns = [*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, CHARGED_COLUMN]
        return csv_response(request, columns, _batches_of_jobs(stretch, columns), period, line_end="\n")


@dataclass
class _TimeInPeriod:
    """A workload's attempts, as far as they lie inside the period. All are in seconds."""

    queued_at: float = inf  # from the period's start
    held: float = 0  # from admission to the end, as Usage counts it
    charged: float = 0  # times the GPUs that Usage charges
    uncounted: float = 0  # what a live attempt has run, also before the period. `Workload.ran_for` lacks it


def _times_in_period(stretch: TimeSpan, workloads: Sequence[Workload]) -> dict[int, _TimeInPeriod]:
    times: dict[int, _TimeInPeriod] = defaultdict(_TimeInPeriod)
    fields = "workload_id", "waited", "charges_gpus", "admitted_at", "started_at", "lost_since", "ended_at"
    for attempt in stretch.attempts().filter(workload__in=workloads).only(*fields).annotate(charged=stretch.charged):
        time_in_period = times[attempt.workload_id]
        end = min(attempt.ended_at or stretch.until, stretch.until)
        queued_at = (attempt.admitted_at - stretch.since).total_seconds() - attempt.waited
        time_in_period.queued_at = min(time_in_period.queued_at, queued_at)
        time_in_period.held += max(0, (end - max(attempt.admitted_at, stretch.since)).total_seconds())
        if attempt.charges_gpus:
            time_in_period.charged += attempt.charged
        if not attempt.ended_at:
            time_in_period.uncounted += attempt.running_time.total_seconds()
    return times


def _batches_of_jobs(stretch: TimeSpan, columns: Sequence[str]) -> Iterator[list[Row]]:
    pool_names = dict(Pool.objects.values_list("pk", "name"))
    # A decision that came after an attempt was text a change, and did not hold the workload back.
    before_decision = Attempt.objects.filter(workload=OuterRef("pk"), admitted_at__lt=OuterRef("decided_at"))
    workloads = Workload.objects.filter(Exists(stretch.attempts().filter(workload=OuterRef("pk"))))
    workloads = workloads.select_related("project").annotate(
        ran_before_decision=Exists(before_decision),
        person=Coalesce("requester__answers_to__name", "requester__name"),
    )
    for batch in iterate_batches(workloads.defer("env", "command", "args")):
        prefetch_relations(batch)
        yield [[job.get(column) for column in columns] for job in _job_rows(stretch, batch, pool_names)]


def _job_rows(stretch: TimeSpan, workloads: Sequence[Any], pool_names: dict[int, str]) -> Iterator[dict[str, Any]]:
    """The cells of each workload's row, by column. Workloads are annotated with `ran_before_decision` and `person`."""
    times = _times_in_period(stretch, workloads)
    for workload in workloads:
        time_in_period = times.get(workload.pk)
        if not time_in_period:  # its admission was committed only just now
            continue
        approved_at = None if workload.ran_before_decision else workload.decided_at
        submitted = ((approved_at or workload.created_at) - stretch.since).total_seconds()
        if submitted < 0:  # it is older than the period, so it arrives when it first queued inside that
            submitted = max(0, time_in_period.queued_at)
        time_limit = None
        if workload.time_limit:
            # A job that took the same time as it really did has as much of its limit left as it really had.
            left = max(0, workload.time_limit - workload.ran_for - time_in_period.uncounted)
            time_limit = f"{max(time_in_period.held + left, 0.001):.3f}"
        yield {
            "id": workload.key,
            "project": workload.project.name,
            "submit_s": f"{submitted:.3f}",
            "duration_s": f"{time_in_period.held:.3f}",
            "workers": workload.workers,
            "gpus": workload.gpus,
            "pool": " ".join(pool_names[pool_id] for pool_id in workload.pool_ids if pool_id in pool_names),
            "priority": workload.priority,
            "preemptible": str(workload.preemptible).lower(),
            "time_limit_s": time_limit,
            "cpu": workload.cpu and format_cpu(workload.cpu),
            "memory": workload.memory and format_memory(workload.memory),
            "person": workload.person,
            CHARGED_COLUMN: f"{time_in_period.charged:.3f}",
        }


def _add_temporary_quota(scopes: list[Scope]) -> None:
    """A replay has no calendar, so today's temporary quota counts as standing. Nothing is saved."""
    quotas = {(scope.pk, quota.pool_id): quota for scope in scopes for quota in scope.quotas.all()}
    for temporary in TemporaryQuota.objects.active():
        quota = quotas[temporary.scope_id, temporary.pool_id]
        quota.is_temporary = False
        quota.guaranteed += temporary.gpus
        if quota.limit is not None:
            quota.limit = max(quota.limit + temporary.limit_gpus, quota.guaranteed)


def _pool_entry(pool: Pool) -> dict[str, Any]:
    """The pool as a site file would declare it: nodes of its commonest size, as many as give the same capacity."""
    values = dict(PoolSerializer(pool).data)
    state = empty_pool_state(pool)
    units_in = state.shapes.units_in
    sizes = Counter(node.capacity for node in state.nodes.values() if units_in(node.capacity))
    if not sizes:
        return values | {"nodes": 0}
    [(size, _)] = sizes.most_common(1)
    count = round(sum(map(units_in, sizes.elements())) / units_in(size))
    return values | {"nodes": count, "node": ResourcesSerializer(size).data, "max_nodes": None}
