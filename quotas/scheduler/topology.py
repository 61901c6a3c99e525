"""A pool's network as a tree of domains, such as the racks in each block.

Domains nest, so racks of one name in two blocks are two racks. A node that lacks a level's label is taken to be far
from all others: it counts as a domain of its own, in which no gang with `within` may lie.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict, TypeVar

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.work import SchedulingRequest, format_node_names
from turnwell.quantities import format_count

ZONE_LABEL = "topology.kubernetes.io/zone"
REGION_LABEL = "topology.kubernetes.io/region"
_CHOSEN_BY_AUTOSCALERS = frozenset({REGION_LABEL, ZONE_LABEL})  # any other label is known only once the node is there
_DIGITS = re.compile(r"([0-9]+)")

_Value = TypeVar("_Value")


def level_name(level: str) -> str:
    """What a sentence calls one of the level's domains: `rack` for `example.com/rack`."""
    return level.rpartition("/")[2]


def network_order(labels: Iterable[str]) -> list[tuple[bool, list[str | int], str]]:
    """A sort key for a node's labels, the widest first. `rack-2` comes before `rack-10`, and a missing label last."""
    return [
        (not label, [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(label))], label)
        for label in labels
    ]


def numbered_domains(levels: Sequence[str], nodes_per_domain: Sequence[int], node_index: int) -> dict[str, str]:
    """The labels of a made-up node, such as `rack-2`. `node_index` counts from 0."""
    return {
        level: f"{level_name(level)[:50]}-{node_index // count + 1}"
        for level, count in zip(levels, nodes_per_domain, strict=False)
    }


class LevelSpan(TypedDict):
    """The domains of one level in which some nodes lie."""

    level: str
    names: list[str]  # each with the wider domains before it, as in `block-1/rack-2`
    unlabelled_nodes: int


def level_spans(levels: Sequence[str], nodes: Iterable[Sequence[str]]) -> list[LevelSpan]:
    """`nodes` has the labels of each distinct node."""
    ordered = sorted(nodes, key=network_order)
    spans = []
    for index, level in enumerate(levels):
        names = ["/".join(filter(None, labels[: index + 1])) for labels in ordered if labels[index]]
        unlabelled_nodes = len(ordered) - len(names)
        spans.append(LevelSpan(level=level, names=list(dict.fromkeys(names)), unlabelled_nodes=unlabelled_nodes))
    return spans


def format_span(span: LevelSpan) -> str:
    """Such as `rack: block-1/rack-1, block-1/rack-2`."""
    parts = [format_node_names(span["names"])] if span["names"] else []
    if span["unlabelled_nodes"]:
        parts.append(f"{format_count(span['unlabelled_nodes'], 'node')} without the label")
    return f"{level_name(span['level'])}: {', and '.join(parts)}"


@dataclass(slots=True, eq=False)
class Domain:
    depth: int  # 0 for the whole pool, and 1 for a domain of the widest level
    number: int  # in network order
    parent: "Domain | None" = None
    is_labelled: bool = True
    nodes: list[NodeState] = field(default_factory=list, repr=False)


