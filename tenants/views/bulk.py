"""Does one thing to the ticked rows of a list, after a page that says which of them it would hit."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from core.http.pagination import PAGE_SIZE
from tenants.auth.callers import audit_refusal, principal_of
from tenants.auth.sessions import safe_redirect_path
from turnwell.errors import Invalid, Refusal, unknown_name_message
from turnwell.quantities import format_count


@dataclass(frozen=True)
class BulkAction:
    do: Callable[..., object]  # takes the principal and a row
    done: str
    effect: str
    takes_key: bool = False  # an idempotency key too, since doing it twice would make two


def handle_bulk_action(
    request: HttpRequest, rows: QuerySet[Any], actions: Mapping[str, BulkAction], noun: str
) -> HttpResponse:
    """`rows` are those that the reader sees. Each stands alone: one that is refused holds up no other."""
    name, keys = request.POST.get("action", ""), [key.replace("\0", "") for key in request.POST.getlist("ticked")]
    back, is_confirmed = safe_redirect_path(request.POST.get("back") or f"/{noun}s/"), "confirmed" in request.POST
    if not (action := actions.get(name)):
        raise Invalid.at("action", unknown_name_message("action", name, actions))
    if len(keys) > PAGE_SIZE:
        raise Invalid.at("ticked", f"Tick at most {PAGE_SIZE} at a time.")
    if not (ticked := list(rows.filter(key__in=keys).order_by("-pk"))):
        messages.warning(request, f"Tick some {noun}s first.")
        return redirect(back)
    refusals = {row: _attempt(request, action, row, for_real=is_confirmed) for row in ticked}
    hit, refused = [row for row in ticked if not refusals[row]], [(row, why) for row, why in refusals.items() if why]
    if not is_confirmed:
        context = {"hit": hit, "refused": refused, "name": name, "action": action, "noun": noun, "back": back}
        return render(request, "bulk.html", context | {"nonce": secrets.token_hex(16)})
    if hit:
        messages.success(request, f"{format_count(len(hit), noun)} {action.done}.")
    for row, why in refused:
        messages.error(request, f"{row.name}: {why}")
    return redirect(back)


def _attempt(request: HttpRequest, action: BulkAction, row: Any, *, for_real: bool) -> str:
    try:
        with transaction.atomic():
            nonce = request.POST.get("nonce", "")[:32]
            action.do(principal_of(request), row, *([nonce and f"bulk:{nonce}:{row.key}"] if action.takes_key else []))
            transaction.set_rollback(not for_real)
    except Refusal as refusal:
        if for_real:
            audit_refusal(request, refusal)
        return refusal.detail
    return ""


bulk_page = handle_bulk_action  # MOVED
