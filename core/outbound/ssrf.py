"""The SSRF guard: a connection goes only to a public address over TLS, or to a destination that is allowed.

A host's name is resolved once for a connection, and only an address that has been checked is dialled. So a name whose
DNS answer changes after the check (DNS rebinding) gains nothing.
"""

import base64
import socket
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from core.outbound.addresses import Address, AllowedDestination, host_and_port, is_public, parse_ip_literal
from turnwell.errors import Refusal

CHECK_TIMEOUT_SECONDS = 3
MAX_ADDRESSES_TRIED = 4  # of those that one name has
_MAX_PROXY_RESPONSE_BYTES = 8192


class AddressNotAllowed(Refusal):
    def __init__(self) -> None:
        # The message does not say what the name resolved to, or users could read the organisation's internal DNS.
        super().__init__("That is not a public https address. A site administrator can allow it under Outbound calls.")


class ProxyRefused(OSError):
    pass


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._ends_at = time.monotonic() + seconds

    def remaining_seconds(self) -> float:
        """Raises `TimeoutError` once the deadline has passed."""
        seconds = self._ends_at - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return seconds


class SsrfGuard:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = [AllowedDestination.parse(text) for text in allowed]

    def check(self, url: str, *, look_up: bool = True) -> None:
        """Gives an early error to whoever types a URL. A name that does not resolve passes, since `connect` decides."""
        parts = urlsplit(url)
        host = parts.hostname or ""
        port = port_of(parts)
        if not self._allows_name(host, port) and (look_up or parse_ip_literal(host)):
            with suppress(OSError):
                deadline = Deadline(CHECK_TIMEOUT_SECONDS)
                self._checked_addresses(host, port, is_tls=parts.scheme == "https", deadline=deadline)

    def connect(self, host: str, port: int, *, is_tls: bool, deadline: Deadline) -> socket.socket:
        """A proxy is given the address that was checked, so that it does not resolve the name a second time."""
        proxy = _proxy_for(host) if is_tls else None
        if proxy and self._allows_name(host, port):
            return _open_tunnel(proxy, host, port, deadline)

        def connect_to(address: Address, timeout_seconds: float) -> socket.socket:
            if proxy and is_public(address):
                return _open_tunnel(proxy, str(address), port, Deadline(timeout_seconds))
            return dial(address, port, timeout_seconds)

        *others, last = self._checked_addresses(host, port, is_tls=is_tls, deadline=deadline)[:MAX_ADDRESSES_TRIED]
        for address in others:
            with suppress(OSError):
                return connect_to(address, deadline.remaining_seconds() / 2)
        return connect_to(last, deadline.remaining_seconds())

    def _allows_name(self, host: str, port: int) -> bool:
        return any(destination.allows_name(host, port) for destination in self._allowed)

    def _allows_address(self, address: Address, port: int, *, is_tls: bool) -> bool:
        if is_tls and is_public(address):
            return True
        return any(destination.allows_address(address, port) for destination in self._allowed)

    def _checked_addresses(self, host: str, port: int, *, is_tls: bool, deadline: Deadline) -> list[Address]:
        """Raises unless the name is allowed, or every one of its addresses is."""
        addresses = _addresses_of(host, deadline)
        if self._allows_name(host, port):
            return addresses
        if not all(self._allows_address(address, port, is_tls=is_tls) for address in addresses):
            raise AddressNotAllowed
        return addresses


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def resolve(host: str) -> list[str]:
    return [str(socket_address[0]) for *_, socket_address in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def dial(address: Address, port: int, timeout_seconds: float) -> socket.socket:
    return socket.create_connection((str(address), port), timeout_seconds)


def _addresses_of(host: str, deadline: Deadline) -> list[Address]:
    """Resolves in a thread, since the system's resolver takes no timeout, and a user may run the name's servers."""
    address = parse_ip_literal(host)
    if address:
        return [address]
    future = Future[list[str]]()

    def look_up() -> None:
        try:
            future.set_result(resolve(host))
        except (OSError, ValueError):
            future.set_result([])

    threading.Thread(target=look_up, name="resolver", daemon=True).start()
    resolved = future.result(deadline.remaining_seconds())
    if not resolved:
        raise socket.gaierror
    return [ip_address(text.partition("%")[0]) for text in dict.fromkeys(resolved)]


def _proxy_for(host: str) -> SplitResult | None:
    url = getproxies_environment().get("https")
    if not url or proxy_bypass(host):
        return None
    with suppress(ValueError):
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise ProxyRefused("the portal's HTTPS_PROXY is not an address that starts with http://")


def _open_tunnel(proxy: SplitResult, host: str, port: int, deadline: Deadline) -> socket.socket:
    target = host_and_port(host, port)
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
    connection = socket.create_connection((proxy.hostname, port_of(proxy)), deadline.remaining_seconds())
    try:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        if _read_proxy_response(connection, deadline).split()[1:2] != [b"200"]:
            raise ProxyRefused("the portal's proxy did not let it through")
    except BaseException:
        connection.close()
        raise
    return connection


def _read_proxy_response(connection: socket.socket, deadline: Deadline) -> bytes:
    """Reads a byte at a time, because whatever follows the headers comes from the other end of the tunnel."""
    response = b""
    while not response.endswith(b"\r\n\r\n") and len(response) < _MAX_PROXY_RESPONSE_BYTES:
        connection.settimeout(deadline.remaining_seconds())
        byte = connection.recv(1)
        if not byte:
            break
        response += byte
    return response
