"""Every API error is an RFC 9457 problem."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from django.db import OperationalError
from django.http import Http404, JsonResponse
from rest_framework.exceptions import APIException, UnsupportedMediaType

from tenants.auth.callers import note_refusal
from turnwell.errors import InvalidToken, NotYet, Refusal, TooMany

logger = logging.getLogger(__name__)

DATABASE_AWAY = "The database is busy or cannot be reached. Try again shortly."


def problem(status: int, detail: str, errors: Mapping[str, list[str]] | None = None) -> JsonResponse:
    body: dict[str, Any] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
    }
    if by_field := {path: messages for path, messages in (errors or {}).items() if path}:
        body["errors"] = by_field
    return JsonResponse(body, status=status, content_type="application/problem+json")


def handle_exception(error: Exception, context: dict[str, Any]) -> JsonResponse | None:
    match error:
        case Refusal():
            note_refusal(context["request"], error)
            response = problem(error.status, error.detail, error.errors)
            if error.status == 401:
                response["WWW-Authenticate"] = error.CHALLENGE if isinstance(error, InvalidToken) else "Bearer"
            if isinstance(error, TooMany | NotYet):
                response["Retry-After"] = str(error.wait)
            return response
        case Http404():
            return problem(404, "There is no such thing, or you may not see it.")
        case UnsupportedMediaType():
            return problem(415, "Send the body as JSON, with `Content-Type: application/json`.")
        case APIException():
            response = problem(error.status_code, str(error.detail))
            if wait := getattr(error, "wait", None):
                response["Retry-After"] = str(wait)
            return response
        case OperationalError():
            logger.error("The database failed a request: %s", error)
            return problem(503, DATABASE_AWAY)
    return None
