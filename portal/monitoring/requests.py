"""Gives each request an id, a log line and metrics, and checks that the web process still answers requests."""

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

from django.http import HttpRequest, HttpResponse

from core.log_context import log_fields
from portal.monitoring.metrics import REQUEST_TIMES, REQUESTS
from tenants.auth.callers import address_of

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_OTHER = "other"  # the label for any other method, and for a request that matched no route, such as a static file

logger = logging.getLogger("turnwell.requests")

_last_response_at = 0.0


def observe_requests(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Never accepts a caller's request id. Logs the route's pattern, since a path or a query can hold a secret."""

    def middleware(request: HttpRequest) -> HttpResponse:
        started_at = time.monotonic()
        request_id = secrets.token_hex(8)
        with log_fields(request=request_id):
            response = get_response(request)
            response["X-Request-ID"] = request_id
            _record_request(request, response.status_code, seconds=time.monotonic() - started_at)
        return response

    return middleware


def _record_request(request: HttpRequest, status: int, *, seconds: float) -> None:
    global _last_response_at
    match = request.resolver_match
    method = request.method if request.method in _METHODS else _OTHER
    route = _route_label(match.route) if match else _OTHER
    REQUESTS.labels(route, method, str(status)).inc()
    REQUEST_TIMES.labels(route).observe(seconds)
    if match and status < 500:
        _last_response_at = time.monotonic()
    if not logger.isEnabledFor(logging.INFO):
        return
    ms = round(1000 * seconds, 1)
    fields = {"method": method, "route": route, "status": status, "ms": ms, "address": address_of(request)}
    subject = {}
    # After a success, the text in the path is known to be a workload's id, and so is safe to log.
    if match and "/workloads/<" in route and status < 300:
        workload_key = match.kwargs.get("key") or match.kwargs.get("id")
        if workload_key:
            subject["workload"] = workload_key.lower()
    with log_fields(**subject):
        logger.info("%s %s %s in %s ms", method, route, status, ms, extra={"fields": fields})


@cache
def _route_label(pattern: str) -> str:
    """Turns `^workloads/(?P<id>[^/]+)/$` into `/workloads/<id>/`."""
    with_placeholders = re.sub(r"\(\?P<(\w+)>[^)]*\)|<\w+:(\w+)>", r"<\1\2>", pattern)
    return "/" + re.sub(r"[$^\\]", "", with_placeholders)


class SelfProbe(threading.Thread):
    """Requests /healthz from its own process, which needs the event loop, a thread and a pooled connection."""

    def __init__(self, listener: socket.socket, interval_seconds: float) -> None:
        super().__init__(name="self-probe", daemon=True)
        host, port = listener.getsockname()[:2]
        self._host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self._port = port
        self._interval_seconds = interval_seconds
        self._succeeded_at = time.monotonic()

    def run(self) -> None:
        while True:
            with suppress(OSError, HTTPException), closing(HTTPConnection(self._host, self._port, timeout=20)) as http:
                http.request("GET", "/healthz")
                if http.getresponse().status == 200:
                    self._succeeded_at = time.monotonic()
            time.sleep(self._interval_seconds)

    def last_progress(self) -> dict[str, float]:
        """Other responses count too, since under heavy load the probe may time out while they are served."""
        return {"the web server": max(self._succeeded_at, _last_response_at)}
