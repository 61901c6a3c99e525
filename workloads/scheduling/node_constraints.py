"""Which nodes a queued workload may not use, and the constraints that its volumes set."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from quotas.models import Pool
from quotas.scheduler.work import NEW_NODE
from workloads.backends.plans import REGION_LABEL
from workloads.models import DataSource
from workloads.storage.homes import home_to_inherit, successors_without_a_home
from workloads.storage.volume_plans import attached_nodes


@dataclass(frozen=True)
class NodeConstraints:
    """`a & b` gives the constraints that satisfy both."""

    avoid: frozenset[str] = frozenset()
    reason: str = ""
    must_wait: bool = False  # The workload may start on no node for now.
    is_impossible: bool = False  # The workload could never start on any node of this pool.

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
        )


UNCONSTRAINED = NodeConstraints()


class NodeConstraintResolver:
    """Works out the constraints that volumes set in one pool. It makes no query until a workload has a volume."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._cache: dict[tuple[int, int], NodeConstraints] = {}  # by the ids of a data source and a project

    def for_workload(
        self, workload_id: int, project_id: int, source_ids: Iterable[int], *, is_workspace: bool
    ) -> NodeConstraints:
        volumes = [self._volumes[source_id] for source_id in source_ids if source_id in self._volumes]
        if is_workspace and workload_id in self._homes:
            volumes.append(self._homes[workload_id])
        constraints = UNCONSTRAINED
        for volume in volumes:
            if (volume.pk, project_id) not in self._cache:
                self._cache[volume.pk, project_id] = self._for_volume(volume, project_id)
            constraints &= self._cache[volume.pk, project_id]
        return constraints

    def _for_volume(self, volume: DataSource, project_id: int) -> NodeConstraints:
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
        attached_node = self._attached_nodes.get(volume.pk) if volume.is_for_one_node else None
        if attached_node:
            return NodeConstraints(
                avoid=frozenset({*self._node_labels, NEW_NODE} - {attached_node}),
                reason=f"{subject} serves one node at a time, and is in use on {attached_node}.",
                must_wait=attached_node == NEW_NODE,
            )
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
    def _volumes(self) -> dict[int, DataSource]:
        return DataSource.objects.filter(home_of=None).exclude(cluster=None).in_bulk()

    @cached_property
    def _homes(self) -> dict[int | None, DataSource]:
        """By workload, each queued workspace's own home, or the one that it will take over."""
        queued = self.pool.queue.values("workload")
        homes = {home.home_of_id: home for home in DataSource.objects.filter(home_of__in=queued)}
        for successor in successors_without_a_home().filter(pk__in=queued):
            home = home_to_inherit(successor)
            if home:
                homes[successor.pk] = home
        return homes

    @cached_property
    def _attached_nodes(self) -> dict[int, str]:
        return attached_nodes()

    @cached_property
    def _node_labels(self) -> dict[str, dict[str, str]]:
        return dict(self.pool.nodes.values_list("name", "labels"))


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
