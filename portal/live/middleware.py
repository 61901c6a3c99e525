"""Gives a page its version, if the page's script asks for one. `portal/api/conventions.py` does that for the API."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from portal.live.versions import PendingVersion
from tenants.auth.callers import principal_of

_ATTRIBUTE = "pending_version"


class PageVersionMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        version: PendingVersion | None = getattr(request, _ATTRIBUTE, None)
        if version:
            version.add_to(response, principal_of(request))
        return response

    def process_view(self, request: HttpRequest, *view: object) -> None:
        if not request.path.startswith("/api/"):
            setattr(request, _ATTRIBUTE, PendingVersion.if_wanted(request))
