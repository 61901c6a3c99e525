"""Which nodes a queued workload may not use, and the constraints that its volumes set."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

from quotas.models import Pool
from quotas.scheduler.gpu_limits import nodes_short_of_memory
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState
from quotas.scheduler.topology import REGION_LABEL
from quotas.scheduler.work import NEW_NODE, format_node_names
from turnwell.quantities import format_memory
from workloads.models import DataSource, Workload
from workloads.scheduling.rows import WorkloadRow
from workloads.storage.homes import home_to_inherit, successors_without_a_home
from workloads.storage.pins import mounted_source_ids, mounted_source_ids_by_workload
from workloads.storage.volume_plans import attached_nodes


@dataclass(frozen=True)
class NodeConstraints:
    """`a & b` gives the constraints that satisfy both."""

    avoid: frozenset[str] = frozenset()
    reason: str = ""
    must_wait: bool = False  # The workload may start on no node for now.
    is_impossible: bool = False  # The workload could never start on any node of this pool.
    until: float = inf  # when the passing of time alone may change them, as a Unix timestamp

    def __and__(self, other: "NodeConstraints") -> "NodeConstraints":
        if other is UNCONSTRAINED:
            return self
        if self is UNCONSTRAINED:
            return other
        return NodeConstraints(
            avoid=self.avoid | other.avoid,
            reason=f"{self.reason} {other.reason}".strip(),
            must_wait=self.must_wait or other.must_wait,
            is_impossible=self.is_impossible or other.is_impossible,
            until=min(self.until, other.until),
        )


UNCONSTRAINED = NodeConstraints()


def constraints_of_gpu_memory(state: PoolState, wanted: ResourceRequest) -> NodeConstraints:
    avoid = nodes_short_of_memory(state, wanted)
    if not (avoid and wanted.gpu_memory):
        return UNCONSTRAINED
    return NodeConstraints(avoid, f"Only some nodes give it {format_memory(wanted.gpu_memory)} of GPU memory.")


class NodeConstraintResolver:
    """Works out the constraints that volumes set in one pool. It makes no query until a workload has a volume."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.forget_volumes()

    def forget_volumes(self) -> None:
        """Has the volumes and their attachments read again when they are next needed."""
        self._cache: dict[tuple[int, int, bool], NodeConstraints] = {}

    def for_volumes(
        self, volumes: Iterable[DataSource], project_id: int, *, is_detached: bool = False
    ) -> NodeConstraints:
        """With `is_detached`, single-node volumes are taken to have left the nodes on which they are in use."""
        constraints = UNCONSTRAINED
        for volume in volumes:
            key = volume.pk, project_id, is_detached
            if key not in self._cache:
                self._cache[key] = self._for_volume(volume, project_id, is_detached)
            constraints &= self._cache[key]
        return constraints

    def for_only_nodes(self, names: Collection[str] | None) -> NodeConstraints:
        """For a workload that may use only these nodes. None allows any."""
        if names is None:
            return UNCONSTRAINED
        avoid = frozenset({*self._node_labels, NEW_NODE}.difference(names))
        return NodeConstraints(avoid, f"It runs only on {format_node_names(names)}.")

    def _for_volume(self, volume: DataSource, project_id: int, is_detached: bool) -> NodeConstraints:
        subject = "Its home folder" if volume.home_of_id else f"Volume {volume.name}"
        if volume.cluster_id != self.pool.cluster_id:
            reason = f"{subject} is in another cluster than pool {self.pool.name}."
            return NodeConstraints(reason=reason, is_impossible=True)
        # Some storage classes bind a claim only for its first pod, which must be in the claim's own namespace.
        can_bind_it = volume.state == DataSource.State.PENDING and volume.made_in_id == project_id
        if volume.state != DataSource.State.READY and not can_bind_it:
            advice = " Run it again, for a new one." if volume.home_of_id else ""
            reason = f"{subject} is not ready: {volume.note or 'its storage is being made'}.{advice}"
            return NodeConstraints(reason=reason, must_wait=True)
        is_attachable = volume.is_for_one_node and not is_detached and not volume.home_of_id  # A home has one user.
        attached_node = attached_nodes([volume.pk]).get(volume.pk) if is_attachable else None
        if attached_node:
            return NodeConstraints(
                avoid=frozenset({*self._node_labels, NEW_NODE} - {attached_node}),
                reason=f"{subject} serves one node at a time, and is in use on {attached_node}.",
                must_wait=attached_node == NEW_NODE,
            )
        if not (volume.region or volume.terms):
            return UNCONSTRAINED
        labels_by_node = self._node_labels
        avoid = frozenset(
            node for node, labels in labels_by_node.items() if not is_reachable_from(volume, node, labels)
        )
        if not avoid:
            return UNCONSTRAINED
        if len(avoid) == len(labels_by_node) and not self.pool.max_nodes:
            reason = f"{subject} is in a zone or region where {self.pool.name} has no node."
            return NodeConstraints(avoid, reason, is_impossible=True)
        return NodeConstraints(avoid, f"{subject} can be reached only from its own zone or region.")

    @cached_property
    def _node_labels(self) -> dict[str, dict[str, str]]:
        return dict(self.pool.nodes.values_list("name", "labels"))


