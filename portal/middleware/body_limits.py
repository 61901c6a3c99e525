"""Limits on decoding a body, which only a large one can reach. `portal/asgi.py` limits the body's size."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from core.http.uploads import BODY_READER_KEY
from portal.middleware.requests import GetResponse
from portal.views.errors import error_response
from turnwell.schema import limit_word_splitting

FORM_CONTENT_TYPES = "application/x-www-form-urlencoded", "multipart/form-data"
MAX_FORM = 2 * 2**20
MAX_ESCAPES = 250_000  # each percent-escape takes some 200 bytes while it is decoded


def limit_large_bodies(get_response: GetResponse) -> GetResponse:
    def middleware(request: HttpRequest) -> HttpResponse:
        is_upload = BODY_READER_KEY in getattr(request, "scope", {})
        if is_upload or not _may_be_large(request):
            return get_response(request)
        # Django decodes a page's form before it authenticates the sender.
        is_page_form = request.content_type in FORM_CONTENT_TYPES and not request.path.startswith("/api/")
        if is_page_form and (len(request.body) > MAX_FORM or request.body.count(b"%") > MAX_ESCAPES):
            limit = f"{MAX_FORM // 2**20} MiB, with {MAX_ESCAPES:,} bytes other than letters, digits and spaces"
            return error_response(request, 413, f"The form is larger than the limit of {limit}.")
        with limit_word_splitting():
            return get_response(request)

    return middleware


def _may_be_large(request: HttpRequest) -> bool:
    length = str(request.META.get("CONTENT_LENGTH", ""))
    if length.isdecimal():
        return int(length) > settings.LARGE_BODY
    return "HTTP_TRANSFER_ENCODING" in request.META
