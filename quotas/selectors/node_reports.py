"""Reads stored nodes back as reports, for the pure functions in `quotas/platforms/`."""

from collections.abc import Iterable
from typing import NamedTuple

from quotas.models import Cluster, Node
from quotas.models.nodes import installed_amounts
from quotas.specs.node_reports import NodeReport


class StoredNode(NamedTuple):
    cluster_id: int
    is_pooled: bool
    report: NodeReport  # without its load


def stored_nodes(clusters: Iterable[Cluster], *, with_unhealthy: bool = False) -> list[StoredNode]:
    """With `with_unhealthy`, devices that are out of order for now count as offered."""
    rows = Node.objects.filter(cluster__in=clusters).order_by("name")
    nodes = []
    columns = "cluster", "pool", "name", "labels", "taints", "offered", "unhealthy", "ready", "device_classes"
    for row in rows.values(*columns):
        offered = dict(installed_amounts(row["offered"], row["unhealthy"])) if with_unhealthy else row["offered"]
        report = NodeReport(
            row["name"],
            labels=row["labels"],
            taints=row["taints"],
            offered=offered,
            ready=row["ready"],
            device_classes=row["device_classes"],
        )
        nodes.append(StoredNode(row["cluster"], bool(row["pool"]), report))
    return nodes
