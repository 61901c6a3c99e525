"""A stored file as an HTTP response, for the API and for the pages."""

import posixpath
from collections.abc import Iterator

from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from core.http.streaming import streamed

# Only what can carry no script is ever shown as what it is.
PICTURES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}


def picture_type(path: str) -> str | None:
    return PICTURES.get(posixpath.splitext(path)[1].lower())


def download(request: HttpRequest, path: str, size: int, chunks: Iterator[bytes]) -> StreamingHttpResponse:
    name = "".join(letter if letter.isprintable() else "_" for letter in posixpath.basename(path))
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": content_disposition_header(True, name),
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return streamed(request, chunks, picture_type(path) or "application/octet-stream", headers)
