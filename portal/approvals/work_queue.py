"""The requests that wait for somebody's decision, as one list."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple

from quotas.models import QuotaRequest
from tenants.api.filters import POOL_FILTER, FilterSet, account_filter, scope_filters, search_filter
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.schema import Spec, any_case
from workloads.approvals.subjects import SUBJECT_FILTER, Subject
from workloads.models import Workload
from workloads.selectors.workload_filters import WORKLOAD_FILTERS

FILTER_NAMES = "q", "subject", "department", "project", "pool", "requester"

_WORKLOAD_FILTERS = WORKLOAD_FILTERS.extended_with(subject=SUBJECT_FILTER)
_QUOTA_FILTERS = FilterSet(
    {
        "q": search_filter("justification", "justification", "scope__name"),
        "pool": POOL_FILTER,
        "requester": account_filter("Only those that this account has asked for.", "requester"),
        **scope_filters("scope"),
    }
)


class _SubjectQuery(Spec):
    subject: Annotated[Subject, any_case] | None = None


class QueueItem(NamedTuple):
    """Items sort by age."""

    created_at: datetime
    is_for_quota: bool
    pk: int


@dataclass(frozen=True)
class FilterChoices:
    """The names that occur among the requests."""

    projects: list[str]
    pools: list[str]
    requesters: list[str]


def waiting_items(principal: Principal, query: Mapping[str, str]) -> list[QueueItem]:
    """The oldest first. `query` has values for some of `FILTER_NAMES`."""
    subject = _SubjectQuery.parse({"subject": query.get("subject")}).subject
    items: list[QueueItem] = []
    if subject is not Subject.QUOTA:
        workloads = Workload.objects.visible_to(principal).awaiting(principal)
        matches = _WORKLOAD_FILTERS.filter_queryset(workloads, query, principal).values_list("created_at", "pk")
        items += [QueueItem(created_at, False, pk) for created_at, pk in matches]
    if subject in (None, Subject.QUOTA):
        requests = _QUOTA_FILTERS.filter_queryset(QuotaRequest.objects.awaiting(principal), query, principal)
        items += [QueueItem(created_at, True, pk) for created_at, pk in requests.values_list("created_at", "pk")]
    return sorted(items)


def filter_choices(principal: Principal) -> FilterChoices:
    workloads = Workload.objects.visible_to(principal).awaiting(principal)
    rows = list(workloads.values_list("project__kind", "project__name", "pool__name", "requester__name").distinct())
    requests = QuotaRequest.objects.awaiting(principal)
    rows += requests.values_list("scope__kind", "scope__name", "pool__name", "requester__name").distinct()
    return FilterChoices(
        projects=sorted({name for kind, name, _, _ in rows if kind == Scope.Kind.PROJECT}),
        pools=sorted({pool for _, _, pool, _ in rows}),
        requesters=sorted({requester for *_, requester in rows}),
    )
