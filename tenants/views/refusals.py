from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.http import HttpRequest

from tenants.auth.callers import note_refusal
from turnwell.errors import Conflict, Forbidden, Invalid, Refusal


@contextmanager
def noting_refusals(request: HttpRequest) -> Iterator[list[Refusal]]:
    """For a button: its page is then shown again, with the refusal on top and with its status."""
    refusals: list[Refusal] = []
    try:
        yield refusals
    except (Invalid, Forbidden, Conflict) as refusal:
        note_refusal(request, refusal)
        messages.error(request, refusal.detail)
        refusals.append(refusal)


@contextmanager
def reporting(request: HttpRequest, success: str) -> Iterator[None]:
    """For a button that leads back to a list, which then shows `success`, or what stood in the way."""
    try:
        yield
    except Conflict as conflict:
        note_refusal(request, conflict)
        messages.error(request, conflict.detail)
    else:
        messages.success(request, success)
