"""To which nodes a queued workload's volumes confine it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import Any

from quotas.models import Pool
from quotas.scheduler.work import NEW_NODE
from workloads.backends.plans import REGION_LABEL
from workloads.models import DataSource
from workloads.storage.homes import home_to_inherit, successors_without_a_home
from workloads.storage.pins import source_ids
from workloads.storage.volume_plans import attached_nodes


@dataclass(frozen=True)
class NodeConstraints:
    avoid: frozenset[str] = frozenset()
    why: str = ""
    waits: bool = False  # on no node, for now
    never: bool = False  # on no node of this pool

    def __and__(self, other: "NodeConstraints") -> "NodeConstraints":
        if other is FREE or self is FREE:
            return other if self is FREE else self
        why = f"{self.why} {other.why}".strip()
        return NodeConstraints(self.avoid | other.avoid, why, self.waits or other.waits, self.never or other.never)


FREE = NodeConstraints()


class NodeConstraintResolver:
    """It reads nothing until it meets a workload that has volumes."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._known: dict[tuple[int, int], NodeConstraints] = {}

    def of(
        self, workload: int, project: int, data: Sequence[Mapping[str, Any]], *, is_workspace: bool
    ) -> NodeConstraints:
        sources = [self._claims[key] for key in source_ids(project, data) if key in self._claims]
        if is_workspace and workload in self._homes:
            sources.append(self._homes[workload])
        if not sources:
            return FREE
        for source in sources:
            if (source.pk, project) not in self._known:
                self._known[source.pk, project] = self._by(source, project)
        return reduce(and_, (self._known[source.pk, project] for source in sources))

    def _by(self, source: DataSource, project: int) -> NodeConstraints:
        its = "Its home folder" if source.home_of_id else f"Volume {source.name}"
        if source.cluster_id != self.pool.cluster_id:
            return NodeConstraints(why=f"{its} is in another cluster than pool {self.pool.name}.", never=True)
        # In the claim's own namespace, this workload can be the first pod that some classes wait for.
        is_ready = source.state == DataSource.State.READY
        if not is_ready and (source.state != DataSource.State.PENDING or source.made_in_id != project):
            advice = " Run it again, for a new one." if source.home_of_id else ""
            why = f"{its} is not ready: {source.note or 'its storage is being made'}.{advice}"
            return NodeConstraints(why=why, waits=True)
        if source.is_for_one_node and (node := self._attached.get(source.pk)):
            others = frozenset({*self._labels, NEW_NODE} - {node})
            return NodeConstraints(
                others, f"{its} serves one node at a time, and is in use on {node}.", node == NEW_NODE
            )
        avoid = frozenset(name for name, labels in self._labels.items() if not reaches(source, name, labels))
        if not avoid:
            return FREE
        if len(avoid) == len(self._labels) and not self.pool.max_nodes:
            return NodeConstraints(
                avoid, f"{its} is in a zone or region where {self.pool.name} has no node.", never=True
            )
        return NodeConstraints(avoid, f"{its} can be reached only from its own zone or region.")

    @cached_property
    def _claims(self) -> dict[int, DataSource]:
        return {source.pk: source for source in DataSource.objects.filter(home_of=None).exclude(cluster=None)}

    @cached_property
    def _homes(self) -> dict[int | None, DataSource]:
        """Each queued workspace's own, or the one that it is to take over."""
        queued = self.pool.queue.values("workload")
        homes = {home.home_of_id: home for home in DataSource.objects.filter(home_of__in=queued)}
        for successor in successors_without_a_home().filter(pk__in=queued):
            if home := home_to_inherit(successor):
                homes[successor.pk] = home
        return homes

    @cached_property
    def _attached(self) -> dict[int, str]:
        return attached_nodes()

    @cached_property
    def _labels(self) -> dict[str, dict[str, str]]:
        return dict(self.pool.nodes.values_list("name", "labels"))


def reaches(source: DataSource, node: str, labels: Mapping[str, str]) -> bool:
    if source.region and labels.get(REGION_LABEL, source.region) != source.region:
        return False
    return not source.terms or any(
        all(_holds(each, labels) for each in term.get("matchExpressions", []))
        and all(_holds(each, {"metadata.name": node}) for each in term.get("matchFields", []))
        for term in source.terms
    )


def _holds(requirement: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values", [])
    tests = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return tests.get(requirement["operator"], True)  # Gt and Lt are left to Kubernetes
