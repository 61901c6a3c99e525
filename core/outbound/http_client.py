"""Sends one POST through the SSRF guard, with a limit on its total time and on what is read. It follows no redirect."""

import http.client
import io
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import SplitResult, urlsplit

from core.outbound.ssrf import AddressNotAllowed, Deadline, ProxyRefused, SsrfGuard, port_of
from turnwell import __version__

TIMEOUT_SECONDS = 10.0
MAX_RESPONSE_BYTES = 64 * 1024
_BODY_TIMEOUT_SECONDS = 0.5
_MAX_RETRY_AFTER_SECONDS = 3600


@dataclass(frozen=True)
class PostResult:
    """Users see this, so it holds no text from the receiver, and no part of the URL, which may be a secret."""

    status: int | None = None  # None if there was no response
    error: str = ""
    retry_after_seconds: int = 0

    @property
    def is_unavailable(self) -> bool:
        """Whether any other request to that receiver would fail too at present."""
        return self.status in (None, 429, 502, 503, 504)


class _ResponseTooLong(Exception):
    pass


def post(guard: SsrfGuard, url: str, body: bytes, headers: Mapping[str, str]) -> PostResult:
    try:
        return _send(guard, url, body, headers)
    except AddressNotAllowed as refusal:
        return PostResult(error=refusal.detail)
    except TimeoutError:
        cause = f"it did not answer within {TIMEOUT_SECONDS:g} seconds"
    except socket.gaierror:
        cause = "its host's name is not known"
    except ssl.SSLCertVerificationError:
        cause = "its TLS certificate was not accepted"
    except ssl.SSLError:
        cause = "TLS could not be agreed on"
    except ProxyRefused as error:
        cause = str(error)
    except ConnectionRefusedError:
        cause = "it refused the connection"
    except OSError:
        cause = "the connection failed"
    except _ResponseTooLong:
        cause = f"its response's headers are longer than {MAX_RESPONSE_BYTES // 1024} KiB"
    except (http.client.HTTPException, ValueError):
        cause = "it does not answer as HTTP"
    return PostResult(error=f"The receiver was not reached: {cause}.")


@cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _send(guard: SsrfGuard, url: str, body: bytes, headers: Mapping[str, str]) -> PostResult:
    deadline = Deadline(TIMEOUT_SECONDS)
    parts = urlsplit(url)
    host = parts.hostname or ""
    is_tls = parts.scheme == "https"
    with guard.connect(host, port_of(parts), is_tls=is_tls, deadline=deadline) as plain:
        plain.settimeout(deadline.remaining_seconds())
        connection = tls_context().wrap_socket(plain, server_hostname=host.removesuffix(".")) if is_tls else plain
        with connection:
            unsent = _encode_request(parts, body, headers)
            while unsent:
                connection.settimeout(deadline.remaining_seconds())
                unsent = unsent[connection.send(unsent) :]
            return _read_response(_LimitedReader(connection, deadline))


def _encode_request(url: SplitResult, body: bytes, extra_headers: Mapping[str, str]) -> bytes:
    target = url.path or "/"
    if url.query:
        target += f"?{url.query}"
    headers = {
        "Host": url.netloc,
        "User-Agent": f"Turnwell/{__version__}",
        "Connection": "close",
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
        **extra_headers,
    }
    lines = [f"POST {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


def _read_response(reader: Any) -> PostResult:
    with closing(http.client.HTTPResponse(reader, method="POST")) as response:
        response.begin()
        # The status decides. The body is read only so that the receiver can finish writing it.
        reader.deadline = Deadline(_BODY_TIMEOUT_SECONDS)
        with suppress(OSError, http.client.HTTPException, ValueError, _ResponseTooLong):
            response.read(MAX_RESPONSE_BYTES)
    status = response.status
    if 200 <= status < 300:
        return PostResult(status)
    retry_after = response.getheader("Retry-After", "").strip()
    seconds = int(retry_after) if retry_after.isdecimal() and len(retry_after) < 10 else 0
    advice = " Redirects are not followed: give the final address." if 300 <= status < 400 else ""
    return PostResult(status, f"The receiver answered {status}.{advice}", min(seconds, _MAX_RETRY_AFTER_SECONDS))


class _LimitedReader(io.RawIOBase):
    """Stands in for the socket, whose own timeout starts again with every byte, so a receiver could drip for ever."""

    def __init__(self, connection: socket.socket, deadline: Deadline) -> None:
        self.connection = connection
        self.deadline = deadline
        self.remaining_bytes = MAX_RESPONSE_BYTES

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self.remaining_bytes:
            raise _ResponseTooLong
        self.connection.settimeout(self.deadline.remaining_seconds())
        count = self.connection.recv_into(buffer, min(len(buffer), self.remaining_bytes))
        self.remaining_bytes -= count
        return count
