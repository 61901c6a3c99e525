"""Bodies that reach the portal a piece at a time."""

from collections.abc import Callable, Iterator

from django.http import HttpRequest

from core.http.streaming import release_database
from turnwell.errors import Invalid

BODY_READER_KEY = "turnwell.body"  # in the ASGI scope of an upload: a function that waits for its next piece


class Upload:
    """A request's body, as a file that is as long as was announced or else raises."""

    def __init__(self, request: HttpRequest) -> None:
        self._request, self._pending = request, bytearray()
        self._next: Callable[[], bytes] = getattr(request, "scope", {}).get(BODY_READER_KEY) or (
            lambda: request.read(2**18)
        )
        length = request.headers.get("Content-Length", "")
        if request.headers.get("Transfer-Encoding") == "chunked" and not self._next():
            length = "0"  # so the requests library sends an empty file
        if not (length.isascii() and length.isdecimal() and len(length) < 19):
            raise Invalid.at("", "Send the file as the body, with a Content-Length.")
        self.size = self._left = int(length)

    def read(self, size: int = -1) -> bytes:
        wanted = self._left if size < 0 else min(size, self._left)
        release_database(self._request)
        while len(self._pending) < wanted:
            if not (piece := self._next()):
                raise Invalid.at("", "The upload broke off, so nothing was saved.")
            self._pending += piece
        data = bytes(memoryview(self._pending)[:wanted])
        del self._pending[:wanted]
        self._left -= wanted
        return data

    def pieces(self) -> Iterator[bytes]:
        """The whole body in the pieces in which it arrives, which spares `read`'s copying."""
        release_database(self._request)
        while self._left:
            piece = self._next()[: self._left]
            if not piece:
                raise Invalid.at("", "The upload broke off, so nothing was saved.")
            self._left -= len(piece)
            yield piece


ARRIVING = BODY_READER_KEY  # MOVED
