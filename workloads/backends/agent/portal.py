"""The agent's HTTP client, for the portal and for a bucket's presigned addresses. It uses no proxy."""

import json
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

from workloads.backends.agent.config import ROUTE

CONNECT_TIMEOUT = 10
READ_TIMEOUT = 300


class TransferError(Exception):
    """Another try may succeed. The message is a clause for the workload's owner."""


class Refused(TransferError):
    """Another try would get the same answer."""


class Portal:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self.token = token

    def call(self, method: str, route: str, body: Any = None, **query: Any) -> Any:
        data = b"" if body is None else json.dumps(body, separators=(",", ":")).encode()
        with self.open(method, route, [data], len(data), **query) as response:
            try:
                return json.loads(response.read())
            except ValueError:
                raise TransferError(f"{self.url} does not answer as Turnwell does") from None

    @contextmanager
    def open(self, method: str, route: str, body: Iterable[bytes], length: int, **query: Any) -> Iterator[HTTPResponse]:
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/octet-stream" if method == "PUT" else "application/json",
            "Content-Length": str(length),
        }
        with self.request(method, f"{self.url}{ROUTE}{route}?{urlencode(query)}", body, headers) as response:
            yield response

    @contextmanager
    def request(self, method: str, url: str, body: Iterable[bytes], headers: dict[str, str]) -> Iterator[HTTPResponse]:
        address = urlsplit(url)
        if address.scheme == "https":
            connection: HTTPConnection = HTTPSConnection(address.netloc, timeout=CONNECT_TIMEOUT, context=_tls())
        else:
            connection = HTTPConnection(address.netloc, timeout=CONNECT_TIMEOUT)
        try:
            try:
                connection.connect()
                connection.sock.settimeout(READ_TIMEOUT)
                with suppress(BrokenPipeError, ConnectionResetError):  # the answer may say why the body was not taken
                    connection.request(method, f"{address.path}?{address.query}", body, headers)
                response = connection.getresponse()
            except OSError as error:
                cause = getattr(error, "verify_message", "") or error.strerror or str(error)
                raise TransferError(f"{address.scheme}://{address.netloc} cannot be reached: {cause}") from None
            if response.status >= 300:
                raise _failure(response)
            yield response
        except (HTTPException, ConnectionError, TimeoutError, ssl.SSLError):
            raise TransferError(f"the connection to {address.netloc} broke") from None
        finally:
            connection.close()


def _failure(response: HTTPResponse) -> TransferError:
    """Only a bad request or an ended attempt is final. A store that refuses its keys can be mended meanwhile."""
    cause = f"the server answers with status {response.status}"
    with suppress(ValueError, LookupError, TypeError):
        detail = json.loads(response.read())["detail"].rstrip(".")
        cause = detail[0].lower() + detail[1:]
    return Refused(cause) if response.status in (400, 401, 410, 413) else TransferError(cause)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
