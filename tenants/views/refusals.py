"""Shows the refusal of a button's action as a message, where a form would show it as an error."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.http import HttpRequest

from tenants.auth.callers import audit_refusal
from turnwell.errors import Conflict, Forbidden, Invalid, Refusal


@contextmanager
def collecting_refusals(request: HttpRequest) -> Iterator[list[Refusal]]:
    """For a button whose page is shown again. A refusal goes into the yielded list, so the view can use its status."""
    refusals: list[Refusal] = []
    try:
        yield refusals
    except (Invalid, Forbidden, Conflict) as refusal:
        audit_refusal(request, refusal)
        messages.error(request, refusal.detail)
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
