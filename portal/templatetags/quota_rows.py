"""Renders a row of the dashboard's quota tree. A template would be too slow for a hundred of them."""

from functools import lru_cache
from urllib.parse import urlencode

from django import template
from django.http import QueryDict
from django.template import RequestContext
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from portal.dashboard.quota_table import QuotaTable
from portal.templatetags.display import duration, icon, percent, scope_name
from quotas.models import Pool
from tenants.models import Scope
from workloads.accounting.guaranteed_waits import GuaranteedWaits
from workloads.selectors.usage import BranchUsage

register = template.Library()


@register.simple_tag(takes_context=True)
def quota_row(context: RequestContext, tree: QuotaTable, row: BranchUsage, may_edit: bool) -> str:
    scope = row.scope
    pool = tree.usage.pool.name
    query = context.request.GET
    department_url = ""
    if scope.kind == Scope.Kind.DEPARTMENT:
        department_url = f"{reverse('dashboard')}?department={scope.name}"
        if query.get("pool"):
            department_url += f"&pool={pool}"
    running_url = f"{reverse('workloads')}?{scope.kind}={scope.name}&pool={pool}&state=running" if row.used else ""
    queued_url = queue_url(tree.usage.pool, scope)
    borrowed_note = f"{row.borrowed_of_late:.1f} of late" if row.borrowed_of_late >= 0.05 else ""
    held_note = format_html('<a href="{}">+{} held</a>', queued_url, row.held) if row.held else ""
    cells = [
        _cell(row.guaranteed, note=_guarantee_note(row)),
        _cell(row.used, note=_usage_note(row), url=running_url),
        _cell(row.borrowed, note=borrowed_note, css_class="optional"),
        _cell(row.lent, css_class="optional"),
        _cell(row.queued, note=held_note, url=queued_url),
        _waits_cell(row.waits, queued_url=queued_url),
        _cell(row.limit),
    ]
    if tree.shows_left_to_give:
        cells.append(_cell("" if row.left_to_give is None else row.left_to_give))
    cells.append(_cell(row.share, css_class="optional"))
    if tree.usage.measured:
        cells.append(_cell(percent(row.busy, row.measured) if row.measured else "", css_class="optional"))
    return format_html(
        '<tr><th scope="row">{}{}</th><td class="gauge">{}</td>{}<td class="end">{}</td></tr>',
        scope_name(scope, department_url, tree.indent),
        _title(scope, tree.indent),
        _meter(row, tree.scale),
        SafeString("".join(cells)),
        _edit_link(scope, pool, query) if may_edit else "",
    )


@register.simple_tag
def queue_url(pool: Pool, scope: Scope) -> str:
    """The list of a branch's queued work in a pool, the longest wait first."""
    branch = f"&{scope.kind}={scope.name}" if scope.parent_id else ""
    return f"{reverse('workloads')}?state=queued&sort=-waited&pool={pool.name}{branch}"


def _title(scope: Scope, indent: int) -> str:
    """The line below the name. One more step of indentation passes the name's icon."""
    if not scope.title:
        return ""
    steps = SafeString("<i></i>" * (scope.depth - indent + 1))
    return format_html('<small class="branch">{}<span>{}</span></small>', steps, scope.title)


def _guarantee_note(row: BranchUsage) -> str:
    notes = []
    if row.temporary:
        notes.append(f"+{row.temporary} temporary")
    if row.in_effect != row.guaranteed + row.temporary:
        notes.append(f"{row.in_effect} {'with loans' if row.on_loan else 'for now'}")
    return ", ".join(notes)


def _usage_note(row: BranchUsage) -> str:
    notes = []
    if row.unmanaged:
        notes.append(f"{row.unmanaged} unmanaged")
    if row.spare:
        notes.append(f"{row.spare} spare")
    if row.over:
        notes.append(f"{row.over} over")
    return ", ".join(notes)


def _waits_cell(waits: GuaranteedWaits, *, queued_url: str) -> str:
    past = "" if waits.mean is None else f"{duration(waits.mean)} / {duration(waits.longest or 0)}"
    current = ""
    if waits.current is not None:
        current = format_html('<small><a href="{}">now {}</a></small>', queued_url, duration(waits.current))
    has_waited = (waits.longest or 0) >= 1
    return format_html('<td class="number optional{}">{}{}</td>', "" if has_waited else " muted", past, current)


def _edit_link(scope: Scope, pool: str, current_query: QueryDict) -> str:
    query = urlencode(current_query.dict() | {"edit": f"{scope.kind}:{scope.name}:{pool}"})
    link = '<a class="quiet" href="{}?{}" aria-label="Edit the quota of {} in {}">{}</a>'
    return format_html(link, reverse("dashboard"), query, scope.name, pool, icon("pencil"))


@lru_cache(maxsize=4096, typed=True)  # most cells have a small number and nothing else
def _cell(value: int | float | str | None, *, note: str = "", url: str = "", css_class: str = "") -> str:
    content: object = "none" if value is None else value
    if url and value:
        content = format_html('<a href="{}">{}</a>', url, value)
    small = format_html("<small>{}</small>", note) if note else ""
    return format_html('<td class="number {}{}">{}{}</td>', css_class, "" if value else " muted", content, small)


def _meter(row: BranchUsage, scale: float) -> str:
    def length(amount: float) -> str:
        return f"{100 * min(amount, scale) / scale:.2f}%"

    # Every bar starts at the left edge, and is drawn over the one before it.
    bars = {
        "track": scale,
        "lent": row.in_effect if row.lent else 0,
        "guaranteed": row.in_effect - row.lent,
        "borrowed": row.used if row.borrowed else 0,
        "owned": row.used - row.borrowed,
    }
    shapes = [
        f'<rect class="{name}" y="3" width="{length(amount)}" height="10" rx="2"/>'
        for name, amount in bars.items()
        if amount
    ]
    if row.queued and row.used < scale:
        width = length(min(row.queued, scale - row.used))
        shapes.append(f'<rect class="waiting" x="{length(row.used)}" y="15" width="{width}" height="3"/>')
    if row.limit is not None and row.limit <= scale:
        shapes.append(f'<rect class="limit" x="{length(row.limit)}" width="2" height="16"/>')
    return SafeString(f'<svg class="meter" aria-hidden="true">{"".join(shapes)}</svg>')
