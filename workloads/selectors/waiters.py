"""Who has waited longest in each pool's queue, whatever keeps them there."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import Count, Window
from django.db.models.functions import RowNumber

from tenants.auth.principal import Principal
from workloads.models import QueueEntry, Workload
from workloads.specs.states import State

_SHOWN_COLUMNS = [
    *("key", "name", "gpus", "gpu_part", "workers", "reason"),
    *(f"{relation}__{column}" for relation in ("project", "requester") for column in ("name", "title")),
]


class Waiter(NamedTuple):
    workload: Workload
    queued_at: datetime


@dataclass(frozen=True)
class PoolWaiters:
    """Of the workloads that the reader may see."""

    count: int = 0
    longest: tuple[Waiter, ...] = ()


def waiters_by_pool(
    principal: Principal, pool_ids: Collection[int], *, limit: int, project_ids: Collection[int] | None = None
) -> dict[int, PoolWaiters]:
    """Takes two queries, however long the queues are. Without `project_ids`, it is for all projects."""
    entries = QueueEntry.objects.visible_to(principal).leading().filter(pool__in=pool_ids)
    if project_ids is not None:
        entries = entries.filter(workload__project__in=project_ids, workload__state=State.QUEUED)
    ranked = entries.annotate(
        place=Window(RowNumber(), partition_by="pool", order_by=["since", "workload_id"]),
        total=Window(Count("pk"), partition_by="pool"),
    )
    rows = sorted(ranked.filter(place__lte=limit).values_list("since", "workload", "pool", "total"))
    shown = Workload.objects.select_related("project", "requester").only(*_SHOWN_COLUMNS)
    workloads = shown.in_bulk([workload_id for _, workload_id, _, _ in rows])

    longest = defaultdict[int, list[Waiter]](list)
    counts = {}
    for since, workload_id, pool_id, total in rows:
        longest[pool_id].append(Waiter(workloads[workload_id], since))
        counts[pool_id] = total
    return {pool_id: PoolWaiters(counts.get(pool_id, 0), tuple(longest[pool_id])) for pool_id in pool_ids}
