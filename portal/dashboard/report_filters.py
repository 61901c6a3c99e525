"""What the pages of usage, waste and demand share: the choices of their filters, and the labels of their charts."""

from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from django.db.models import QuerySet
from django.utils import timezone

from core.time_zones import known_zone
from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.accounting.reports.periods import Period, PeriodSpec


class PeriodShortcut(NamedTuple):
    label: str
    since: str  # an ISO date, as the form's fields hold it
    until: str


def filter_context(principal: Principal, query: dict[str, str]) -> dict[str, Any]:
    scopes = Scope.objects.visible_to(principal).order_by("name")
    return {
        "query": query,
        "departments": _filter_choices(scopes.departments(), query.get("department")),
        "projects": _filter_choices(scopes.projects(), query.get("project")),
        "pools": _filter_choices(Pool.objects.visible_to(principal).order_by("pk"), query.get("pool")),
        "shortcuts": _period_shortcuts(known_zone(query["time_zone"]) or "UTC"),
    }


def shared_query(query: dict[str, str]) -> str:
    """The period and the filters, for links from one of the pages to another."""
    return urlencode({name: text for name, text in query.items() if name in PeriodSpec.model_fields})


def step_labels(period: Period) -> list[str]:
    date_format = "%b %Y" if period.step == "month" else "%-d %b"
    return [edge.astimezone(period.zone).strftime(date_format) for edge in period.edges[:-1]]


def _filter_choices(rows: QuerySet[Scope] | QuerySet[Pool], selected: str | None) -> list[str]:
    """Always includes the selected name, which the reader may be able to see only in past usage."""
    names = list(rows.values_list("name", flat=True))
    if selected and selected not in names:
        names.append(selected)
    return names


def _period_shortcuts(time_zone: str) -> list[PeriodShortcut]:
    today = timezone.now().astimezone(ZoneInfo(time_zone)).date()
    tomorrow = today + timedelta(days=1)
    this_month = today.replace(day=1)
    last_month = (this_month - timedelta(days=1)).replace(day=1)
    periods = (
        ("7 days", tomorrow - timedelta(days=7), tomorrow),
        ("30 days", tomorrow - timedelta(days=30), tomorrow),
        ("This month", this_month, tomorrow),
        ("Last month", last_month, this_month),
        ("This year", this_month.replace(month=1), tomorrow),
    )
    return [PeriodShortcut(label, since.isoformat(), until.isoformat()) for label, since, until in periods]
