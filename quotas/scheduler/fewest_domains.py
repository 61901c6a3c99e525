"""Chooses the nodes for a gang's workers, so that it spans as few domains as it can. A *slot* is room for one worker.

The widest level counts first: one block and three racks is better than two blocks and two racks. That is a knapsack
problem on the tree of domains, and is solved exactly. Inside a domain of the narrowest level, the gang takes the fewest
nodes. Of equally good choices, the one with the tightest domains wins, so that whole domains stay free.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.topology import Domain, Topology

Slots = Mapping[NodeState, int]  # of nodes that do equally well, the earlier are used first
_Options = list[tuple[int, int]]  # a cost, and the most slots that it buys. Both rise, and the first cost is 0.


def choose_nodes(
    topology: Topology,
    slots: Slots,
    count: int,
    within: str = "",
    *,
    last_resort: Slots | None = None,
    beside: Sequence[NodeState] = (),
) -> list[NodeState] | None:
    """A node for each of `count` workers, or None. The rest of the gang is on the nodes `beside`.

    Nodes that do not exist yet are used only once all others are, and the slots of `last_resort` only after those.
    """
    tiers = _Tiers(
        existing={node: copies for node, copies in slots.items() if copies and node.exists},
        to_come={node: copies for node, copies in slots.items() if copies and not node.exists},
        last_resort={node: copies for node, copies in (last_resort or {}).items() if copies},
    )
    if within:
        tiers = _confine(topology, tiers, count, within, beside)
    if sum(sum(tier.values()) for tier in tiers) < count:
        return None
    chosen: list[NodeState] = []
    for tier in tiers:
        missing = count - len(chosen)
        if missing and sum(tier.values()) > missing and tier is not tiers.to_come:
            chosen += _Search(topology, tier, missing, [*beside, *chosen]).run()
        else:
            chosen += _first_slots(tier.items(), missing)
    return chosen


class _Tiers(NamedTuple):
    existing: Slots
    to_come: Slots
    last_resort: Slots


def _confine(topology: Topology, tiers: _Tiers, count: int, within: str, beside: Sequence[NodeState]) -> _Tiers:
    """Leaves the domains that hold the gang in existing room, or else the one that needs the least of other room."""
    existing = topology.by_domain(within, tiers.existing)
    last_resort = topology.by_domain(within, tiers.last_resort)
    to_come = tiers.to_come if topology.can_add_nodes_within(within) else {}
    domains = [*existing, *last_resort]
    for node in beside:
        if node.exists:
            domains = [domain for domain in domains if domain is topology.domain_of(node, within)]
    free = {domain: sum(existing.get(domain, {}).values()) for domain in domains}
    fitting = [domain for domain in free if free[domain] >= count]
    if fitting:
        return _Tiers({node: copies for domain in fitting for node, copies in existing[domain].items()}, {}, {})
    needed = count - sum(to_come.values())
    fitting = [domain for domain in free if free[domain] + sum(last_resort.get(domain, {}).values()) >= needed]
    if not fitting:
        return _Tiers({}, to_come, {})
    best = min(fitting, key=lambda domain: (-free[domain], domain.number))
    return _Tiers(existing.get(best, {}), to_come, last_resort.get(best, {}))


class _Search:
    """A domain's cost is such that one of a wider level outweighs any number of narrower ones."""

    def __init__(self, topology: Topology, slots: Slots, count: int, beside: Collection[NodeState]) -> None:
        paths = topology.paths
        self.count = count
        self.narrowest = len(topology.levels)
        self.cost_factor = len(paths) + 1
        self.paid_for = {domain for node in beside if node.exists for domain in paths[node]}
        self.slots_in = defaultdict[Domain, list[tuple[NodeState, int]]](list)  # for the narrowest domains
        self.room = Counter[Domain]()
        self.children = defaultdict[Domain, list[Domain]](list)
        self.by_depth: list[list[Domain]] = []  # the narrowest first
        self._merged: dict[Domain, list[_Options]] = {}
        for node, copies in slots.items():
            domain = paths[node][-1]
            self.slots_in[domain].append((node, copies))
            self.room[domain] += copies
        domains = list(self.slots_in)
        while domains:
            self.by_depth.append(domains)
            parents: dict[Domain, None] = {}  # a set that keeps its order
            for domain in domains:
                if domain.parent:
                    self.room[domain.parent] += self.room[domain]
                    self.children[domain.parent].append(domain)
                    parents[domain.parent] = None
            domains = list(parents)

    def run(self) -> list[NodeState]:
        """Only the narrowest domains that hold the whole gang need be searched, unless part of it is placed."""
        for domains in self.by_depth[-1:] if self.paid_for else self.by_depth:
            fitting = [domain for domain in domains if self.room[domain] >= self.count]
            if fitting:
                break
        return self._take(min(fitting, key=self._merit), self.count)

    def _merit(self, domain: Domain) -> tuple[float, int, tuple[int, ...]]:
        """The least is the best. Nodes are counted only where one domain of the narrowest level holds the gang."""
        nodes = set(self._take(domain, self.count)) if domain.depth == self.narrowest else ()
        return _cost_of(self._options(domain), self.count), len(nodes), self._tightness(domain)

    def _tightness(self, domain: Domain) -> tuple[int, ...]:
        """The least room, and then the most nodes, since more of them are in use. Wider domains break a tie."""
        key: list[int] = []
        ancestor: Domain | None = domain
        while ancestor:
            key += self.room[ancestor], -len(ancestor.nodes)
            ancestor = ancestor.parent
        return *key, domain.number

    def _options(self, domain: Domain) -> _Options:
        own_cost = 0 if domain in self.paid_for else self.cost_factor ** (self.narrowest - domain.depth)
        if domain.depth == self.narrowest:
            inside = [(0, min(self.room[domain], self.count))]
        else:
            inside = self._merge_children(domain)[-1]
        return _undominated([(0, 0), *[(own_cost + cost, slots) for cost, slots in inside]])

    def _merge_children(self, domain: Domain) -> list[_Options]:
        """Item N has the options among the domain's N tightest children."""
        if domain not in self._merged:
            self.children[domain].sort(key=self._tightness)
            merged = [[(0, 0)]]
            for child in self.children[domain]:
                merged.append(_combine(merged[-1], self._options(child), self.count))
            self._merged[domain] = merged
        return self._merged[domain]

    def _take(self, domain: Domain, count: int) -> list[NodeState]:
        """From the roomiest child down, each is left alone if the tighter ones do as well without it."""
        if domain.depth == self.narrowest:
            return _on_fewest_nodes(self.slots_in[domain], count)
        merged = self._merge_children(domain)
        chosen: list[NodeState] = []
        for index, child in reversed(list(enumerate(self.children[domain]))):
            missing = count - len(chosen)
            least_cost = _cost_of(merged[index + 1], missing)
            if _cost_of(merged[index], missing) > least_cost:
                options = self._options(child)
                most = max(
                    slots for cost, slots in options if cost + _cost_of(merged[index], missing - slots) == least_cost
                )
                chosen += self._take(child, min(most, missing))
        return chosen


