"""What a list of workloads adds to their rows, on the pages and in the API: waits and retries."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from core.http.ordering import SplitRows
from tenants.auth.principal import Principal
from workloads.models import QueueEntry, Workload
from workloads.specs.states import State


def split_by_queueing(workloads: QuerySet[Any]) -> SplitRows:
    """For sorting by when each joined the queue."""
    entries = QueueEntry.objects.filter(workload=OuterRef("pk")).order_by("since")
    queued = workloads.filter(state=State.QUEUED).annotate(sorted_by=Subquery(entries.values("since")[:1]))
    return SplitRows(queued, workloads.exclude(state=State.QUEUED))


def queueing_times(workloads: Iterable[Workload]) -> dict[int, datetime]:
    """When each queued workload last joined the queue, by its id."""
    entries = QueueEntry.objects.filter(workload__in=_ids_in_state(workloads, State.QUEUED))
    return dict(entries.order_by("-since").values_list("workload", "since"))


def latest_retries(principal: Principal, workloads: Iterable[Workload]) -> dict[int, Workload]:
    """By the id of each failed workload that was submitted again, the latest copy that the principal may see."""
    retries = Workload.objects.visible_to(principal).filter(retry_of__in=_ids_in_state(workloads, State.FAILED))
    return {
        retry.retry_of_id: retry
        for retry in retries.only("key", "state", "retry_of").order_by("pk")
        if retry.retry_of_id
    }


def _ids_in_state(workloads: Iterable[Workload], state: State) -> Collection[int]:
    return [workload.pk for workload in workloads if workload.state == state and not workload.is_new]
