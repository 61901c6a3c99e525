"""Drops a request whose caller has gone.

A busy process's requests wait on their threads for a database connection. So that is where they are dropped, at a
query. A request that may change something is dropped only before its first query, and otherwise runs to its end.
"""

import threading
from collections.abc import Callable
from typing import Any

from django.db import connection
from django.http import HttpRequest, HttpResponse, HttpResponseBase

_CLIENT_CLOSED_REQUEST = 499  # nginx's status, which nobody receives


class _Abandoned(BaseException):
    """Like a cancellation, this is no `Exception`, so that nothing logs it or turns it into an error page."""


def respond_unless_abandoned(
    get_response: Callable[[HttpRequest], HttpResponseBase], request: HttpRequest, caller_gone: threading.Event
) -> HttpResponseBase:
    may_drop = True

    def check_caller(execute: Callable[..., object], *query: Any) -> object:
        nonlocal may_drop
        if may_drop and caller_gone.is_set() and not connection.in_atomic_block:
            may_drop = False  # Code that cleans up on the way out may need the database.
            raise _Abandoned
        may_drop = may_drop and request.method in ("GET", "HEAD")
        return execute(*query)

    try:
        with connection.execute_wrapper(check_caller):
            return get_response(request)
    except _Abandoned:
        return HttpResponse(status=_CLIENT_CLOSED_REQUEST)
