"""The pages of departments' monthly statements."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from events.notifying.channels import can_receive_email
from events.services.statements import save_subscription, subscription_of
from events.specs.statements import SubscriptionSpec
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Invalid
from workloads.accounting.reports.dimensions import label_key_of
from workloads.accounting.statements.export import PARTIAL_NOTE, statement_response
from workloads.accounting.statements.statement import (
    MonthSpec,
    StatementMonth,
    StatementSpec,
    build_statement,
    list_totals,
    month_after,
    month_before,
)


def statement_list(request: HttpRequest) -> HttpResponse:
    query = _query_for(request, MonthSpec)
    try:
        month = StatementMonth.of(MonthSpec.parse(query))
    except Invalid as invalid:
        return render(request, "portal/statements.html", {"query": query, "refusal": invalid}, status=400)
    rows = list_totals(principal_of(request), month)
    top = min((row.department.depth for row in rows), default=0)
    context = {
        "rows": [(department, totals, range(department.depth - top)) for department, totals in rows],
        "has_cpu_hours": any(total.exact.cpu_hours for row in rows for total in row.totals),
    }
    return render(request, "portal/statements.html", context | _month_context(query, month))


def statement_detail(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    query = _query_for(request, StatementSpec)
    try:
        spec = StatementSpec.parse(query)
    except Invalid as invalid:
        return render(request, "portal/statement.html", {"query": query, "refusal": invalid}, status=400)
    statement = build_statement(principal, name, spec)
    assert principal.account
    context = {
        "statement": statement,
        "sections": [(by, label_key_of(by), lines) for by, lines in statement.breakdowns],
        "has_cpu_hours": any(total.exact.cpu_hours for total in statement.totals),
        "partial_note": PARTIAL_NOTE,
        "may_subscribe": principal.can(Permission.VIEW, statement.department),
        "has_email": can_receive_email(principal.account),
        "subscription": subscription_of(principal, statement.department),
    }
    return render(request, "portal/statement.html", context | _month_context(query, statement.month))


def export_statement(request: HttpRequest, name: str) -> HttpResponse:
    spec = StatementSpec.parse(_query_for(request, StatementSpec))
    return statement_response(build_statement(principal_of(request), name, spec))


@require_POST
def change_subscription(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    department = Scope.objects.departments().visible_to(principal).fetch(name, "department")
    spec = SubscriptionSpec.parse({field: request.POST.get(field) for field in SubscriptionSpec.model_fields})
    save_subscription(principal, department, spec)
    if spec.subscribed:
        messages.success(request, "You get this statement by email each month, starting when this month has closed.")
    else:
        messages.success(request, "You no longer get this statement by email.")
    return redirect(reverse("statement", args=[department.name], query=request.GET))


def _query_for(request: HttpRequest, spec_class: type[MonthSpec]) -> dict[str, str]:
    """The browser's time zone is not the default here, so that all who open a statement see the same amounts."""
    values = {name: request.GET.get(name, "").strip() for name in spec_class.model_fields}
    return {"time_zone": "UTC"} | {name: value for name, value in values.items() if value}


def _month_context(query: dict[str, str], month: StatementMonth) -> dict[str, Any]:
    return {
        "query": query | {"month": month.name},
        "month": month,
        "earlier_month": month_before(month.name),
        "later_month": None if month.is_open else month_after(month.name),
    }
