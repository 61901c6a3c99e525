"""The limits that only a large body can reach."""

import logging

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from core.http.uploads import BODY_READER_KEY
from portal.middleware.requests import GetResponse
from portal.views.errors import error_response
from turnwell.schema import limit_word_splitting

MAX_FORM = 2 * 2**20
MAX_ESCAPES = 250_000  # each takes some 200 bytes while it is decoded


def large_bodies(get_response: GetResponse) -> GetResponse:
    for refusal in "TooManyFieldsSent", "TooManyFilesSent":  # the caller is told, and a traceback would add nothing
        logging.getLogger(f"django.security.{refusal}").setLevel(logging.CRITICAL)

    def middleware(request: HttpRequest) -> HttpResponse:
        if not _is_large(request) or BODY_READER_KEY in getattr(request, "scope", {}):
            return get_response(request)
        is_form = request.content_type in ("application/x-www-form-urlencoded", "multipart/form-data")
        # Django decodes a form before it asks who has sent it.
        if is_form and not request.path.startswith("/api/") and _is_too_large(request.body):
            limit = f"{MAX_FORM // 2**20} MiB, with {MAX_ESCAPES:,} bytes other than letters, digits and spaces"
            return error_response(request, 413, f"The form is larger than the limit of {limit}.")
        with limit_word_splitting():
            return get_response(request)

    return middleware


def _is_large(request: HttpRequest) -> bool:
    length = str(request.META.get("CONTENT_LENGTH", ""))
    return int(length) > settings.LARGE_BODY if length.isdecimal() else "HTTP_TRANSFER_ENCODING" in request.META


def _is_too_large(form: bytes) -> bool:
    return len(form) > MAX_FORM or form.count(b"%") > MAX_ESCAPES
