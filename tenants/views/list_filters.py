"""Applies a page's address to a list that has a `FilterSet`, and says what is wrong with it in the page itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest

from core.time_zones import browser_zone
from tenants.api.filters import FilterSet
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import Invalid, quoted


@dataclass(frozen=True)
class FilteredRows:
    rows: QuerySet[Any]  # none, if there are errors
    query: dict[str, str]  # the filters that were given
    errors: dict[str, str]  # by filter
    time_zone: str

    @property
    def status(self) -> int:
        return 400 if self.errors else 200


def filter_rows(
    request: HttpRequest,
    principal: Principal,
    rows: QuerySet[Any],
    filter_set: FilterSet,
    parameters: Mapping[str, Any],
) -> FilteredRows:
    """Dates are in the reader's time zone, unless the address names one."""
    given = {name: str(parameters.get(name, "")).strip() for name in filter_set.query_spec.model_fields}
    query = {name: value for name, value in given.items() if value}
    zone = query.get("time_zone") or browser_zone(request)
    try:
        return FilteredRows(filter_set.filter_queryset(rows, query | {"time_zone": zone}, principal), query, {}, zone)
    except Invalid as invalid:
        return FilteredRows(rows.none(), query, {name: " ".join(texts) for name, texts in invalid.errors.items()}, zone)


def describe_unseen_scope(principal: Principal, query: Mapping[str, str]) -> str:
    """Why a list is empty, if its project or department is the cause. A hidden one reads like a missing one."""
    for kind in Scope.Kind.PROJECT, Scope.Kind.DEPARTMENT:
        name = query.get(kind)
        if name and not Scope.objects.visible_to(principal).filter(kind=kind).called(name).exists():
            return f"There is no {kind} {quoted(name)}, or you may not see it."
    return ""


def project_names(principal: Principal) -> Iterable[str]:
    return Scope.objects.visible_to(principal).projects().order_by("name").values_list("name", flat=True)
