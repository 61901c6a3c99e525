"""A pool's page: the map of its nodes."""

from collections import Counter
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from core.http.pagination import numbered_page
from quotas.models import Pool
from tenants.auth.callers import principal_of
from turnwell.errors import Invalid, unknown_name_message
from workloads.selectors.node_map import MappedNode, Part, Use, build_node_map

COLOURS = 7
MAX_CELLS = 64  # of one part
_LABELS = {
    Use.WORK: "Other projects",
    Use.FOREIGN: "Other pods",
    Use.HELD: "Held for waiting work",
    Use.STRANDED: "Stranded",
    Use.FREE: "Free",
    Use.OUT: "Out of use",
}
_FILTERS: dict[str, tuple[str, Callable[[MappedNode], object]]] = {
    "all": ("All", lambda node: True),
    "free": ("With room", lambda node: node.amount(Use.FREE)),
    "stranded": ("Stranded", lambda node: node.amount(Use.STRANDED)),
    "held": ("Held", lambda node: node.amount(Use.HELD)),
    "out": ("Unhealthy or out", lambda node: node.condition != "ready"),
}


def pool_page(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    pool = Pool.objects.visible_to(principal).select_related("cluster").fetch(name)
    shown, text = request.GET.get("show") or "all", request.GET.get("q", "").strip().lower()
    if shown not in _FILTERS:
        raise Invalid.at("show", unknown_name_message("filter", shown, _FILTERS))
    mapped, totals, held = build_node_map(principal, pool), Counter[str](), Counter[str]()
    for part in (part for node in mapped.nodes for part in node.parts):
        totals[part.use] += part.amount
        if part.project:
            held[part.project] += part.amount
    # By name, so that a project keeps its colour while its share moves.
    largest = sorted(project for project, _ in held.most_common(COLOURS))
    colours = {project: f"colour-{index}" for index, project in enumerate(largest)}
    found = [node for node in mapped.nodes if _FILTERS[shown][1](node) and _mentions(node, text)]
    page = numbered_page(request, found, 60)
    context = page | {
        "pool": pool,
        "unit": mapped.unit,
        "totals": dict(totals),
        "colours": colours,
        "has_more_projects": totals[Use.WORK] > sum(held[project] for project in colours),
        "shown": shown,
        "filters": [
            (key, label, sum(bool(test(node)) for node in mapped.nodes)) for key, (label, test) in _FILTERS.items()
        ],
        "has_nodes": bool(mapped.nodes),
        "rows": [(node, *_drawn(node, colours, pool.idle_gpus_below)) for node in page["rows"]],
    }
    return render(request, "workloads/node_map.html", context)


def _mentions(node: MappedNode, text: str) -> bool:
    return text in node.name.lower() or any(
        text in f"{part.project or ''} {part.name or ''}".lower() for part in node.parts
    )


def _drawn(node: MappedNode, colours: dict[str, str], idle_below: int) -> tuple[SafeString, SafeString]:
    """Its cells, and the same in words. A template would take too long over so many."""
    styled = [(part, colours.get(part.project or "", part.use)) for part in node.parts]
    cells = "".join(f'<i class="{style}"></i>' * min(part.amount, MAX_CELLS) for part, style in styled)
    lines = ((style, _label(part, idle_below), part.amount) for part, style in styled)
    return SafeString(cells), format_html_join("", '<li class="{}"><span>{}</span><b>{}</b></li>', lines)


def _label(part: Part, idle_below: int) -> str:
    if not part.workload:
        return part.project or _LABELS[part.use]
    idle = " · idle" if part.busy is not None and 100 * part.busy < idle_below else ""
    return format_html('{}{} · <a href="/workloads/{}/">{}</a>', part.project, idle, part.workload, part.name)
