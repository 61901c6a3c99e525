"""The filters and tags that format values in pages. The settings load them in every template."""

import json
import shlex
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from django import template
from django.conf import settings
from django.forms.utils import flatatt
from django.http import HttpRequest
from django.template import RequestContext
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from lucide.templatetags.lucide import lucide

from core.http.form_fields import render_options
from core.json_numbers import json_number
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.who_can import who_can
from tenants.services.ownership import describe_run_as
from tenants.views.refusals import field_errors
from turnwell import quantities
from workloads.models import Workload
from workloads.scheduling.queue_positions import QueuePosition, QueuePositions
from workloads.services.changes import describe_change

register = template.Library()
register.filter("cpu", quantities.format_cpu)
register.filter("memory", quantities.format_memory_rounded)
register.filter("size", quantities.format_file_size)
register.filter("exact_size", quantities.format_memory)
register.filter("gpus", quantities.rounded_gpus)
register.filter("counted", quantities.format_count)
register.filter("exactly", quantities.format_duration)
register.filter("change", describe_change)
register.filter("run_as", describe_run_as)
register.filter("shell", shlex.join)
register.simple_tag(render_options, name="options")


@register.simple_tag
@cache
def icon(name: str) -> str:
    return lucide(name, size=16, **{"class": "icon", "aria_hidden": "true"})


@register.filter
def duration(length: timedelta | float) -> str:
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    return quantities.format_duration(seconds, parts=2)


@register.simple_tag
def timer(length: timedelta | float, *, counts: bool, step: int = 1) -> str:
    """A duration to which, while it `counts`, the page's script adds `step` every second between refreshes."""
    if not counts:
        return duration(length)
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    return format_html('<span data-seconds="{}" data-step="{}">{}</span>', int(seconds), step, duration(seconds))


@register.filter
def moment(at: datetime) -> str:
    """A date and time in UTC, which the page's script converts to the reader's time zone."""
    return format_html('<time datetime="{}" data-local>{} UTC</time>', at.isoformat(), f"{at:%Y-%m-%d %H:%M:%S}")


@register.filter
def ago(at: datetime) -> str:
    seconds = (timezone.now() - at).total_seconds()
    text = "just now" if seconds < 60 else f"{quantities.format_duration(seconds, parts=1)} ago"
    return format_html('<time datetime="{}" title="{} UTC">{}</time>', at.isoformat(), f"{at:%Y-%m-%d %H:%M:%S}", text)


@register.filter
def time_since(at: datetime | None) -> str:
    """To the minute, since a live page may be half a minute old."""
    if not at:
        return ""
    minutes = (timezone.now() - at) // timedelta(minutes=1)
    return quantities.format_duration(60 * minutes, parts=2) if minutes > 0 else "under 1m"


@register.filter
def entry(mapping: Mapping[Any, Any] | str, key: object) -> Any:
    """`mapping.get(key)`. A variable that the page lacks arrives as empty text."""
    return None if isinstance(mapping, str) else mapping.get(key)


@register.simple_tag
def filter_options(choices: Iterable[str | tuple[str, str]], chosen: str) -> SafeString:
    """Like `options`, for a filter's value from the address, which may be in any letter case, or not on offer."""
    pairs = [(choice, choice) if isinstance(choice, str) else choice for choice in choices]
    offered = next((value for value, _ in pairs if value.lower() == chosen.lower()), None)
    return render_options(pairs if offered or not chosen else [chosen, *pairs], offered or chosen)


@register.filter
def badge(value: str) -> str:
    """A workload's state or an attempt's outcome, as a coloured label."""
    return format_html('<span class="badge {}">{}</span>', value, value.replace("_", " ").capitalize())


@register.filter
def reads_contents_of(request: HttpRequest, scope: Scope) -> bool:
    return principal_of(request).can_read_contents(scope)


@register.filter
def standing_in(workload: Workload, positions: QueuePositions) -> QueuePosition | None:
    return positions.of(workload)


@register.filter
def figure(value: float | str | None) -> str:
    """A metric's value, to six significant digits."""
    if isinstance(value, float):
        value = json_number(value)  # infinity and NaN become text
    if value is None:
        return ""
    return value if isinstance(value, str) else f"{value:.6g}"


@register.filter
def spaced(key: str) -> str:
    return key.replace("_", " ").replace("gpu", "GPU")


@register.filter
def plain(value: object) -> str:
    """A JSON value, with no quotes around text unless it is empty."""
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


@register.filter
def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or not value else f"{value:,.1f}"


@register.filter
def money(value: float) -> str:
    return f"{value:,.2f}"


@register.filter
def price(value: float) -> str:
    """Like `money`, but it keeps fractions of a cent."""
    return money(value) if value == round(value, 2) else f"{value:g}"


@register.filter
def percent(part: float, whole: float = 1) -> str:
    return f"{part / whole:.0%}"


@register.simple_tag(takes_context=True)
def sortable(context: RequestContext, label: str, first_order: str, css_class: str = "") -> str:
    """A column's heading, which sorts by `first_order` and then reverses. It is plain if the page has no `sort`."""
    current_order = context.get("sort")
    if not current_order:
        return format_html('<th class="{}">{}</th>', css_class, label)
    ascending = first_order.removeprefix("-")
    descending = f"-{ascending}"
    query = context.request.GET.copy()
    query["sort"] = {ascending: descending, descending: ascending}.get(current_order, first_order)
    for parameter in "page", "before":
        query.pop(parameter, None)
    direction = {ascending: "ascending", descending: "descending"}.get(current_order)
    attributes = flatatt({"class": css_class, "aria-sort": direction})
    return format_html('<th{}><a href="?{}">{}</a></th>', attributes, query.urlencode(), label)


@register.simple_tag
def scope_name(scope: Scope, url: str = "", indent: int = 0) -> str:
    """A link to a department or a project, indented for a tree whose top level is at depth `indent`."""
    return format_html(
        '<span class="branch {}">{}{}<a href="{}" title="{}">{}</a></span>',
        scope.kind,
        SafeString("<i></i>" * (scope.depth - indent)),
        icon("folder" if scope.kind == Scope.Kind.PROJECT else "building-2"),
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


@register.inclusion_tag("parts/who_can.html", takes_context=True, name="who_can")
def who_can_sentence(
    context: RequestContext, permission_key: str, action: str, scope: Scope | None = None
) -> dict[str, object]:
    """Names those who may do what the reader may not, as in {% who_can "manage_catalog" "add one" project %}."""
    found = who_can(principal_of(context.request), Permission[permission_key.upper()], scope)
    return {"people": found.people, "others": found.others, "action": action}


@register.simple_tag(takes_context=True)
def invalid(context: RequestContext, name: str) -> str:
    """The attribute that marks a hand-written input, if the request was refused because of that field."""
    return SafeString('aria-invalid="true"' if name in field_errors(context.request) else "")


@register.simple_tag(takes_context=True)
def field_error(context: RequestContext, name: str) -> str:
    problems = field_errors(context.request).get(name)
    return format_html('<p class="error">{}</p>', " ".join(problems)) if problems else ""
