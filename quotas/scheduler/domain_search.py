"""In which domains to look for a gang's victims. `domain_victims.py` and `domain_moves.py` do the looking.

With `within`, the most promising domains are searched one by one. Otherwise the whole pool is searched first, and then
a few domains, in case an equally harmless plan keeps the gang closer together.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from heapq import nsmallest
from itertools import islice
from typing import NamedTuple

from quotas.scheduler.fewest_domains import choose_nodes
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_plan import PreemptionPlan
from quotas.scheduler.resources import Resources
from quotas.scheduler.topology import Domain, Topology
from quotas.scheduler.victims import PreemptionResult

Region = frozenset[NodeState]  # the nodes to which a search is confined

_PLANS_COMPARED = 8  # with `within`
_DOMAINS_TRIED_AT_A_LEVEL = 3  # without


class Outlook(NamedTuple):
    """What a node could give a gang, in workers."""

    free: int
    most: int  # an upper bound, if all preemptible work went
    cost: float  # a guess at what clearing it for one worker takes


class FoundPlan(NamedTuple):
    result: PreemptionResult
    harm: tuple[int, int]  # the charge that is moved, and the victims that are within their share
    loss: float

    @classmethod
    def of(cls, result: PreemptionResult, plan: PreemptionPlan) -> "FoundPlan":
        moved_charge = sum(work.size.charge for work in result.victims if work.request.id in result.destinations)
        within_share = sum(map(plan.is_within_share, result.victims))
        return cls(result, (moved_charge, within_share), sum(map(plan.cost, result.victims)))


def node_outlooks(
    plan: PreemptionPlan, worker: Resources, nodes: Iterable[NodeState], costs: Mapping[NodeState, float]
) -> dict[NodeState, Outlook]:
    """`costs` has the nodes that might be cleared. The others give only their free room."""
    outlooks = {}
    for node in nodes:
        room = plan.room_on(node)
        most = free = worker.copies_in(room)
        if node in costs:
            most = worker.copies_in(node.offered)
        if node in costs and most > 1:
            for work in node.allocations.values():
                if work.request.preemptible and not work.stopping:
                    room += work.size.on_node(work.nodes, node.name)
            most = min(most, worker.copies_in(room))
        outlooks[node] = Outlook(free, most, costs.get(node, 0))
    return outlooks


def promising_domains(
    topology: Topology, depth: int, outlooks: Mapping[NodeState, Outlook], count: int
) -> list[Domain]:
    """The domains that might hold `count` workers. First come those with the fewest to clear room for."""
    by_domain = defaultdict[Domain, list[Outlook]](list)
    for node, outlook in outlooks.items():
        by_domain[topology.paths[node][depth]].append(outlook)
    keys = {}
    for domain, in_domain in by_domain.items():
        missing = count - sum(outlook.free for outlook in in_domain)
        costs = [cost for free, most, cost in in_domain for _ in range(min(most - free, missing))]
        if domain.is_labelled and len(costs) >= missing:
            keys[domain] = max(missing, 0), sum(nsmallest(max(missing, 0), costs)), -missing, domain.number
    return sorted(keys, key=keys.__getitem__)


def search_by_domain(
    plan: PreemptionPlan,
    search: Callable[[Region | None], FoundPlan | None],
    find_outlooks: Callable[[], Mapping[NodeState, Outlook]],
    max_domains: int,
) -> PreemptionResult | None:
    """`plan` is an empty one. `search` looks in a region, or with None in the whole pool."""
    topology = plan.pool.topology
    within = plan.request.wanted.within
    count = plan.size.workers

    def span(found: FoundPlan) -> tuple[int, ...]:
        return topology.span(found.result.nodes[:count])

    def merit(found: FoundPlan) -> tuple[object, ...]:
        return found.harm, span(found), found.loss

    if within:
        domains = promising_domains(topology, topology.depth_of(within), find_outlooks(), count)[:max_domains]
        plans = filter(None, (search(frozenset(domain.nodes)) for domain in domains))
        best = min(islice(plans, _PLANS_COMPARED), key=merit, default=None)
        return best.result if best else None

    best = search(None)
    if not best or not best.result.victims or span(best)[-1] == 1:
        return best.result if best else None
    outlooks = find_outlooks()
    for depth in range(len(topology.levels), -1, -1):
        plans = filter(None, map(search, _compact_regions(topology, depth, outlooks, count)))
        best = min([best, *plans], key=merit)
        if depth and span(best)[depth - 1] == 1:
            break
    return best.result


def _compact_regions(
    topology: Topology, depth: int, outlooks: Mapping[NodeState, Outlook], count: int
) -> Iterator[Region]:
    """For each of a few domains, as little of it as might do, and then all of it."""
    for domain in promising_domains(topology, depth, outlooks, count)[:_DOMAINS_TRIED_AT_A_LEVEL]:
        most = {node: outlooks[node].most for node in domain.nodes if node in outlooks}
        least = _with_neighbours(topology, choose_nodes(topology, most, count) or ())
        if len(least) < len(domain.nodes):
            yield least
        if depth:
            yield frozenset(domain.nodes)


def _with_neighbours(topology: Topology, nodes: Collection[NodeState]) -> Region:
    domains = {topology.paths[node][-1] for node in nodes}
    return frozenset(node for domain in domains for node in domain.nodes)
