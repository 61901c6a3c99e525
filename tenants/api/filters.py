"""The filters of the API's lists. A filter's name means the same in every list that has it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from django.db.models import Q, QuerySet
from pydantic import Field, create_model

from core.http import ordering
from core.http.date_ranges import DateRange
from core.http.pagination import text_search
from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from turnwell.schema import Flag, Spec, any_case, single_line

PAGING_PARAMETERS = ("cursor", "limit", "ordering")

FilterText = Annotated[str, single_line(254)]
Rows = TypeVar("Rows", bound=QuerySet[Any])

_PROJECT_DESCRIPTION = "Only those of this project."
_DEPARTMENT_DESCRIPTION = "Only those of this department, and of all inside it."
_POOL_DESCRIPTION = "Only those in this pool."


@dataclass(frozen=True)
class Filter:
    """One query parameter. `condition` gets its parsed value and the caller."""

    description: str
    condition: Callable[[Any, Principal], Q]
    annotation: Any = FilterText


@dataclass(frozen=True)
class FilterSet:
    """What one list can be filtered and sorted by."""

    filters: Mapping[str, Filter] = field(default_factory=dict)
    orders: Mapping[str, ordering.Order] = field(default_factory=dict)
    # Further parameters, which the view applies itself, from its `view_parameters`. A list that has these refuses any
    # unknown parameter. Those of a `DateRange` are applied here.
    view_spec: type[Spec] | None = None
    default_ordering: str = ordering.NEWEST_FIRST

    def extended_with(self, orders: Mapping[str, ordering.Order] | None = None, **filters: Filter) -> Self:
        return replace(self, filters={**self.filters, **filters}, orders={**self.orders, **(orders or {})})

    @cached_property
    def query_spec(self) -> type[Spec]:
        """Parses and documents all of the list's filters."""
        fields: dict[str, Any] = {
            name: (parameter.annotation | None, Field(None, description=parameter.description))
            for name, parameter in self.filters.items()
        }
        return create_model("ListQuery", __base__=self.view_spec or Spec, **fields)

    def filter_queryset(self, rows: Rows, parameters: Mapping[str, Any], principal: Principal) -> Rows:
        if self.view_spec:
            names = [name for name in parameters if name not in PAGING_PARAMETERS]
        else:
            names = [name for name in parameters if name in self.filters]
        given = {name: parameters[name] for name in names if parameters[name]}
        if not given:
            return rows
        parsed = self.query_spec.parse(given)
        for name, parameter in self.filters.items():
            value = getattr(parsed, name)
            if value not in (None, ""):
                rows = rows.filter(parameter.condition(value, principal))
        return rows.filter(parsed.condition()) if isinstance(parsed, DateRange) else rows


class SummaryQuery(Spec):
    """The usual filters, for figures that are computed in Python and not read from one queryset."""

    project: FilterText = Field(default="", description=_PROJECT_DESCRIPTION)
    department: FilterText = Field(default="", description=_DEPARTMENT_DESCRIPTION)
    pool: FilterText = Field(default="", description=_POOL_DESCRIPTION)
    q: FilterText = Field(default="", description="Text in its name, in any letter case.")

    @classmethod
    def of(cls, parameters: Mapping[str, Any], *, but: str = "") -> Self:
        """Parses the parameters that it knows, except the one named by `but`, and ignores the rest."""
        return cls.parse({name: parameters[name] for name in cls.model_fields if name in parameters and name != but})

    def scope_matcher(self, principal: Principal) -> Callable[[Scope], bool]:
        names = {Scope.Kind.PROJECT: self.project, Scope.Kind.DEPARTMENT: self.department}
        branches = [set(_branch_ids(kind, name, principal)) for kind, name in names.items() if name]
        return lambda scope: all(scope.pk in branch for branch in branches)

    def has_pool(self, name: str) -> bool:
        return self.pool.lower() in ("", name.lower())

    def matches_text(self, *texts: str) -> bool:
        return any(self.q.lower() in text.lower() for text in texts)


def search_filter(subject: str, *columns: str) -> Filter:
    """The filter `q`. `subject` names the columns for the reader, as in "name or title"."""
    return Filter(f"Text in its {subject}, in any letter case.", lambda text, _: text_search(text, *columns))


def name_filter(description: str, column: str) -> Filter:
    return Filter(description, lambda name, _: Q((f"{column}__iexact", name)))


def choice_filter(choices: Iterable[str], where: str | Callable[[str], Q], description: str = "") -> Filter:
    """`where` is a column, or a function that makes the condition for a choice."""
    names: Any = tuple(map(str, choices))
    return Filter(
        description or "Only those that have this value.",
        lambda choice, _: Q((where, choice)) if isinstance(where, str) else where(choice),
        Annotated[Literal[names], any_case],
    )


def boolean_filter(description: str, where: Q | Callable[[Principal], Q]) -> Filter:
    """`where` selects the rows for `true`. For `false`, it is negated."""

    def condition(is_wanted: bool, principal: Principal) -> Q:
        matching = where if isinstance(where, Q) else where(principal)
        return matching if is_wanted else ~matching

    return Filter(description, condition, Flag)


def account_filter(description: str, column: str) -> Filter:
    return Filter(description, lambda name, _: Q((f"{column}__in", _ids(Account.objects.called(name)))))


def scope_filters(where: str | Callable[[list[int], Principal], Q]) -> dict[str, Filter]:
    """The filters `project` and `department`. `where` is a scope's column, or makes the condition for scopes' ids."""

    def branch_filter(kind: str, description: str) -> Filter:
        def condition(name: str, principal: Principal) -> Q:
            scope_ids = _branch_ids(kind, name, principal)
            return Q((f"{where}__in", scope_ids)) if isinstance(where, str) else where(scope_ids, principal)

        return Filter(description, condition)

    return {
        "project": branch_filter(Scope.Kind.PROJECT, _PROJECT_DESCRIPTION),
        "department": branch_filter(Scope.Kind.DEPARTMENT, _DEPARTMENT_DESCRIPTION),
    }


def _branch_ids(kind: str, name: str, principal: Principal) -> list[int]:
    """A department or a project, and all scopes inside it. A scope that the principal may not see matches nothing."""
    top = Scope.objects.visible_to(principal).filter(kind=kind).called(name).only("path").first()
    return _ids(Scope.objects.filter(path__startswith=top.path)) if top else []


def _ids(rows: QuerySet[Any]) -> list[int]:
    """Filters use a list of ids and not a subquery, so that the query planner knows how many rows to expect."""
    return list(rows.values_list("pk", flat=True))


POOL_FILTER = name_filter(_POOL_DESCRIPTION, "pool__name")

NO_FILTERS = FilterSet()
NAMED_FILTERS = FilterSet({"q": search_filter("name or title", "name", "title")}, ordering.NAME_ORDER)
SCOPED_FILTERS = NAMED_FILTERS.extended_with(None, **scope_filters("scope"))
