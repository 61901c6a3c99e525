"""A stored file as an HTTP response, for the API and for the pages."""

import posixpath
from collections.abc import Iterator

from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from core.http.streaming import streaming_response

# Only formats that can carry no script get their real content type. Any other file is sent as plain bytes.
IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}


def image_content_type(path: str) -> str | None:
    return IMAGE_TYPES.get(posixpath.splitext(path)[1].lower())


def download_response(
    request: HttpRequest, path: str, size: int | None, chunks: Iterator[bytes]
) -> StreamingHttpResponse:
    """`size` is None for content that is made while it is sent."""
    name = "".join(character if character.isprintable() else "_" for character in posixpath.basename(path))
    headers = {
        "Content-Disposition": content_disposition_header(as_attachment=True, filename=name),
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    if size is not None:
        headers["Content-Length"] = str(size)
    return streaming_response(request, chunks, image_content_type(path) or "application/octet-stream", headers)