def volumes_of(workload: Workload) -> list[DataSource]:
    """The volumes that a workload mounts, with its home. The workload need not have been saved."""
    volumes = list(_read_volumes(mounted_source_ids(workload)).values())
    if workload.pk and workload.is_workspace:
        volumes += _read_homes([workload.pk]).values()
    return volumes


def volumes_by_workload(workloads: Collection[WorkloadRow]) -> dict[int, list[DataSource]]:
    """Like `volumes_of`, in a few queries for many workloads. Those that mount nothing are left out."""
    mounted = mounted_source_ids_by_workload([workload.id for workload in workloads if workload.has_mounts])
    by_id = _read_volumes({source_id for source_ids in mounted.values() for source_id in source_ids})
    volumes = {key: [by_id[pk] for pk in source_ids if pk in by_id] for key, source_ids in mounted.items()}
    for workload_id, home in _read_homes([workload.id for workload in workloads if workload.is_workspace]).items():
        volumes.setdefault(workload_id, []).append(home)
    return volumes


def _read_homes(workspace_ids: Collection[int]) -> dict[int, DataSource]:
    """By workspace, its own home, or the one that it will take over."""
    if not workspace_ids:
        return {}
    homes = {home.home_of_id: home for home in DataSource.objects.filter(home_of__in=workspace_ids) if home.home_of_id}
    for successor in successors_without_a_home().filter(pk__in=workspace_ids):
        home = home_to_inherit(successor)
        if home:
            homes[successor.pk] = home
    return homes


def _read_volumes(source_ids: Collection[int]) -> dict[int, DataSource]:
    if not source_ids:
        return {}
    return DataSource.objects.filter(home_of=None).exclude(cluster=None).in_bulk(source_ids)


def is_reachable_from(volume: DataSource, node: str, labels: Mapping[str, str]) -> bool:
    """Whether the node is in the volume's region, and matches one of the volume's node selector terms."""
    if volume.region and labels.get(REGION_LABEL, volume.region) != volume.region:
        return False
    return not volume.terms or any(_matches_term(term, node, labels) for term in volume.terms)


def _matches_term(term: Mapping[str, Any], node: str, labels: Mapping[str, str]) -> bool:
    matches_labels = all(_matches(requirement, labels) for requirement in term.get("matchExpressions", []))
    matches_fields = all(_matches(requirement, {"metadata.name": node}) for requirement in term.get("matchFields", []))
    return matches_labels and matches_fields


def _matches(requirement: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement["key"])
    values = requirement.get("values", [])
    results = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return results.get(requirement["operator"], True)  # Gt and Lt are left to Kubernetes.
