"""One POST through the guard, within a limit for its whole time and for what is read. It follows no redirect."""

import http.client
import io
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from core.outbound.ssrf import AddressNotAllowed, Deadline, ProxyRefused, SsrfGuard, port_of
from turnwell import __version__

SECONDS = 10.0
MAX_REPLY = 64 * 1024
_BODY_SECONDS = 0.5
_MAX_WAIT = 3600


@dataclass(frozen=True)
class PostResult:
    """It holds no text of the receiver's, and nothing of the address."""

    status: int | None = None
    error: str = ""
    wait: int = 0  # seconds, as asked for by Retry-After

    @property
    def is_away(self) -> bool:
        """Whatever else is sent there now would fare no better."""
        return self.status in (None, 429, 502, 503, 504)


class _TooLong(Exception):
    pass


def post(guard: SsrfGuard, url: str, body: bytes, headers: Mapping[str, str]) -> PostResult:
    try:
        return _exchange(guard, url, body, headers)
    except AddressNotAllowed as refusal:
        return PostResult(error=refusal.detail)
    except TimeoutError:
        cause = f"it did not answer within {SECONDS:g} seconds"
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
    except _TooLong:
        cause = f"its reply's headers are longer than {MAX_REPLY // 1024} KiB"
    except (http.client.HTTPException, ValueError):
        cause = "it does not answer as HTTP"
    return PostResult(error=f"The receiver was not reached: {cause}.")


@cache
def tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _exchange(guard: SsrfGuard, url: str, body: bytes, headers: Mapping[str, str]) -> PostResult:
    parts, deadline = urlsplit(url), Deadline(SECONDS)
    host, is_tls = parts.hostname or "", parts.scheme == "https"
    own = {"Host": parts.netloc, "User-Agent": f"Turnwell/{__version__}", "Connection": "close"}
    fields = {**own, "Content-Type": "application/json", "Content-Length": str(len(body)), **headers}
    head = [f"POST {parts.path or '/'}{parts.query and '?'}{parts.query} HTTP/1.1", *map(": ".join, fields.items())]
    with guard.connect(host, port_of(parts), is_tls=is_tls, deadline=deadline) as plain:
        plain.settimeout(deadline.left())
        with tls_context().wrap_socket(plain, server_hostname=host.removesuffix(".")) if is_tls else plain as link:
            unsent = "\r\n".join([*head, "", ""]).encode() + body
            while unsent:
                link.settimeout(deadline.left())
                unsent = unsent[link.send(unsent) :]
            return _answer(_Reader(link, deadline))


def _answer(reader: Any) -> PostResult:
    with closing(http.client.HTTPResponse(reader, method="POST")) as reply:
        reply.begin()
        # The status decides. The rest is taken only so that the receiver can finish writing it.
        reader.deadline = Deadline(_BODY_SECONDS)
        with suppress(OSError, http.client.HTTPException, ValueError, _TooLong):
            reply.read(MAX_REPLY)
    if 200 <= (status := reply.status) < 300:
        return PostResult(status)
    asked = reply.getheader("Retry-After", "").strip()
    wait = min(int(asked), _MAX_WAIT) if asked.isdecimal() and len(asked) < 10 else 0
    advice = " Redirects are not followed: give the final address." if 300 <= status < 400 else ""
    return PostResult(status, f"The receiver answered {status}.{advice}", wait)


class _Reader(io.RawIOBase):
    """A socket's own timeout starts again with every byte, so a receiver could drip for ever."""

    def __init__(self, link: socket.socket, deadline: Deadline) -> None:
        self.link, self.deadline, self.room = link, deadline, MAX_REPLY

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self.room:
            raise _TooLong
        self.link.settimeout(self.deadline.left())
        count = self.link.recv_into(buffer, min(len(buffer), self.room))
        self.room -= count
        return count


Answer = PostResult  # MOVED
