"""The pages of waste and of demand, their CSV, and the button that asks what more GPUs would have done."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.safestring import SafeString
from django.views.decorators.http import require_POST

from core.charts import BarSeries, LineSeries, render_bar_chart
from core.http.pagination import numbered_page
from core.time_zones import browser_zone
from portal.dashboard.report_filters import filter_context, shared_query, step_labels
from portal.whatif.resolving import organised_branches
from portal.whatif.services import create_what_if
from portal.whatif.specs import WhatIfSpec, last_quarter
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.views.refusals import collecting_refusals
from turnwell.errors import Invalid
from workloads.accounting.reports.periods import Period, PeriodSpec
from workloads.accounting.waste.demand import DemandSpec, PoolDemand, build_demand_report
from workloads.accounting.waste.export import demand_csv, waits_csv, waste_csv
from workloads.accounting.waste.report import WasteSpec, build_waste_report
from workloads.accounting.waste.rows import Subject
from workloads.models.workloads import workload_url

DEFAULT_MORE_GPUS = 16
_FIGURE_LABELS = {
    "idle": "Held but idle",
    "preempted": "Lost to preemption",
    "failed": "Lost to failure",
    "unused": "Guaranteed, unused",
}
_NEXT_GROUPING = {"department": "project", "pool": "project", "project": "person", "person": "workload"}


class _PoolCard(NamedTuple):
    demand: PoolDemand
    chart: SafeString
    replayed_period: str  # in words. It is empty if the reader cannot try more GPUs in the pool
    more_gpus: str


def waste(request: HttpRequest) -> HttpResponse:
    query = _query_for(request, WasteSpec)
    context = filter_context(principal_of(request), query)
    try:
        spec = WasteSpec.parse(query)
        report = build_waste_report(principal_of(request), spec)
    except Invalid as invalid:
        return render(request, "waste/waste.html", context | {"refusal": invalid}, status=400)
    context |= _report_context(request, query, report.by, report.period, report.known_since, report.rows)
    context |= {
        "report": report,
        "figure": spec.figure,
        "labels": _FIGURE_LABELS,
        "groupings": ["department", "project", "person", "workload", "pool", "outcome"],
        "has_guarantees": any(row.waste.has_guarantees for row in report.rows[:1]),
    }
    return render(request, "waste/waste.html", context)


def export_waste(request: HttpRequest) -> HttpResponse:
    return waste_csv(build_waste_report(principal_of(request), WasteSpec.parse(_query_for(request, WasteSpec))))


def demand(request: HttpRequest, status: int = 200) -> HttpResponse:
    principal = principal_of(request)
    query = _query_for(request, DemandSpec)
    context = filter_context(principal, query)
    try:
        report = build_demand_report(principal, DemandSpec.parse(query))
    except Invalid as invalid:
        return render(request, "waste/demand.html", context | {"refusal": invalid}, status=400)
    may_replay = principal.can_somewhere(Permission.ORGANISE)
    cards = []
    for of_pool in report.pools:
        pool = of_pool.pool
        is_offered = may_replay and not pool.archived and pool.name in context["pools"]
        replayed_period = last_quarter([pool]).label if is_offered else ""
        typed = request.POST.get("more_gpus", "") if request.POST.get("pool") == pool.name else ""
        cards.append(
            _PoolCard(of_pool, _render_chart(of_pool, report.period), replayed_period, typed or str(DEFAULT_MORE_GPUS))
        )
    context |= _report_context(request, query, report.by, report.period, report.known_since, report.rows)
    context |= {"report": report, "cards": cards, "groupings": ["department", "project", "person", "workload"]}
    return render(request, "waste/demand.html", context, status=status)


def export_demand(request: HttpRequest) -> HttpResponse:
    return demand_csv(build_demand_report(principal_of(request), DemandSpec.parse(_query_for(request, DemandSpec))))


def export_waits(request: HttpRequest) -> HttpResponse:
    return waits_csv(build_demand_report(principal_of(request), DemandSpec.parse(_query_for(request, DemandSpec))))


@require_POST
def try_more_gpus(request: HttpRequest) -> HttpResponse:
    """The query is that of the demand page, which comes back if the replay is refused."""
    principal = principal_of(request)
    principal.require_somewhere(Permission.ORGANISE)
    pool = {"name": request.POST.get("pool", ""), "more_gpus": request.POST.get("more_gpus") or DEFAULT_MORE_GPUS}
    document = {"pools": [pool], "last_quarter": True, "department": _branch_to_replay(request)}
    with collecting_refusals(request) as refusals:
        return redirect(create_what_if(principal, WhatIfSpec.parse(document)).url)
    return demand(request, status=refusals[0].status)


def _branch_to_replay(request: HttpRequest) -> str | None:
    """The department that the page is about if the caller administers it, or else the first that they do."""
    principal = principal_of(request)
    shown = Scope.objects.allowing(principal, Permission.ORGANISE).departments().filter(archived=False)
    branches = [*shown.called(request.GET.get("department", "")), *organised_branches(principal)]
    return branches[0].name_if(Scope.Kind.DEPARTMENT) if branches else None


def _query_for(request: HttpRequest, spec: type[PeriodSpec]) -> dict[str, str]:
    given = {name: request.GET.get(name, "").strip() for name in spec.model_fields}
    return {"time_zone": browser_zone(request), "by": "project"} | {name: text for name, text in given.items() if text}


def _report_context(
    request: HttpRequest,
    query: dict[str, str],
    by: str,
    period: Period,
    known_since: datetime | None,
    rows: Iterable[Any],
) -> dict[str, Any]:
    page = numbered_page(request, list(rows))
    address = reverse("waste" if request.path == reverse("waste") else "demand")
    return page | {
        "address": address,
        "rows": [(row, _url_of(row.subject, by, address, query)) for row in page["rows"]],
        "query": query | {"since": f"{period.since:%Y-%m-%d}", "until": f"{period.until:%Y-%m-%d}"},
        "shared_query": shared_query(query),
        "is_partly_known": not known_since or known_since > period.since,
    }


def _url_of(subject: Subject, by: str, address: str, query: dict[str, str]) -> str:
    """A row leads one level further down, and a workload's to its page."""
    if subject.kind == "workload":
        return workload_url(subject.name) if subject.project else ""
    if subject.kind != by or by not in _NEXT_GROUPING:
        return ""
    next_grouping = "workload" if by == "project" and "person" in query else _NEXT_GROUPING[by]
    return f"{address}?{urlencode(query | {by: subject.name, 'by': next_grouping})}"


def _render_chart(of_pool: PoolDemand, period: Period) -> SafeString:
    lines = [LineSeries("Supply", "supply", of_pool.supply)]
    if of_pool.max_supply != of_pool.supply:
        lines.append(LineSeries("With autoscaling", "limit", of_pool.max_supply))
    lines.append(LineSeries("Guaranteed", "colour-2", of_pool.guaranteed))
    return render_bar_chart(
        [BarSeries("Running", "owned", of_pool.running), BarSeries("Waiting", "borrowed", of_pool.waiting)],
        step_labels(period)[: len(of_pool.running)],
        unit="GPUs",
        description=f"The mean GPUs of each {period.step} that ran and waited in {of_pool.pool.name}, and its supply.",
        lines=[line for line in lines if any(value is not None for value in line.values)],
    )
