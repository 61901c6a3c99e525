import logging
from collections.abc import Callable

from django.db import DatabaseError, OperationalError, connection
from django.http import HttpRequest, HttpResponse
from django.middleware.common import CommonMiddleware

from portal.errors import error_response
from tenants.api.problems import DATABASE_AWAY
from turnwell.errors import Refusal

GetResponse = Callable[[HttpRequest], HttpResponse]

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
            return HttpResponse(DATABASE_AWAY, status=503, content_type="text/plain")
        return HttpResponse("ok\n", content_type="text/plain")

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
        return self.get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, Refusal):
            return error_response(request, error.status, error.detail)
        if isinstance(error, OperationalError):
            logger.error("The database failed a request: %s", error)
            return error_response(request, 503, DATABASE_AWAY)
        return None
