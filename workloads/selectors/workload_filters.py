"""The filters of a list of workloads, for the API and the pages alike."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from django.db.models import Exists, OuterRef, Q, Value
from django.db.models.functions import Lower
from django.db.models.lookups import Exact
from pydantic import AfterValidator, Field, WithJsonSchema

from core.http.date_ranges import DateRange
from quotas.models import Pool
from tenants.api.filters import (
    POOL_FILTER,
    Filter,
    FilterSet,
    Rows,
    account_filter,
    boolean_filter,
    choice_filter,
    scope_filters,
)
from tenants.auth.principal import Principal
from turnwell.errors import unknown_name_message
from turnwell.label_selectors import split_selectors
from turnwell.labels import MAX_LABELS, parse_key
from turnwell.schema import Title, any_case, single_line
from workloads.models import Prerequisite
from workloads.models.labels import labelled
from workloads.models.workloads import IS_TASK, Workload, WorkloadKind
from workloads.specs.states import FINAL, UNFINISHED, State

_STATE_CHOICES = [*State.values, UNFINISHED]


def _check_state(name: str) -> str:
    if name not in _STATE_CHOICES:
        raise ValueError(unknown_name_message("state", name, _STATE_CHOICES))
    return name


def _in_state(name: str, principal: Principal) -> Q:
    return Q(state__in=sorted(set(State) - FINAL)) if name == UNFINISHED else Q(state=name)


def _in_pool(name: str, principal: Principal) -> Q:
    """The name becomes an id first, so that the query planner knows how many rows to expect."""
    return Q(pool__in=list(Pool.objects.called(name).values_list("pk", flat=True)))


def _has_text(text: str, principal: Principal) -> Q:
    return Q(name__icontains=text) | Q(key=text.lower())


def _has_name(name: str, principal: Principal) -> Q:
    """Compares in the form that the index on names has."""
    return Q(Exact(Lower("name"), Lower(Value(name))))


def _check_selectors(text: str) -> str:
    selectors = split_selectors(text)
    if not 0 < len(selectors) <= MAX_LABELS:
        raise ValueError(f"Give 1 to {MAX_LABELS} labels, each as KEY=VALUE or KEY, with commas between them.")
    for selector in selectors:
        parse_key(selector.partition("=")[0])
    return text


def _has_labels(text: str, principal: Principal) -> Q:
    return Q(*(labelled(selector, any_case=True) for selector in split_selectors(text)))


def _is_task_of(key: str, principal: Principal) -> Q:
    return IS_TASK & Q(group=key.lower())


def _comes_after(key: str, principal: Principal) -> Q:
    return Q(key__in=Prerequisite.objects.filter(key=key.lower()).values("workload"))


def _is_retried(principal: Principal) -> Q:
    retries = Workload.objects.visible_to(principal).filter(retry_of__isnull=False)  # few, as the planner then knows
    return Q(Exists(retries.filter(retry_of=OuterRef("pk"))))


_StateName = Annotated[str, any_case, AfterValidator(_check_state), WithJsonSchema({"enum": _STATE_CHOICES})]
_Selectors = Annotated[str, single_line(4000), AfterValidator(_check_selectors)]


class _WorkloadFilterSet(FilterSet):
    def filter_queryset(self, rows: Rows, parameters: Mapping[str, Any], principal: Principal) -> Rows:
        """An array is one row. Its tasks are listed only when they are asked for."""
        rows = super().filter_queryset(rows, parameters, principal)
        return rows if str(parameters.get("array") or "").strip() else rows.filter(array_index=None)


WORKLOAD_FILTERS = _WorkloadFilterSet(
    {
        "state": Filter("Only those in this state.", _in_state, _StateName),
        "kind": choice_filter(WorkloadKind.values, "kind", "Only those of this kind."),
        **{name: replace(by_scope, annotation=Title) for name, by_scope in scope_filters("project").items()},
        "pool": Filter(POOL_FILTER.description, _in_pool, Title),
        "requester": account_filter("Only those of this person or service account.", "requester"),
        "array": Filter("The tasks of the array with this id. Other lists leave tasks out.", _is_task_of, Title),
        "after": Filter("Only the steps that come directly after the work with this id.", _comes_after, Title),
        "retried": boolean_filter("Only those that have been submitted again, or only the others.", _is_retried),
        "label": Filter(
            "Only those with all these labels, in any letter case: KEY=VALUE, KEY for any value, or KEY= for none. "
            "Commas separate them, and `\\,` is a comma in a value.",
            _has_labels,
            _Selectors,
        ),
        "name": Filter("Only those with this whole name, in any letter case.", _has_name, Title),
        "q": Filter("Text in its name, in any letter case, or its id.", _has_text, Title),
    },
    view_spec=DateRange,
)


class WorkloadListQuery(DateRange):
    metric: Annotated[str, single_line(250)] = Field(
        "", description="The metric whose last value is shown. `ordering=metric` sorts by it, or else by `loss`."
    )


WORKLOAD_LIST_FILTERS = replace(WORKLOAD_FILTERS, view_spec=WorkloadListQuery)
