"""Checks and headers for every request: the health probe, the allow-list, caching, and errors as pages."""

import logging
from collections.abc import Callable

from django.conf import settings
from django.db import DatabaseError, OperationalError, connection
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.middleware.common import CommonMiddleware

from core.http.problems import DATABASE_UNAVAILABLE
from portal.scim.responses import is_scim_path
from portal.scim.tokens import find_scim_token
from portal.views.errors import error_response
from tenants.auth.callers import address_of, audit_refusal
from tenants.services.access import require_allowed_address
from tenants.views.refusals import detail_for_page
from turnwell.errors import Forbidden, Refusal, TooMany
from workloads.lifecycle.attempt_tokens import has_attempt_token

GetResponse = Callable[[HttpRequest], HttpResponse]

_PAGE_METHODS = "GET", "HEAD", "POST"

logger = logging.getLogger(__name__)


def answer_health_probe(get_response: GetResponse) -> GetResponse:
    """Answers /healthz before the Host header is checked, because probes call by IP address."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path not in ("/healthz", "/healthz/"):
            return get_response(request)
        try:
            with connection.cursor() as cursor:
                cursor.execute("SELECT 1")
        except DatabaseError:
            return HttpResponse(DATABASE_UNAVAILABLE, status=503, content_type="text/plain")
        return HttpResponse("ok\n", content_type="text/plain")

    return middleware


def enforce_allow_list(get_response: GetResponse) -> GetResponse:
    """By this point the web server has set the caller's address: the peer's, or what a trusted proxy reported."""

    def middleware(request: HttpRequest) -> HttpResponse:
        # Workloads report from pods' addresses, which the list does not cover.
        if has_attempt_token(request.path, request.headers.get("Authorization", "")):
            return get_response(request)
        try:
            try:
                require_allowed_address(address_of(request))
            except Forbidden as refusal:
                # A provider calls from its cloud's many addresses, and a refusal would leave a leaver with access.
                if not (is_scim_path(request.path) and find_scim_token(request)):
                    audit_refusal(request, refusal)
                    return error_response(request, 403, refusal.detail)
        except OperationalError:
            return error_response(request, 503, DATABASE_UNAVAILABLE)
        return get_response(request)

    return middleware


def add_privacy_headers(get_response: GetResponse) -> GetResponse:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        caching = "no-store" if request.path.startswith("/api/") else "no-cache"
        response.setdefault("Cache-Control", f"private, {caching}")
        if settings.PUBLIC_URL.startswith("https:"):  # even if the proxy does not say that the request used TLS
            response.setdefault("Strict-Transport-Security", "max-age=31536000")
        response.setdefault("Permissions-Policy", "camera=(), geolocation=(), microphone=()")
        return response

    return middleware


class AppendSlashToReadsMiddleware(CommonMiddleware):
    """Never redirects a POST. The client would follow with a GET, and take the list that it gets for success."""

    def should_redirect_with_slash(self, request: HttpRequest) -> bool:
        return request.method in ("GET", "HEAD") and super().should_redirect_with_slash(request)


class RefusalMiddleware:
    """Refuses requests that no view can serve, and turns a view's `Refusal` into an error page."""

    def __init__(self, get_response: GetResponse) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # PostgreSQL raises an error on text with a NUL, even in a comparison.
        if any("\0" in text for text in (request.path, *request.GET.values())):
            return error_response(request, 400, "The address holds a NUL character.")
        is_page = not request.path.startswith("/api/") and not is_scim_path(request.path)
        if is_page and request.method not in _PAGE_METHODS:
            return HttpResponseNotAllowed(_PAGE_METHODS)
        response = self.get_response(request)
        if response.status_code == 429:
            response.setdefault("Retry-After", "60")
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, Refusal):
            audit_refusal(request, error)
            response = error_response(request, error.status, detail_for_page(request, error))
            if isinstance(error, TooMany):
                response["Retry-After"] = str(error.wait)
            return response
        if isinstance(error, OperationalError):
            logger.error("The database failed a request: %s", error)
            return error_response(request, 503, DATABASE_UNAVAILABLE)
        return None
