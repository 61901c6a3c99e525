"""Each request's id, its line in the log and its metrics; and whether the web process answers any."""

import logging
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException
from typing import Any

from django.http import HttpRequest, HttpResponse

from core.log_context import log_fields
from portal.monitoring.metrics import REQUEST_TIMES, REQUESTS
from tenants.auth.callers import address_of

_METHODS = {name: name for name in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")}
_UNROUTED = "other"  # static files, and what is refused or not found before it has a route

logger = logging.getLogger("turnwell.requests")

_answered_at = 0.0


def observed(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """The id is always made here. The line has the route's pattern, since a path or a query can hold a secret."""

    def middleware(request: HttpRequest) -> HttpResponse:
        global _answered_at
        began, request_id = time.monotonic(), secrets.token_hex(8)
        with log_fields(request=request_id):
            response = get_response(request)
            response["X-Request-ID"] = request_id
            ended, match, status = time.monotonic(), request.resolver_match, response.status_code
            method = _METHODS.get(request.method or "", "other")
            route = _plain(match.route) if match else _UNROUTED
            count, times = _series(route, method, status)
            count.inc()
            times.observe(ended - began)
            if match and status < 500:
                _answered_at = ended
            if logger.isEnabledFor(logging.INFO):
                _log(request, method, route, status, round(1000 * (ended - began), 1))
        return response

    return middleware


def _log(request: Any, method: str, route: str, status: int, ms: float) -> None:
    fields = {"method": method, "route": route, "status": status, "ms": ms, "address": address_of(request)}
    named = request.resolver_match.kwargs if "/workloads/<" in route and status < 300 else {}
    key = named.get("key") or named.get("id")  # it has been found, and so is an id
    with log_fields(**{"workload": key.lower()} if key else {}):
        logger.info("%s %s %s in %s ms", method, route, status, ms, extra={"fields": fields})


@cache
def _plain(pattern: str) -> str:
    named = re.sub(r"\(\?P<(\w+)>[^)]*\)|<\w+:(\w+)>", r"<\1\2>", pattern)
    return "/" + re.sub(r"[$^\\]", "", named)


@cache
def _series(route: str, method: str, status: int) -> tuple[Any, Any]:
    return REQUESTS.labels(route, method, str(status)), REQUEST_TIMES.labels(route)


class Knocker(threading.Thread):
    """Asks its own process for /healthz. That takes the event loop, a thread and a pooled connection."""

    def __init__(self, listener: socket.socket, seconds: float) -> None:
        super().__init__(name="knocker", daemon=True)
        host, self.port = listener.getsockname()[:2]
        self.host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.seconds, self.answered_at = seconds, time.monotonic()

    def run(self) -> None:
        while True:
            with suppress(OSError, HTTPException), closing(HTTPConnection(self.host, self.port, timeout=20)) as own:
                own.request("GET", "/healthz")
                if own.getresponse().status == 200:
                    self.answered_at = time.monotonic()
            time.sleep(self.seconds)

    def last_progress(self) -> dict[str, float]:
        """In a crowd the knock may wait too long, while others are served."""
        return {"the web server": max(self.answered_at, _answered_at)}
