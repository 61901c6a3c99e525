import logging
from collections.abc import Callable

from django.conf import settings
from django.db import DatabaseError, OperationalError, connection
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.middleware.common import CommonMiddleware

from core.http.problems import DATABASE_UNAVAILABLE
from portal.views.errors import error_response
from tenants.auth.callers import address_of, audit_refusal
from tenants.services.access import require_allowed_address
from turnwell.errors import Forbidden, Refusal, TooMany
from workloads.lifecycle.tracking import is_report

GetResponse = Callable[[HttpRequest], HttpResponse]

_PAGE_METHODS = "GET", "HEAD", "POST"

logger = logging.getLogger(__name__)


def health(get_response: GetResponse) -> GetResponse:
    """Answers /healthz before the host name is checked, because probes call by address."""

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


def allow_list(get_response: GetResponse) -> GetResponse:
    """The address is the peer's, or what a trusted proxy has said: the web server has settled that."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if is_report(request.path, request.headers.get("Authorization", "")):  # pods have addresses of their own
            return get_response(request)
        try:
            try:
                require_allowed_address(address_of(request))
            except Forbidden as refusal:
                audit_refusal(request, refusal)
                return error_response(request, 403, refusal.detail)
        except OperationalError:
            return error_response(request, 503, DATABASE_UNAVAILABLE)
        return get_response(request)

    return middleware


def private_replies(get_response: GetResponse) -> GetResponse:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.setdefault(
            "Cache-Control", "private, no-store" if request.path.startswith("/api/") else "private, no-cache"
        )
        if settings.PUBLIC_URL.startswith("https:"):  # also where the proxy does not say that it is
            response.setdefault("Strict-Transport-Security", "max-age=31536000")
        response.setdefault("Permissions-Policy", "camera=(), geolocation=(), microphone=()")
        return response

    return middleware


class SlashesForReads(CommonMiddleware):
    """A client that follows a redirect drops its body, and would take the list that it gets for success."""

    def should_redirect_with_slash(self, request: HttpRequest) -> bool:
        return request.method in ("GET", "HEAD") and super().should_redirect_with_slash(request)


class Refusals:
    """Turns a refusal into an error page."""

    def __init__(self, get_response: GetResponse) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # PostgreSQL cannot even compare with such text.
        if any("\0" in text for text in (request.path, *request.GET.values())):
            return error_response(request, 400, "The address holds a NUL character.")
        if request.method not in _PAGE_METHODS and not request.path.startswith("/api/"):
            return HttpResponseNotAllowed(_PAGE_METHODS)
        response = self.get_response(request)
        if response.status_code == 429:
            response.setdefault("Retry-After", "60")  # where the view has not said how long
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, Refusal):
            audit_refusal(request, error)
            response = error_response(request, error.status, error.detail)
            if isinstance(error, TooMany):
                response["Retry-After"] = str(error.wait)
            return response
        if isinstance(error, OperationalError):
            logger.error("The database failed a request: %s", error)
            return error_response(request, 503, DATABASE_UNAVAILABLE)
        return None
