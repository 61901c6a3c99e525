"""Records what the watcher learns of a cluster: its nodes, which pools they belong to, and whether it answers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.db import locks
from quotas.models import Cluster, Node, Pool
from quotas.models.clusters import JOBS_NOT_COMPARED_ERROR
from quotas.models.nodes import installed_amounts
from quotas.platforms.gpu_memory import labelled_gpu_memory
from quotas.platforms.labels import GKE_ACCELERATOR
from quotas.platforms.slice_labels import StoredSlices, slices_to_store
from quotas.scheduler.extras import DISK
from quotas.scheduler.topology import numbered_domains
from quotas.services.device_health import MISSING_DEVICES_KEPT_FOR, device_health
from quotas.services.enqueueing import Change, enqueue_scheduling, record_changes, request_cycles
from quotas.specs.node_reports import HOSTNAME_LABEL, NodeReport, devices_among
from turnwell.quantities import GIB

_DECLARED_BY_LABEL = "turnwell/declared-by"
_PRETEND_DISK_PER_GPU = 1024 * GIB


@transaction.atomic
def record_nodes(cluster: Cluster, reports: Iterable[NodeReport]) -> set[str]:
    """Takes the whole list of a cluster's nodes. Returns the names of those that were lost or came back."""
    _lock_nodes(cluster)
    pools = list(cluster.pools.in_use().order_by("pk"))
    unreported = {node.name: node for node in cluster.nodes.all()}
    unknown_load = _unknown_load(cluster)
    readiness_changed = set()
    affected_pool_ids = set()
    load_changes = set()
    new_nodes = []
    reports_by_pool: dict[int | None, list[NodeReport]] = defaultdict(list)
    slices_by_pool: dict[int | None, list[StoredSlices | None]] = defaultdict(list)
    now = timezone.now()
    for report in reports:
        selecting = [pool for pool in pools if _selects(pool, report.labels)]
        pool_id = selecting[0].pk if selecting else None  # the oldest pool keeps the node
        reports_by_pool[pool_id].append(report)
        values: dict[str, Any] = asdict(report) | {
            "pool_id": pool_id,
            "also_selected_by": [pool.name for pool in selecting[1:]],
        }
        values["gpu_memory"] = _gpu_memory(report, selecting[0] if selecting else None)
        if report.name in unknown_load:
            values["foreign"] = dict(Counter(report.foreign) + Counter(unknown_load[report.name]))
        node = unreported.pop(report.name, None)
        del values["devices"]
        if _DECLARED_BY_LABEL not in report.labels:  # a pretend node that shrinks has been declared smaller
            values |= device_health(report, node, selecting[0] if selecting else None, now)._asdict()
            values["slices"] = _slices_of(report, values["unhealthy"], node)
        if selecting and report.offered.get(selecting[0].counted_resource):
            slices_by_pool[pool_id].append(values.get("slices"))
        if not node:
            new_nodes.append(Node(cluster=cluster, moved_at=None, **values))
            affected_pool_ids.add(pool_id)
        elif any(getattr(node, key) != value for key, value in values.items()):
            moved_at = now if node.pool_id and node.pool_id != pool_id else node.moved_at
            Node.objects.filter(pk=node.pk).update(moved_at=moved_at, **values)
            if pool_id and _differs_only_in_load(node, values):
                load_changes.add(Change(pool_id, node_name=node.name))
            else:
                affected_pool_ids |= {node.pool_id, pool_id}
            if node.ready != report.ready:
                readiness_changed.add(node.name)
    Node.objects.bulk_create(new_nodes)
    for pool in pools:
        _copy_to_pool(pool, reports_by_pool[pool.pk])
        _remember_slices(pool, slices_by_pool[pool.pk])
    Node.objects.filter(pk__in=[node.pk for node in unreported.values()]).delete()
    affected_pool_ids |= {node.pool_id for node in unreported.values()}
    enqueue_scheduling(filter(None, affected_pool_ids))
    record_changes(load_changes)
    request_cycles(change.pool_id for change in load_changes)
    return readiness_changed | set(unreported)


@transaction.atomic
def record_unknown_load(cluster: Cluster, load: Mapping[str, Mapping[str, int]]) -> None:
    """Records, by node, what pods request that have this installation's label but belong to no attempt.

    The watcher takes every labelled pod for an attempt's, so without this their room would count as free.
    """
    _lock_nodes(cluster)
    if load != _unknown_load(cluster):
        reports = _stored_reports(cluster)
        Cluster.objects.filter(pk=cluster.pk).update(unknown_load=load or None)
        record_nodes(cluster, reports)


def regroup_nodes() -> None:
    """Assigns every node to its pool again, after pools have changed."""
    for cluster in Cluster.objects.order_by("pk"):
        record_nodes(cluster, _declared_reports(cluster) if settings.LOCAL_BACKEND else _stored_reports(cluster))


def forget_missing_devices() -> None:
    """Devices that a node has not reported for a long time count as removed, even if nothing else changes."""
    overdue = Node.objects.filter(missing_since__lte=timezone.now() - MISSING_DEVICES_KEPT_FOR)
    for cluster in Cluster.objects.filter(pk__in=overdue.values("cluster")):
        with transaction.atomic():
            _lock_nodes(cluster)
            record_nodes(cluster, _stored_reports(cluster))


