"""A pool's page: the map of its nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.safestring import SafeString

from core.http.pagination import numbered_page
from quotas.models import Pool
from quotas.scheduler.gpu_memory import format_gpu_memory
from quotas.scheduler.topology import level_name
from tenants.auth.callers import principal_of
from turnwell.errors import Invalid, unknown_name_message
from turnwell.quantities import rounded_gpus
from workloads.selectors.node_map import MappedNode, NodeMap, NodeUse, build_node_map
from workloads.views.node_cards import NodeCards

COLOURS = 7
NODES_PER_PAGE = 60


class _NodeFilter(NamedTuple):
    label: str
    matches: Callable[[MappedNode], bool]


_FILTERS = {
    "all": _NodeFilter("All", lambda node: True),
    "free": _NodeFilter("With room", lambda node: bool(node.amount(NodeUse.FREE) or node.amount(NodeUse.SPARE))),
    "stranded": _NodeFilter("Stranded", lambda node: bool(node.amount(NodeUse.STRANDED))),
    "held": _NodeFilter("Held", lambda node: bool(node.amount(NodeUse.HELD))),
    "out": _NodeFilter("Unhealthy or out", lambda node: node.condition != "ready" or bool(node.unhealthy_gpus)),
}


@dataclass(eq=False)
class _Domain:
    """The nodes that agree in every level shown. The figures are of all of them, whichever page they are on."""

    name: str  # empty in a pool without levels
    nodes: int = 0
    free: float = 0


class _Row(NamedTuple):
    node: MappedNode
    cells: SafeString
    lines: SafeString
    domain: _Domain


def pool_page(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    pool = Pool.objects.visible_to(principal).select_related("cluster").fetch(name)
    filter_name = request.GET.get("show") or "all"
    search = request.GET.get("q", "").strip().lower()
    if filter_name not in _FILTERS:
        raise Invalid.at("show", unknown_name_message("filter", filter_name, _FILTERS))
    node_map = build_node_map(principal, pool)
    nodes = node_map.nodes
    by_use = defaultdict[str, float](float)
    by_project = defaultdict[str, float](float)
    for node in nodes:
        for part in node.parts:
            use = NodeUse.WORK if part.use is NodeUse.SPARE else part.use  # a shared GPU is in use, and counts once
            by_use[use] += part.amount
            if part.project:
                by_project[part.project] += part.amount
    # Colours are assigned in the order of names, so that a project keeps its colour while its share changes.
    largest = sorted(nlargest(COLOURS, by_project, key=by_project.__getitem__))
    colours = {project: f"colour-{index}" for index, project in enumerate(largest)}
    matching = [node for node in nodes if _FILTERS[filter_name].matches(node) and _mentions(node, search)]
    page = numbered_page(request, matching, NODES_PER_PAGE)
    cards = NodeCards(node_map, colours, pool.idle_gpus_below)
    domains = _domains_by_node(nodes, pool.topology)
    context = page | {
        "pool": pool,
        "unit": node_map.unit,
        "features": list(_features(pool, node_map)),
        "has_slices": bool(node_map.slices),
        "totals": {use: rounded_gpus(amount) for use, amount in by_use.items()},
        "spare": rounded_gpus(sum(node.amount(NodeUse.SPARE) for node in nodes)),
        "unhealthy_gpus": sum(node.unhealthy_gpus for node in nodes),
        "colours": colours,
        "has_more_projects": rounded_gpus(by_use[NodeUse.WORK] - sum(by_project[project] for project in colours)) > 0,
        "shown": filter_name,
        "filters": [(key, label, sum(map(matches, nodes))) for key, (label, matches) in _FILTERS.items()],
        "has_nodes": bool(nodes),
        "rows": [_Row(node, cards.cells(node), cards.legend(node), domains[node.name]) for node in page["rows"]],
    }
    return render(request, "workloads/node_map.html", context)


def _features(pool: Pool, node_map: NodeMap) -> Iterator[str]:
    """What the pool offers, beyond whole GPUs of any size."""
    if node_map.gpu_memory:
        yield f"GPU memory: {' or '.join(dict.fromkeys(map(format_gpu_memory, node_map.gpu_memory)))}"
    if pool.gpu_sharing:
        yield "Parts of a GPU, shared within a project"
    yield from dict.fromkeys(map(str, node_map.slices))  # one profile can be under several resources
    if pool.device_class:
        yield f"DRA class: {pool.device_class}"
    if pool.topology:
        yield f"Levels: {', '.join(map(level_name, pool.topology))}"


def _domains_by_node(nodes: Sequence[MappedNode], levels: Sequence[str]) -> dict[str, _Domain]:
    """A level at which every node is alone, such as a host's, is left out, since it would only repeat the cards."""
    paths = [tuple(node.domains.values()) for node in nodes]
    depth = len(levels)
    while depth > 1 and len({path[:depth] for path in paths}) == len(paths):
        depth -= 1
    domains: dict[tuple[str, ...], _Domain] = {}
    by_node = {}
    for node, path in zip(nodes, paths, strict=True):
        shown = path[:depth]
        if shown not in domains:
            domains[shown] = _Domain(" / ".join(map(_name_domain, levels, shown)))
        domain = by_node[node.name] = domains[shown]
        domain.nodes += 1
        domain.free += node.amount(NodeUse.FREE)
    return by_node


def _name_domain(level: str, label: str) -> str:
    """Such as `rack 7`, or `rack-7` where the label names its level itself."""
    name = level_name(level)
    if not label:
        return f"no {name}"
    return label if name in label.lower() else f"{name} {label}"


def _mentions(node: MappedNode, search: str) -> bool:
    texts = [node.name, *node.domains.values(), *(f"{part.project or ''} {part.name or ''}" for part in node.parts)]
    return any(search in text.lower() for text in texts)
