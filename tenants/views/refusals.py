from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.http import HttpRequest

from tenants.auth.callers import audit_refusal
from turnwell.errors import Conflict, Forbidden, Invalid, Refusal


@contextmanager
def collecting_refusals(request: HttpRequest) -> Iterator[list[Refusal]]:
    """For a button: its page is then shown again, with the refusal on top and with its status."""
    refusals: list[Refusal] = []
    try:
        yield refusals
    except (Invalid, Forbidden, Conflict) as refusal:
        audit_refusal(request, refusal)
        messages.error(request, refusal.detail)
        refusals.append(refusal)


@contextmanager
def reporting_outcome(request: HttpRequest, success: str) -> Iterator[None]:
    """For a button that leads back to a list, which then shows `success`, or what stood in the way."""
    try:
        yield
    except Conflict as conflict:
        audit_refusal(request, conflict)
        messages.error(request, conflict.detail)
    else:
        messages.success(request, success)


noting_refusals = collecting_refusals  # MOVED

reporting = reporting_outcome  # MOVED
