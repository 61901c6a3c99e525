"""Gives a page its version, if the page's script asks for one. `portal/api/conventions.py` does that for the API."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from django.http import HttpRequest, HttpResponse

from core.db.connections import release_connection
from core.db.shared_reads import sharing_reads
from portal.live.topics import SITE
from portal.live.versions import PendingVersion, watched_route
from tenants.auth.callers import principal_of
from turnwell.watch_protocol import WATCH_HEADER

# One change wakes many pages. Threads share one core, so more at once would hold up all other requests, and all of
# the pages would finish last.
REFRESHES_AT_ONCE = 2
MAX_TURN_WAIT_SECONDS = 5
_ATTRIBUTE = "live_refresh"

_turns: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(REFRESHES_AT_ONCE))  # by budget


@dataclass
class _Refresh:
    """The route is known only in `process_view`, which leaves here what has to last for as long as the view."""

    stack: ExitStack = field(default_factory=ExitStack)
    version: PendingVersion | None = None


class PageVersionMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        refresh = _Refresh()
        setattr(request, _ATTRIBUTE, refresh)
        with refresh.stack:
            response = self.get_response(request)
        if WATCH_HEADER in request.headers:  # It has no menu, so Back must not show it in place of the page.
            response["Cache-Control"] = "private, no-store"
        if refresh.version:
            refresh.version.add_to(response, principal_of(request))
        return response

    def process_view(self, request: HttpRequest, *view: object) -> None:
        route = watched_route(request)
        if not route or request.path.startswith("/api/"):
            return
        refresh: _Refresh = getattr(request, _ATTRIBUTE)
        if route.budget:
            refresh.stack.enter_context(_turn(route.budget))
        refresh.version = PendingVersion(request, route)
        refresh.stack.enter_context(sharing_reads(refresh.version.digests.get(SITE)))


@contextmanager
def _turn(budget: str) -> Iterator[None]:
    turns = _turns[budget]
    has_turn = turns.acquire(blocking=False)
    if not has_turn:
        release_connection()
        has_turn = turns.acquire(timeout=MAX_TURN_WAIT_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            turns.release()