def record_contact(cluster: Cluster, error: str = "") -> None:
    """Records that the cluster has answered, or the error with which it has not.

    After a restore the cluster counts as unreachable until `record_jobs_compared`, so that no attempt is touched first.
    """
    before = Cluster.objects.get(pk=cluster.pk)
    seen_at = before.seen_at if error else timezone.now()
    if not error and before.restored_to:
        error = JOBS_NOT_COMPARED_ERROR
    Cluster.objects.filter(pk=cluster.pk, restored_to=before.restored_to).update(error=error, seen_at=seen_at)
    if error != before.error or (before.unavailable_reason and not error):
        enqueue_scheduling(cluster.pools.values_list("pk", flat=True))


def record_jobs_compared(cluster: Cluster) -> None:
    Cluster.objects.filter(pk=cluster.pk).update(restored_to=None, error="")
    enqueue_scheduling(cluster.pools.values_list("pk", flat=True))


def declared_node_name(pool_name: str, number: int | str) -> str:
    """The name of one of the local backend's pretend nodes."""
    return f"{pool_name}-{number}"


def _lock_nodes(cluster: Cluster) -> None:
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"nodes:{cluster.pk}")


def _copy_to_pool(pool: Pool, reports: list[NodeReport]) -> None:
    """Keeps on the pool's row what a launch must know of its nodes. A pool that has none for now keeps what it knew."""
    values = {
        "names_are_hostnames": all(report.labels.get(HOSTNAME_LABEL) == report.name for report in reports),
        "has_gke_gpus": any(GKE_ACCELERATOR in report.labels for report in reports),
    }
    if reports and any(getattr(pool, field) != value for field, value in values.items()):
        Pool.objects.filter(pk=pool.pk).update(**values)


def _slices_of(report: NodeReport, unhealthy: Mapping[str, int], node: Node | None) -> StoredSlices | None:
    installed = replace(report, offered=dict(installed_amounts(report.offered, unhealthy)))
    return slices_to_store(installed, node.slices if node else None, node.installed if node else {}) or None


def _remember_slices(pool: Pool, of_nodes: list[StoredSlices | None]) -> None:
    """A node that an autoscaler adds is taken to be like the pool's others, if those are all alike."""
    if of_nodes and pool.node_slices != of_nodes[0] and all(slices == of_nodes[0] for slices in of_nodes):
        Pool.objects.filter(pk=pool.pk).update(node_slices=of_nodes[0])


def _gpu_memory(report: NodeReport, pool: Pool | None) -> int | None:
    """Under DRA the devices tell their own."""
    devices = report.device_classes.get(pool.device_class, {}) if pool else {}
    return devices.get("memory") or labelled_gpu_memory(report.labels)


def _unknown_load(cluster: Cluster) -> dict[str, dict[str, int]]:
    return Cluster.objects.values_list("unknown_load", flat=True).get(pk=cluster.pk) or {}


def _selects(pool: Pool, labels: dict[str, str]) -> bool:
    return labels.get(_DECLARED_BY_LABEL) == pool.name if settings.LOCAL_BACKEND else pool.selects(labels)


def _declared_reports(cluster: Cluster) -> list[NodeReport]:
    """The local backend's pretend nodes, as the pools declare them."""
    reports = []
    for pool in cluster.pools.in_use():
        size = pool.declared_node
        if not size:
            continue
        node_count = 1 if pool.node_count is None else pool.node_count
        offered = {pool.counted_resource: size.gpus, "cpu": size.cpu, "memory": size.memory}
        offered[DISK] = size.disk or _PRETEND_DISK_PER_GPU * (size.gpus or 1)
        for number in range(1, 1 + (pool.max_nodes or node_count)):
            name = declared_node_name(pool.name, number)
            domains = numbered_domains(pool.topology, pool.nodes_per_domain, number - 1)
            reports.append(NodeReport(name, labels=domains | {_DECLARED_BY_LABEL: pool.name}, offered=offered))
    return reports


def _stored_reports(cluster: Cluster) -> list[NodeReport]:
    """The nodes as the watcher last reported them, which is without the unknown load and the missing devices."""
    columns = [field.name for field in fields(NodeReport) if field.name != "devices"]
    rows = list(cluster.nodes.values(*columns, "missing"))
    unknown_load = _unknown_load(cluster)
    for row in rows:
        row["unhealthy"] = dict(Counter(row["unhealthy"]) - Counter(row.pop("missing")))
        if row["name"] in unknown_load:
            row["foreign"] = dict(Counter(row["foreign"]) - Counter(unknown_load[row["name"]]))
    return [NodeReport(**row) for row in rows if _DECLARED_BY_LABEL not in row["labels"]]


def _differs_only_in_load(node: Node, values: Mapping[str, Any]) -> bool:
    """Whether other people's pods without devices have come or gone, and nothing else. That happens often."""
    if any(getattr(node, key) != value for key, value in values.items() if key != "foreign"):
        return False
    return devices_among(node.foreign) == devices_among(values["foreign"])
