"""Applies one action to a list's ticked rows, or to all that match, after a page that shows which it would affect."""

from collections.abc import Mapping
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from tenants.api.filters import FilterSet
from tenants.auth.callers import audit_refusal, principal_of
from tenants.auth.sessions import safe_redirect_path
from tenants.services.bulk_actions import (
    MAX_BULK_ROWS,
    BulkAction,
    Selection,
    run_bulk_action,
    select_by_key,
    select_newest,
)
from tenants.specs.accounts import StopSpec
from tenants.views.list_filters import filter_rows
from turnwell.errors import Invalid, unknown_name_message
from turnwell.quantities import format_count

MAX_REFUSALS_REPORTED = 10


def select_rows(request: HttpRequest, rows: QuerySet[Any], filter_set: FilterSet, limit: int) -> Selection:
    """The ticked rows in the list's order or, if "all that match" is ticked too, the newest of those."""
    if "matching" in request.POST:
        parameters = QueryDict(request.POST.get("filters", ""))
        filtered = filter_rows(request, principal_of(request), rows, filter_set, parameters)
        if filtered.errors:
            raise Invalid({name: [message] for name, message in filtered.errors.items()})
        return select_newest(filtered.rows, filtered.query, limit)
    keys = list(dict.fromkeys(key.replace("\0", "") for key in request.POST.getlist("ticked")))
    if len(keys) > limit:
        raise Invalid.at("ticked", f"Tick at most {limit} at a time.")
    return select_by_key(rows, keys)


def handle_bulk_action(
    request: HttpRequest, rows: QuerySet[Any], filter_set: FilterSet, actions: Mapping[str, BulkAction], noun: str
) -> HttpResponse:
    """`rows` are those that the user may see.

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

    outcomes = run_bulk_action(principal_of(request), action, selection.rows, comment, dry_run=not is_confirmed)
    affected = [outcome.row for outcome in outcomes if not outcome.refusal]
    refused = [(outcome.row, outcome.refusal.detail) for outcome in outcomes if outcome.refusal]
    if not is_confirmed:
        context = {"hit": affected, "refused": refused, "name": name, "action": action, "noun": noun, "back": back}
        return render(request, "bulk.html", context | {"cut_at": MAX_BULK_ROWS if selection.is_cut else None})
    for outcome in outcomes:
        if outcome.refusal:
            audit_refusal(request, outcome.refusal)
    if affected:
        messages.success(request, f"{format_count(len(affected), noun)} {action.done}.")
    for row, reason in refused[:MAX_REFUSALS_REPORTED]:
        messages.error(request, f"{row.name}: {reason}")
    if len(refused) > MAX_REFUSALS_REPORTED:
        messages.error(request, f"That was refused for {len(refused) - MAX_REFUSALS_REPORTED} more.")
    return redirect(back)
