"""How values appear in pages."""

import json
import shlex
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from django import template
from django.conf import settings
from django.forms.utils import flatatt
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from lucide.templatetags.lucide import lucide

from core.http.form_fields import render_options
from experiments.metrics.points import for_json
from tenants.auth.callers import principal_of
from tenants.models import Scope
from tenants.services.ownership import describe_run_as
from turnwell import quantities
from workloads.models import Workload
from workloads.scheduling.queue_positions import QueuePosition, QueuePositions
from workloads.services.control import describe_change

register = template.Library()
register.filter("cpu", quantities.format_cpu)
register.filter("memory", quantities.format_memory_rounded)
register.filter("size", quantities.format_file_size)
register.filter("exact_size", quantities.format_memory)
register.filter("counted", quantities.format_count)
register.filter("exactly", quantities.format_duration)
register.filter("change", describe_change)
register.filter("run_as", describe_run_as)
register.filter("shell", shlex.join)
register.simple_tag(render_options, name="options")


@register.simple_tag(name="icon")
def icon_tag(name: str) -> str:
    return _icon(name)


@cache
def _icon(name: str) -> str:
    return lucide(name, size=16, **{"class": "icon", "aria_hidden": "true"})


@register.filter
def duration(length: timedelta | float) -> str:
    return quantities.format_duration(length.total_seconds() if isinstance(length, timedelta) else length, parts=2)


@register.filter
def moment(at: datetime) -> str:
    """In UTC, until the page's script puts it in the reader's own time."""
    return format_html('<time datetime="{}" data-local>{} UTC</time>', at.isoformat(), f"{at:%Y-%m-%d %H:%M:%S}")


@register.filter
def ago(at: datetime) -> str:
    seconds = (timezone.now() - at).total_seconds()
    text = "just now" if seconds < 60 else f"{quantities.format_duration(seconds, parts=1)} ago"
    return format_html('<time datetime="{}" title="{} UTC">{}</time>', at.isoformat(), f"{at:%Y-%m-%d %H:%M:%S}", text)


@register.filter
def badge(value: str) -> str:
    """For a state or an outcome."""
    return format_html('<span class="badge {}">{}</span>', value, value.replace("_", " ").capitalize())


@register.filter
def reads_contents_of(request: HttpRequest, scope: Scope) -> bool:
    return principal_of(request).can_read_contents(scope)


@register.filter
def standing_in(workload: Workload, standings: QueuePositions) -> QueuePosition | None:
    return standings.of(workload)


@register.filter
def figure(value: float | str | None) -> str:
    """A metric's value."""
    shown = for_json(value) if isinstance(value, float) else value
    return "" if shown is None else shown if isinstance(shown, str) else f"{shown:.6g}"


@register.filter
def spaced(key: str) -> str:
    return key.replace("_", " ").replace("gpu", "GPU")


@register.filter
def plain(value: object) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


@register.filter
def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or not value else f"{value:,.1f}"


@register.filter
def money(value: float) -> str:
    return f"{value:,.2f}"


@register.filter
def price(value: float) -> str:
    return money(value) if value == round(value, 2) else f"{value:g}"


@register.filter
def percent(part: float, whole: float = 1) -> str:
    return f"{part / whole:.0%}"


@register.simple_tag(takes_context=True)
def sortable(context: Any, label: str, first: str, style: str = "") -> str:
    """A column's heading. `first` is the order that a first click gives. Without a `sort`, it is plain."""
    if not (now := context.get("sort")):
        return format_html('<th class="{}">{}</th>', style, label)
    query, name = context.request.GET.copy(), first.removeprefix("-")
    query["sort"] = {name: f"-{name}", f"-{name}": name}.get(now, first)
    for place in "page", "before":
        query.pop(place, None)
    order = {name: "ascending", f"-{name}": "descending"}.get(now)
    return format_html(
        '<th{}><a href="?{}">{}</a></th>', flatatt({"class": style, "aria-sort": order}), query.urlencode(), label
    )


@register.simple_tag
def scope_name(scope: Scope, url: str = "", indent: int = 0) -> str:
    """In a tree whose first level is at depth `indent`."""
    return format_html(
        '<span class="branch {}">{}{}<a href="{}" title="{}">{}</a></span>',
        scope.kind,
        SafeString("<i></i>" * (scope.depth - indent)),
        _icon("folder" if scope.kind == Scope.Kind.PROJECT else "building-2"),
        url or scope.url,
        scope.title,
        scope.name,
    )


@register.filter
def pairs(mapping: dict[str, str]) -> list[tuple[str, str]]:
    """`mapping.items` in a template would find a key called "items" first."""
    return list(mapping.items())


@register.inclusion_tag("parts/isolation.html")
def isolation_notice(has_examples: bool = False) -> dict[str, bool]:
    return {"local": settings.LOCAL_BACKEND, "has_examples": has_examples}
