"""The filters and orders of the lists of experiments, trials and checkpoints, for both the pages and the API."""

from django.db.models import Q

from core.http.date_ranges import DateRange
from core.http.ordering import NAME_ORDER, column_order, text_order
from experiments.models import Trial
from tenants.api.filters import Filter, FilterSet, account_filter, choice_filter, scope_filters, search_filter
from turnwell.schema import Title
from workloads.specs.states import FINAL, UNFINISHED, State

_TRIAL_STATES = dict.fromkeys([*State.values, *Trial.Outcome.values, "diverged", "no_metric", UNFINISHED])
_CHECKPOINT_STATES = {
    "complete": Q(is_complete=True, held_back=""),
    "provisional": Q(is_complete=False, held_back=""),
    "incomplete": ~Q(held_back=""),
}


def _experiments_in_state(state: str) -> Q:
    return ~Q(state__in=FINAL) if state == UNFINISHED else Q(state=state)


def _trials_in_state(state: str) -> Q:
    """The query form of `Trial.state`."""
    lacks_metric = Q(outcome__in=Trial.FINISHED, metric=None)
    if state in ("diverged", "no_metric"):
        return lacks_metric & Q(has_diverged=state == "diverged")
    if state == UNFINISHED:
        return Q(outcome="")
    return (Q(outcome=state) & ~lacks_metric) | Q(outcome="", workload__state=state)


EXPERIMENT_FILTERS = FilterSet(
    {
        "state": choice_filter([*State.values, UNFINISHED], _experiments_in_state),
        "project": Filter("Only those of this project.", lambda name, _: Q(project__name__iexact=name), Title),
        "q": Filter(
            "Text in its name, in any letter case, or its id.",
            lambda text, _: Q(name__icontains=text) | Q(key=text.lower()),
            Title,
        ),
        "department": scope_filters("project")["department"],
        "requester": account_filter("Only those of this person or service account.", "requester"),
    },
    NAME_ORDER | {"state": column_order("state"), "project": text_order("project__name")},
    view_spec=DateRange,
)
TRIAL_FILTERS = FilterSet(
    {"state": choice_filter(_TRIAL_STATES, _trials_in_state)},
    {
        "number": column_order("number"),
        "metric": column_order("metric", is_nullable=True),
        "progress": column_order("progress", is_nullable=True),
    },
)
CHECKPOINT_FILTERS = FilterSet(
    {
        "q": search_filter("name", "name"),
        "state": choice_filter(list(_CHECKPOINT_STATES), lambda state: _CHECKPOINT_STATES[state]),
    },
    NAME_ORDER
    | {name: column_order(name) for name in ("size", "written_at")}
    | {name: column_order(name, is_nullable=True) for name in ("step", "metric")},
)
