"""A row of the dashboard. It is written here because a template takes too long over a hundred of them."""

from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from portal.dashboard.page import Tree
from portal.templatetags.display import icon_tag, percent, scope_name
from tenants.models import Scope
from workloads.selectors.usage import BranchUsage

register = template.Library()


@register.simple_tag(takes_context=True)
def quota_row(context: Any, tree: Tree, row: BranchUsage, may_edit: bool) -> str:
    scope, pool, query = row.scope, tree.usage.pool.name, context.request.GET
    inside = f"/dashboard/?department={scope.name}" + (f"&pool={pool}" if query.get("pool") else "")
    work = f"/workloads/?{scope.kind}={scope.name}&pool={pool}&state="
    used = [f"{row.unmanaged} unmanaged"] * bool(row.unmanaged) + [f"{row.over} over"] * bool(row.over)
    cells = [
        _cell(row.guaranteed, _in_effect(row)),
        _cell(row.used, ", ".join(used), url=f"{work}running"),
        _cell(row.borrowed, f"{row.borrowed_of_late:.1f} of late" * (row.borrowed_of_late >= 0.05)),
        _cell(row.lent),
        _cell(row.queued, url=f"{work}queued"),
        _cell(row.limit),
        _cell(row.share, style="optional"),
        *(
            [_cell(percent(row.busy, row.measured) if row.measured else "", style="optional")]
            * bool(tree.usage.measured)
        ),
    ]
    edit = ""
    if may_edit:
        (opened := query.copy())["edit"] = f"{scope.kind}:{scope.name}:{pool}"
        link = '<a class="quiet" href="/dashboard/?{}" aria-label="Edit the quota of {} in {}">{}</a>'
        edit = format_html(link, opened.urlencode(), scope.name, pool, icon_tag("pencil"))
    return format_html(
        '<tr><th scope="row">{}</th><td class="optional">{}</td>{}<td class="end">{}</td></tr>',
        scope_name(scope, inside if scope.kind == Scope.Kind.DEPARTMENT else "", tree.indent),
        _meter(row, tree.scale),
        SafeString("".join(cells)),
        edit,
    )


def _in_effect(row: BranchUsage) -> str:
    notes = [f"+{row.temporary} temporary"] if row.temporary else []
    if row.in_effect != row.guaranteed + row.temporary:
        notes.append(f"{row.in_effect} {'with loans' if row.on_loan else 'for now'}")
    return ", ".join(notes)


def _cell(value: object, note: str = "", url: str = "", style: str = "") -> str:
    shown = format_html('<a href="{}">{}</a>', url, value) if url and value else "none" if value is None else value
    small = format_html("<small>{}</small>", note) if note else ""
    return format_html('<td class="number {}{}">{}{}</td>', style, "" if value else " muted", shown, small)


def _meter(row: BranchUsage, scale: int) -> str:
    def at(amount: int) -> str:
        return f"{100 * min(amount, scale) / scale:.2f}%"

    # Each is drawn from the left, over the one before.
    bars = {
        "track": scale,
        "lent": row.in_effect if row.lent else 0,
        "guaranteed": row.in_effect - row.lent,
        "borrowed": row.used if row.borrowed else 0,
        "owned": row.used - row.borrowed,
    }
    shapes = [
        f'<rect class="{name}" y="3" width="{at(bars[name])}" height="10" rx="2"/>' for name in bars if bars[name]
    ]
    if row.queued and row.used < scale:
        width = at(min(row.queued, scale - row.used))
        shapes.append(f'<rect class="waiting" x="{at(row.used)}" y="15" width="{width}" height="3"/>')
    if row.limit is not None and row.limit <= scale:
        shapes.append(f'<rect class="limit" x="{at(row.limit)}" width="2" height="16"/>')
    return SafeString(f'<svg class="meter" aria-hidden="true">{"".join(shapes)}</svg>')
