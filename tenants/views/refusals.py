"""Shows the refusal of a button's action as a message, where a form would show it as an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import messages
from django.http import HttpRequest

from tenants.auth.callers import audit_refusal
from tenants.selectors.who_can import detail_with_who_can
from turnwell.errors import Conflict, Forbidden, Invalid, Refusal


def detail_for_page(request: HttpRequest, refusal: Refusal) -> str:
    return detail_with_who_can(getattr(request, "principal", None), refusal)


def mark_fields(request: Any, refusal: Refusal) -> None:
    """For a form that is written out in its template, where the tags `invalid` and `field_error` then mark the field.

    The error at `share.0` belongs to the field `share`.
    """
    request.field_errors = {}
    for path, problems in refusal.errors.items():
        request.field_errors.setdefault(path.partition(".")[0], []).extend(problems)


def field_errors(request: HttpRequest) -> dict[str, list[str]]:
    return getattr(request, "field_errors", {})


@contextmanager
def collecting_refusals(request: HttpRequest) -> Iterator[list[Refusal]]:
    """For a button whose page is shown again. A refusal goes into the yielded list, so the view can use its status."""
    refusals: list[Refusal] = []
    try:
        yield refusals
    except (Invalid, Forbidden, Conflict) as refusal:
        audit_refusal(request, refusal)
        mark_fields(request, refusal)
        if isinstance(refusal, Invalid) and all(name in request.POST for name in field_errors(request)):
            messages.error(request, refusal.without_paths)  # the marked field says where
        else:
            messages.error(request, detail_for_page(request, refusal))
        refusals.append(refusal)


@contextmanager
def reporting_outcome(request: HttpRequest, success: str) -> Iterator[None]:
    """For a button that redirects to another page, which then shows `success`, or else the conflict."""
    try:
        yield
    except Conflict as conflict:
        messages.error(request, conflict.detail)
    else:
        messages.success(request, success)
