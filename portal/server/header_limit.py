"""uvicorn's HTTP, with a limit on a request's address and headers. It has none of its own."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 128 * 1024


class BoundedHeads(HttpToolsProtocol):
    _held = 0  # bytes that have come since the parser last handed anything on

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are larger than the limit of {MAX_HEAD // 1024} KiB.")

    def on_headers_complete(self) -> None:
        self._held = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)
