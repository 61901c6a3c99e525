"""Applies one action to a list's ticked rows, or to all that match, after a page that shows which it would affect."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.contrib import messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from core.http.date_ranges import newest_first
from tenants.api.filters import FilterSet
from tenants.auth.callers import audit_refusal, principal_of
from tenants.auth.sessions import safe_redirect_path
from tenants.specs.accounts import StopSpec
from tenants.views.list_filters import filter_rows
from turnwell.errors import Invalid, Refusal, unknown_name_message
from turnwell.quantities import format_count

MAX_BULK_ROWS = 500
MAX_REFUSALS_REPORTED = 10


@dataclass(frozen=True)
class BulkAction:
    service: Callable[..., object]  # applies the action to one row, for a principal
    done: str  # completes "3 workloads ..."
    effect: str  # shown before the user confirms
    takes_comment: bool = False  # as the service's third argument


class Selection(NamedTuple):
    rows: list[Any]
    is_cut: bool  # more rows match than one action may take


def select_rows(request: HttpRequest, rows: QuerySet[Any], filter_set: FilterSet, limit: int) -> Selection:
    """The ticked rows in the list's order or, if "all that match" is ticked too, the newest of those."""
    if "matching" in request.POST:
        parameters = QueryDict(request.POST.get("filters", ""))
        filtered = filter_rows(request, principal_of(request), rows, filter_set, parameters)
        if filtered.errors:
            raise Invalid({name: [message] for name, message in filtered.errors.items()})
        matching = list(newest_first(filtered.rows, filtered.query)[: limit + 1])
        return Selection(matching[:limit], is_cut=len(matching) > limit)
    keys = list(dict.fromkeys(key.replace("\0", "") for key in request.POST.getlist("ticked")))
    if len(keys) > limit:
        raise Invalid.at("ticked", f"Tick at most {limit} at a time.")
    ticked = rows.in_bulk(keys, field_name="key")
    return Selection([ticked[key] for key in keys if key in ticked], is_cut=False)


def handle_bulk_action(
    request: HttpRequest, rows: QuerySet[Any], filter_set: FilterSet, actions: Mapping[str, BulkAction], noun: str
) -> HttpResponse:
    """`rows` are those that the user may see. A row for which the action is refused holds up no other.

    The preview names its rows by key, so a row that comes to match after it was shown is left alone.
    """
    name = request.POST.get("action", "")
    back = safe_redirect_path(request.POST.get("back") or reverse(f"{noun}s"))
    is_confirmed = "confirmed" in request.POST and "matching" not in request.POST
    action = actions.get(name)
    if not action:
        raise Invalid.at("action", unknown_name_message("action", name, actions))
    comment = StopSpec.parse({"comment": request.POST.get("comment")}).comment
    selection = select_rows(request, rows, filter_set, MAX_BULK_ROWS)
    if not selection.rows:
        is_matching = "matching" in request.POST
        messages.warning(request, "Nothing matches any more." if is_matching else f"Tick some {noun}s first.")
        return redirect(back)

    affected = []
    refused = []
    for row in sorted(selection.rows, key=lambda row: row.pk, reverse=True):
        reason = _try_action(request, action, row, comment, dry_run=not is_confirmed)
        if reason:
            refused.append((row, reason))
        else:
            affected.append(row)
    if not is_confirmed:
        context = {"hit": affected, "refused": refused, "name": name, "action": action, "noun": noun, "back": back}
        return render(request, "bulk.html", context | {"cut_at": MAX_BULK_ROWS if selection.is_cut else None})
    if affected:
        messages.success(request, f"{format_count(len(affected), noun)} {action.done}.")
    for row, reason in refused[:MAX_REFUSALS_REPORTED]:
        messages.error(request, f"{row.name}: {reason}")
    if len(refused) > MAX_REFUSALS_REPORTED:
        messages.error(request, f"That was refused for {len(refused) - MAX_REFUSALS_REPORTED} more.")
    return redirect(back)


def _try_action(request: HttpRequest, action: BulkAction, row: Any, comment: str, *, dry_run: bool) -> str:
    """Returns why the action was refused, or "" if it was not. A dry run is rolled back."""
    try:
        with transaction.atomic():
            action.service(principal_of(request), row, *([comment] if action.takes_comment else []))
            transaction.set_rollback(dry_run)
    except Refusal as refusal:
        if not dry_run:
            audit_refusal(request, refusal)
        return refusal.detail
    return ""
