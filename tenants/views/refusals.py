"""Shows the refusal of a button's action as a message, where a form would show it as an error."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.http import HttpRequest

from tenants.auth.callers import audit_refusal
from tenants.selectors.who_can import detail_with_who_can
from turnwell.errors import Conflict, Forbidden, Invalid, Refusal


def detail_for_page(request: HttpRequest, refusal: Refusal) -> str:
    return detail_with_who_can(getattr(request, "principal", None), refusal)


@contextmanager
def collecting_refusals(request: HttpRequest) -> Iterator[list[Refusal]]:
    """For a button whose page is shown again. A refusal goes into the yielded list, so the view can use its status."""
    refusals: list[Refusal] = []
    try:
        yield refusals
    except (Invalid, Forbidden, Conflict) as refusal:
        audit_refusal(request, refusal)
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
