"""The API's error responses, which are RFC 9457 problem details."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from django.db import OperationalError
from django.http import Http404, JsonResponse
from rest_framework.exceptions import APIException, UnsupportedMediaType

from turnwell.errors import InvalidToken, Refusal, RetryLater, TooMany

logger = logging.getLogger(__name__)

DATABASE_UNAVAILABLE = "The database is busy or cannot be reached. Try again shortly."


def problem_response(status: int, detail: str, errors: Mapping[str, list[str]] | None = None) -> JsonResponse:
    body: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
    }
    field_errors = {path: messages for path, messages in (errors or {}).items() if path}
    if field_errors:
        body["errors"] = field_errors
    return JsonResponse(body, status=status, content_type="application/problem+json")


def problem_for_exception(error: Exception) -> JsonResponse | None:
    """None for an unexpected exception, which DRF then raises again."""
    match error:
        case Refusal():
            response = problem_response(error.status, error.detail, error.errors)
            if error.status == 401:
                response["WWW-Authenticate"] = error.CHALLENGE if isinstance(error, InvalidToken) else "Bearer"
            if isinstance(error, TooMany | RetryLater):
                response["Retry-After"] = str(error.wait)
            return response
        case Http404():
            return problem_response(404, "There is no such thing, or you may not see it.")
        case UnsupportedMediaType():
            return problem_response(415, "Send the body as JSON, with `Content-Type: application/json`.")
        case APIException():
            response = problem_response(error.status_code, str(error.detail))
            wait_seconds = getattr(error, "wait", None)
            if wait_seconds:
                response["Retry-After"] = str(wait_seconds)
            return response
        case OperationalError():
            logger.error("The database failed a request: %s", error)
            return problem_response(503, DATABASE_UNAVAILABLE)
    return None