class Topology:
    """It is false for a pool without levels. Where a method takes `within`, an empty one sets no rule."""

    def __init__(self, levels: tuple[str, ...], nodes: Mapping[str, NodeState]) -> None:
        self.levels = levels
        self._nodes = nodes

    def __bool__(self) -> bool:
        return bool(self.levels)

    def applies_to(self, size: Size) -> bool:
        return bool(self.levels) and (size.workers > 1 or size.launcher is not None)

    def rule_for(self, request: SchedulingRequest, size: Size) -> str:
        """The level that the request must lie within, or nothing. A single worker does wherever it runs."""
        return request.wanted.within if self.applies_to(size) else ""

    def knows(self, within: str) -> bool:
        return not within or within in self.levels

    def depth_of(self, level: str) -> int:
        return self.levels.index(level) + 1

    def can_add_nodes_within(self, level: str) -> bool:
        """Whether an autoscaler can be made to add nodes to one given domain of the level."""
        return _CHOSEN_BY_AUTOSCALERS.issuperset(self.levels[: self.depth_of(level)])

    @cached_property
    def paths(self) -> dict[NodeState, tuple[Domain, ...]]:
        """Every node's domains, indexed by their depth."""
        root = Domain(depth=0, number=0)
        domains: dict[tuple[Domain, object], Domain] = {}
        labels_by_node = {node: self._labels_of(node) for node in self._nodes.values()}
        distinct = sorted(set(labels_by_node.values()), key=network_order)
        positions = {labels: position for position, labels in enumerate(distinct)}
        paths = {}
        for node in sorted(labels_by_node, key=lambda node: (positions[labels_by_node[node]], not node.exists)):
            labels = labels_by_node[node]
            path = [root]
            for index, label in enumerate(labels):
                key = path[-1], label or _stand_in_for_label(node, labels[index:])
                if key not in domains:
                    domains[key] = Domain(index + 1, len(domains) + 1, path[-1], is_labelled=bool(label))
                path.append(domains[key])
            for domain in path:
                domain.nodes.append(node)
            paths[node] = tuple(path)
        return paths

    def domain_of(self, node: NodeState, level: str) -> Domain | None:
        """None if the node lacks the label, or does not exist yet."""
        domain = self.paths[node][self.depth_of(level)]
        return domain if domain.is_labelled else None

    def by_domain(self, level: str, values: Mapping[NodeState, _Value]) -> dict[Domain, dict[NodeState, _Value]]:
        """Groups the values by their nodes' domains, and leaves out the nodes that are in none."""
        depth = self.depth_of(level)
        paths = self.paths
        groups: dict[Domain, dict[NodeState, _Value]] = {}
        for node, value in values.items():
            domain = paths[node][depth]
            if domain.is_labelled:
                groups.setdefault(domain, {})[node] = value
        return groups

    def span(self, names: Iterable[str]) -> tuple[int, ...]:
        """How many domains of each level the nodes lie in. The lesser of two spans is the better."""
        paths = [self.paths[self._nodes[name]] for name in set(names)]
        return tuple(len(set(domains)) for domains in zip(*paths, strict=True))[1:]

    def lie_within(self, within: str, names: Iterable[str]) -> bool:
        if not within:
            return True
        nodes = [self._nodes[name] for name in names]
        domains = {self.domain_of(node, within) for node in nodes if node.exists}
        if None in domains or len(domains) > 1:
            return False
        return all(node.exists for node in nodes) or self.can_add_nodes_within(within)

    def nearest_first(self, nodes: Iterable[NodeState], to: Iterable[str], within: str) -> list[NodeState]:
        """Those of the nodes that may join the nodes `to`. Nodes that are equally near keep their order."""
        to = set(to)
        if within:
            anchor = max(to, key=lambda name: self._nodes[name].exists)
            nodes = (node for node in nodes if self.lie_within(within, [anchor, node.name]))
        near = {domain for name in to for domain in self.paths[self._nodes[name]]}
        return sorted(nodes, key=lambda node: (not node.exists, -len(near.intersection(self.paths[node]))))

    def as_pods_are_bound(self, request: SchedulingRequest, names: Iterable[str]) -> SchedulingRequest:
        """The request for a gang's pods that have no node yet. They go into the domain of those that have, `names`."""
        within = request.wanted.within
        if within not in self.levels:
            return request._replace(wanted=request.wanted._replace(within=""))
        bound = [name for name in names if name in self._nodes][:1]
        outside = [name for name in self._nodes if bound and not self.lie_within(within, [*bound, name])]
        return request._replace(avoid=request.avoid.union(outside))

    def in_network_order(self, names: tuple[str, ...], size: Size) -> tuple[str, ...]:
        """A gang's nodes, such that neighbouring ranks are neighbours in the network. The launcher's stays last."""
        workers = [self._nodes[name] for name in names[: size.workers]]
        workers.sort(key=lambda node: (self.paths[node][-1].number, node.number))
        return (*[node.name for node in workers], *names[size.workers :])

    def spans_of(self, names: Iterable[str]) -> list[LevelSpan]:
        """Nodes that do not exist yet are left out."""
        nodes = {self._nodes[name] for name in names}
        return level_spans(self.levels, [self._labels_of(node) for node in nodes if node.exists])

    def holds_workers(self, request: SchedulingRequest, size: Size, rooms: Mapping[NodeState, Resources]) -> bool:
        """Whether that room on those nodes is enough, and in one domain if the request demands that."""
        within = self.rule_for(request, size)
        if within:
            return self.most_workers(within, rooms, size) >= size.workers
        return workers_held(rooms.values(), size._replace(launcher=None)) >= size.workers

    def most_workers(self, within: str, rooms: Mapping[NodeState, Resources], size: Size) -> int:
        """How many workers one domain holds beside the launcher, in that room on those nodes."""
        to_come = []
        if self.can_add_nodes_within(within):
            to_come = [room for node, room in rooms.items() if not node.exists]
        groups = [list(group.values()) for group in self.by_domain(within, rooms).values()]
        return max(workers_held(group + to_come, size) for group in groups or [[]])

    def _labels_of(self, node: NodeState) -> tuple[str, ...]:
        return node.domains or ("",) * len(self.levels)


def workers_held(rooms: Iterable[Resources], size: Size) -> int:
    """How many workers fit in those nodes' room, beside the launcher."""
    counts = Counter(rooms)
    worker = size.per_worker
    copies = {room: worker.copies_in(room) for room in counts}
    total = sum(copies[room] * count for room, count in counts.items())
    launcher = size.launcher
    if not launcher:
        return total
    displaced = [count - worker.copies_in(room - launcher) for room, count in copies.items() if launcher.fits_in(room)]
    return total - min(displaced, default=total)


def _stand_in_for_label(node: NodeState, labels: tuple[str, ...]) -> object:
    """Nodes of one rack are in one block, even if no label names the block. `labels` begins with the missing one."""
    for index, label in enumerate(labels):
        if label:
            return labels[: index + 1]
    return node
