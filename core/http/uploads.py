"""Reads a request's body while it is still arriving, so that a large upload is never held whole."""

from collections.abc import Callable, Iterator

from django.http import HttpRequest

from core.http.streaming import release_database
from turnwell.errors import Invalid

# A key in the ASGI scope of an upload. Its value is a function that waits for the body's next chunk.
BODY_READER_KEY = "turnwell.body"
_CHUNK_BYTES = 2**18
_INCOMPLETE = "The upload broke off, so nothing was saved."


class Upload:
    """A request's body as a file. Reading raises `Invalid` if the body is shorter than its Content-Length."""

    def __init__(self, request: HttpRequest) -> None:
        self._request = request
        self._buffer = bytearray()
        body_reader = getattr(request, "scope", {}).get(BODY_READER_KEY)
        self._next_chunk: Callable[[], bytes] = body_reader or (lambda: request.read(_CHUNK_BYTES))
        length = request.headers.get("Content-Length", "")
        if request.headers.get("Transfer-Encoding") == "chunked" and not self._next_chunk():
            length = "0"  # this is how the requests library sends an empty file
        if not (length.isascii() and length.isdecimal() and len(length) < 19):
            raise Invalid.at("", "Send the file as the body, with a Content-Length.")
        self.size = int(length)
        self._remaining_bytes = self.size

    def read(self, size: int = -1) -> bytes:
        wanted = self._remaining_bytes if size < 0 else min(size, self._remaining_bytes)
        release_database(self._request)
        while len(self._buffer) < wanted:
            chunk = self._next_chunk()
            if not chunk:
                raise Invalid.at("", _INCOMPLETE)
            self._buffer += chunk
        data = bytes(memoryview(self._buffer)[:wanted])
        del self._buffer[:wanted]
        self._remaining_bytes -= wanted
        return data

    def pieces(self) -> Iterator[bytes]:
        """The whole body, in the chunks in which it arrives. This saves the copying that `read` does."""
        release_database(self._request)
        while self._remaining_bytes:
            chunk = self._next_chunk()[: self._remaining_bytes]
            if not chunk:
                raise Invalid.at("", _INCOMPLETE)
            self._remaining_bytes -= len(chunk)
            yield chunk
