"""Limits the size of a request's address and headers. uvicorn's httptools protocol has no such limit."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 128 * 1024


class HeaderLimitProtocol(HttpToolsProtocol):
    _buffered_bytes = 0  # received since the parser last handed on headers or a part of a body

    def data_received(self, data: bytes) -> None:
        self._buffered_bytes += len(data)
        super().data_received(data)
        if self._buffered_bytes > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are larger than the limit of {MAX_HEAD // 1024} KiB.")

    def on_headers_complete(self) -> None:
        self._buffered_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered_bytes = 0
        super().on_body(body)
