"""The guard. A name is looked up once for each connection, and only an address that has passed is dialled."""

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

from core.outbound.addresses import Address, AllowedDestination, is_public, parse_ip_literal
from turnwell.errors import Refusal

CHECK_SECONDS = 3
MAX_TRIED = 4  # of the addresses that a name has
_MAX_PROXY_REPLY = 8192


class AddressNotAllowed(Refusal):
    def __init__(self) -> None:
        # What the name led to is not told, or tenants could read the organisation's own DNS.
        super().__init__("That is not a public https address. A site administrator can allow it under Outbound calls.")


class ProxyRefused(OSError):
    pass


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.at = time.monotonic() + seconds

    def left(self) -> float:
        if (seconds := self.at - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds


class SsrfGuard:
    def __init__(self, allowed: Iterable[str]) -> None:
        self.allowances = [AllowedDestination.parse(each) for each in allowed]

    def check(self, url: str, *, look_up: bool = True) -> None:
        """An early word for whoever types an address. A name that leads nowhere passes: `connect` decides."""
        parts = urlsplit(url)
        host, port, is_tls = parts.hostname or "", port_of(parts), parts.scheme == "https"
        if not self._has_name(host, port) and (look_up or parse_ip_literal(host)):
            with suppress(OSError):
                self._passed(host, port, is_tls, Deadline(CHECK_SECONDS))

    def connect(self, host: str, port: int, *, is_tls: bool, deadline: Deadline) -> socket.socket:
        """A proxy is told the address that has passed, so that it does not look the name up a second time."""
        proxy = _proxy_for(host) if is_tls else None
        if proxy and self._has_name(host, port):
            return _tunnel(proxy, host, port, deadline)
        *others, last = self._passed(host, port, is_tls, deadline)[:MAX_TRIED]

        def reach(address: Address, seconds: float) -> socket.socket:
            if proxy and is_public(address):
                return _tunnel(proxy, str(address), port, Deadline(seconds))
            return dial(address, port, seconds)

        for address in others:
            with suppress(OSError):
                return reach(address, deadline.left() / 2)
        return reach(last, deadline.left())

    def _has_name(self, host: str, port: int) -> bool:
        return any(each.has_name(host, port) for each in self.allowances)

    def _passed(self, host: str, port: int, is_tls: bool, deadline: Deadline) -> list[Address]:
        addresses = _addresses_of(host, deadline)
        for address in () if self._has_name(host, port) else addresses:
            if not (is_tls and is_public(address)) and not any(a.has_address(address, port) for a in self.allowances):
                raise AddressNotAllowed
        return addresses


def port_of(parts: SplitResult) -> int:
    return parts.port or (443 if parts.scheme == "https" else 80)


def resolve(host: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def dial(address: Address, port: int, seconds: float) -> socket.socket:
    return socket.create_connection((str(address), port), seconds)


def _addresses_of(host: str, deadline: Deadline) -> list[Address]:
    """In a thread, since the system's resolver takes no time limit, and the name's servers may be a tenant's."""
    if address := parse_ip_literal(host):
        return [address]
    answer = Future[list[str]]()

    def ask() -> None:
        try:
            answer.set_result(resolve(host))
        except (OSError, ValueError):
            answer.set_result([])

    threading.Thread(target=ask, name="resolver", daemon=True).start()
    if not (found := answer.result(deadline.left())):
        raise socket.gaierror
    return [ip_address(each.partition("%")[0]) for each in dict.fromkeys(found)]


def _proxy_for(host: str) -> SplitResult | None:
    if not (url := getproxies_environment().get("https")) or proxy_bypass(host):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname and parts.port != 0:
            return parts
    raise ProxyRefused("the portal's HTTPS_PROXY is not an address that starts with http://")


def _tunnel(proxy: SplitResult, host: str, port: int, deadline: Deadline) -> socket.socket:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
    link = socket.create_connection((proxy.hostname, port_of(proxy)), deadline.left())
    try:
        link.sendall("\r\n".join([*lines, "", ""]).encode())
        reply = b""
        while not reply.endswith(b"\r\n\r\n") and len(reply) < _MAX_PROXY_REPLY:
            link.settimeout(deadline.left())
            if not (byte := link.recv(1)):  # no further, since what follows is the other end's
                break
            reply += byte
        if reply.split()[1:2] != [b"200"]:
            raise ProxyRefused("the portal's proxy did not let it through")
    except BaseException:
        link.close()
        raise
    return link


NotAllowed = AddressNotAllowed  # MOVED
