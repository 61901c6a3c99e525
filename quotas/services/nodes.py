"""What is known of a cluster: its nodes, their pools, and whether it answers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.db import locks
from quotas.models import Cluster, Node, Pool
from quotas.models.clusters import JOBS_NOT_COMPARED_ERROR
from quotas.services.enqueueing import enqueue_scheduling
from quotas.specs.node_reports import NodeReport

_DECLARED_BY = "turnwell/declared-by"


@transaction.atomic
def record_nodes(cluster: Cluster, reports: Iterable[NodeReport]) -> set[str]:
    """Takes the whole list of a cluster's nodes. Returns the names of those that were lost or came back."""
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"nodes:{cluster.pk}")
    pools = list(cluster.pools.in_use().order_by("pk"))
    known = {node.name: node for node in cluster.nodes.all()}
    unknown = _unknown_load(cluster)
    flipped, affected, new = set(), set(), []
    for report in reports:
        owners = [pool for pool in pools if _owns(pool, report.labels)]
        values: dict[str, Any] = asdict(report) | {
            "pool_id": owners[0].pk if owners else None,
            "also_selected_by": [pool.name for pool in owners[1:]],
        }
        if report.name in unknown:
            values["foreign"] = dict(Counter(report.foreign) + Counter(unknown[report.name]))
        node = known.pop(report.name, None)
        if not node:
            new.append(Node(cluster=cluster, moved_at=None, **values))
            affected.add(values["pool_id"])
        elif any(getattr(node, key) != value for key, value in values.items()):
            moved_at = timezone.now() if node.pool_id and node.pool_id != values["pool_id"] else node.moved_at
            Node.objects.filter(pk=node.pk).update(moved_at=moved_at, **values)
            affected |= {node.pool_id, values["pool_id"]}
            if node.ready != report.ready:
                flipped.add(node.name)
    Node.objects.bulk_create(new)
    Node.objects.filter(pk__in=[node.pk for node in known.values()]).delete()
    enqueue_scheduling(pool_id for pool_id in affected | {node.pool_id for node in known.values()} if pool_id)
    return flipped | set(known)


@transaction.atomic
def record_unknown_load(cluster: Cluster, load: Mapping[str, Mapping[str, int]]) -> None:
    """The watcher takes every pod with this installation's label for an attempt's. These are the ones that are not."""
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"nodes:{cluster.pk}")
    if load != _unknown_load(cluster):
        reports = _remembered(cluster)
        Cluster.objects.filter(pk=cluster.pk).update(unknown_load=load or None)
        record_nodes(cluster, reports)


def regroup_nodes() -> None:
    """Brings nodes in line with the pools, after those have changed."""
    for cluster in Cluster.objects.order_by("pk"):
        record_nodes(cluster, _declared(cluster) if settings.LOCAL_BACKEND else _remembered(cluster))


def record_contact(cluster: Cluster, error: str = "") -> None:
    """After a restore it counts as out of reach until `record_jobs_compared`, so that no attempt is touched before."""
    before = Cluster.objects.get(pk=cluster.pk)
    seen_at, error = (
        before.seen_at if error else timezone.now(),
        error or (JOBS_NOT_COMPARED_ERROR if before.restored_to else ""),
    )
    Cluster.objects.filter(pk=cluster.pk, restored_to=before.restored_to).update(error=error, seen_at=seen_at)
    if error != before.error or (before.unavailable_reason and not error):
        enqueue_scheduling(cluster.pools.values_list("pk", flat=True))


def record_jobs_compared(cluster: Cluster) -> None:
    Cluster.objects.filter(pk=cluster.pk).update(restored_to=None, error="")
    enqueue_scheduling(cluster.pools.values_list("pk", flat=True))


def declared_node_name(pool_name: str, number: int | str) -> str:
    """Of one of the local backend's pretend nodes."""
    return f"{pool_name}-{number}"


def _unknown_load(cluster: Cluster) -> dict[str, dict[str, int]]:
    return Cluster.objects.values_list("unknown_load", flat=True).get(pk=cluster.pk) or {}


def _owns(pool: Pool, labels: dict[str, str]) -> bool:
    return labels.get(_DECLARED_BY) == pool.name if settings.LOCAL_BACKEND else pool.selects(labels)


def _declared(cluster: Cluster) -> list[NodeReport]:
    return [
        NodeReport(
            declared_node_name(pool.name, number),
            labels={_DECLARED_BY: pool.name},
            offered={pool.gpu_resource: size.gpus, "cpu": size.cpu, "memory": size.memory},
        )
        for pool in cluster.pools.in_use()
        if (size := pool.declared_node)
        for number in range(1, 1 + (pool.max_nodes or (1 if pool.node_count is None else pool.node_count)))
    ]


def _remembered(cluster: Cluster) -> list[NodeReport]:
    """As the watcher reported them."""
    rows, unknown = list(cluster.nodes.values(*(each.name for each in fields(NodeReport)))), _unknown_load(cluster)
    for row in (row for row in rows if row["name"] in unknown):
        row["foreign"] = dict(Counter(row["foreign"]) - Counter(unknown[row["name"]]))
    return [NodeReport(**row) for row in rows if _DECLARED_BY not in row["labels"]]


declared_name = declared_node_name  # MOVED

record_comparison = record_jobs_compared  # MOVED
