"""Applies one action to the ticked rows of a list, after a page that shows which of them it would affect."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from core.http.pagination import PAGE_SIZE
from tenants.auth.callers import audit_refusal, principal_of
from tenants.auth.principal import Principal
from tenants.auth.sessions import safe_redirect_path
from turnwell.errors import Invalid, Refusal, unknown_name_message
from turnwell.quantities import format_count


@dataclass(frozen=True)
class BulkAction:
    service: Callable[[Principal, Any], object]  # applies the action to one row
    done: str  # completes "3 workloads ..."
    effect: str  # shown before the user confirms


def handle_bulk_action(
    request: HttpRequest, rows: QuerySet[Any], actions: Mapping[str, BulkAction], noun: str
) -> HttpResponse:
    """`rows` are those that the user may see. A row for which the action is refused holds up no other."""
    name = request.POST.get("action", "")
    keys = [key.replace("\0", "") for key in request.POST.getlist("ticked")]
    back = safe_redirect_path(request.POST.get("back") or reverse(f"{noun}s"))
    is_confirmed = "confirmed" in request.POST
    action = actions.get(name)
    if not action:
        raise Invalid.at("action", unknown_name_message("action", name, actions))
    if len(keys) > PAGE_SIZE:
        raise Invalid.at("ticked", f"Tick at most {PAGE_SIZE} at a time.")
    ticked = list(rows.filter(key__in=keys).order_by("-pk"))
    if not ticked:
        messages.warning(request, f"Tick some {noun}s first.")
        return redirect(back)

    affected = []
    refused = []
    for row in ticked:
        reason = _try_action(request, action, row, dry_run=not is_confirmed)
        if reason:
            refused.append((row, reason))
        else:
            affected.append(row)
    if not is_confirmed:
        context = {"hit": affected, "refused": refused, "name": name, "action": action, "noun": noun, "back": back}
        return render(request, "bulk.html", context)
    if affected:
        messages.success(request, f"{format_count(len(affected), noun)} {action.done}.")
    for row, reason in refused:
        messages.error(request, f"{row.name}: {reason}")
    return redirect(back)


def _try_action(request: HttpRequest, action: BulkAction, row: Any, *, dry_run: bool) -> str:
    """Returns why the action was refused, or "" if it was not. A dry run is rolled back."""
    try:
        with transaction.atomic():
            action.service(principal_of(request), row)
            transaction.set_rollback(dry_run)
    except Refusal as refusal:
        if not dry_run:
            audit_refusal(request, refusal)
        return refusal.detail
    return ""
