"""What a topology means, worked out from the nodes' labels alone and by brute force."""

from collections import defaultdict
from itertools import combinations

LEVELS = "block", "rack"


def random_domains(rng):
    """Racks have the same names in every block, and a label is missing now and then."""
    return rng.choice(["a", "a", "a", "b", "b", "b", ""]), rng.choice(["r1", "r1", "r1", "r2", "r2", "r2", ""])


def domain_key(node, depth):
    """A node without the label is in a domain of its own, unless a narrower label places it."""
    labels = node.domains
    ends = [end for end in range(depth, len(labels) + 1) if labels[end - 1]]
    return labels[: ends[0]] if ends else node.name


def span(nodes):
    nodes = list(nodes)
    return tuple(len({domain_key(node, depth + 1) for node in nodes}) for depth in range(len(nodes[0].domains)))


def least_span(slots, workers):
    """`slots` says how many workers each node takes."""
    nodes = [node for node in slots if slots[node]]
    sets = (chosen for count in range(1, workers + 1) for chosen in combinations(nodes, count))
    return min((span(chosen) for chosen in sets if sum(map(slots.get, chosen)) >= workers), default=None)


def allowed_sets(pool, request):
    """The sets of nodes, by name, in one of which the whole request must lie."""
    within = request.wanted.within
    if not within or request.wanted.workers == 1:
        return [set(pool.nodes)]
    depth = pool.rules.topology.index(within) + 1
    domains = defaultdict(set)
    for name, node in pool.nodes.items():
        if node.domains[depth - 1]:
            domains[node.domains[:depth]].add(name)
    return list(domains.values())