def _first_slots(slots: Iterable[tuple[NodeState, int]], count: int) -> list[NodeState]:
    chosen: list[NodeState] = []
    for node, copies in slots:
        chosen += [node] * min(copies, count - len(chosen))
    return chosen


def _on_fewest_nodes(slots: list[tuple[NodeState, int]], count: int) -> list[NodeState]:
    """The roomiest nodes are filled, until one node holds the rest. That is the first which does."""
    unused = dict(slots)
    chosen: list[NodeState] = []
    for node, copies in sorted(slots, key=lambda slot: -slot[1]):
        if len(chosen) + copies >= count:
            break
        chosen += [node] * unused.pop(node)
    missing = count - len(chosen)
    return chosen + [next(node for node, copies in unused.items() if copies >= missing)] * missing


def _cost_of(options: _Options, count: int) -> float:
    return next((cost for cost, slots in options if slots >= count), inf)


def _combine(first: _Options, second: _Options, enough: int) -> _Options:
    most_by_cost: dict[int, int] = {}
    for cost, slots in second:
        for other_cost, other_slots in first:
            together = min(slots + other_slots, enough)
            if together > most_by_cost.get(cost + other_cost, -1):
                most_by_cost[cost + other_cost] = together
            if together == enough:
                break
    return _undominated(most_by_cost.items())


def _undominated(options: Iterable[tuple[int, int]]) -> _Options:
    kept: _Options = []
    for cost, slots in sorted(options):
        if kept and kept[-1][0] == cost:
            kept.pop()
        if not kept or slots > kept[-1][1]:
            kept.append((cost, slots))
    return kept
