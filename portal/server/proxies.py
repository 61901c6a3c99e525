"""Whose X-Forwarded-* headers the web server believes.

An ingress controller's pods share their address range with workloads, so no range can name them alone. A host name
can: that of a headless Service leads to exactly those pods.
"""

import ipaddress
import logging
import re
import socket
import threading
import time
from dataclasses import dataclass
from typing import Any

from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from turnwell.errors import Refusal, quoted

LOOK_UP_EVERY = 2  # seconds
_HOST_NAME = r"(?:[a-z0-9][a-z0-9-]{0,62}\.)*[a-z][a-z0-9-]{0,62}\.?"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Proxies:
    ranges: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...]
    names: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Proxies":
        ranges = []
        names = []
        for entry in text.lower().replace(",", " ").split():
            if not re.fullmatch(_HOST_NAME, entry):
                ranges.append(_range(entry))
            elif entry != "none":
                names.append(entry)
        return cls(tuple(ranges), tuple(names))


class BehindProxies:
    """An ASGI application that gives the inner one the caller's address, as far as trusted proxies have said it."""

    def __init__(self, application: Any, proxies: Proxies) -> None:
        self._application = application
        self._proxies = proxies
        self._addresses: dict[str, list[str]] = {}
        self.look_up()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._believing(scope, receive, send)

    def look_up(self) -> None:
        for name in self._proxies.names:
            try:
                self._addresses[name] = addresses_of(name)
            except OSError as error:
                logger.warning("Trusted proxy %s cannot be looked up, so its last addresses stand: %s", name, error)
        trusted = [str(network) for network in self._proxies.ranges]
        trusted += [address for addresses in self._addresses.values() for address in addresses]
        self._believing = ProxyHeadersMiddleware(self._application, trusted)

    def keep_looking_up(self) -> None:
        while True:
            time.sleep(LOOK_UP_EVERY)
            self.look_up()


def behind_proxies(application: Any, trusted_proxies: str) -> Any:
    proxies = Proxies.parse(trusted_proxies)
    if not (proxies.ranges or proxies.names):
        return application
    wrapped = BehindProxies(application, proxies)
    if proxies.names:
        threading.Thread(target=wrapped.keep_looking_up, name="trusted-proxies", daemon=True).start()
    return wrapped


def addresses_of(name: str) -> list[str]:
    """Empty for a name that does not exist. Raises OSError if the resolver gives no answer."""
    try:
        return sorted({str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)})
    except socket.gaierror as error:
        if error.errno == socket.EAI_AGAIN:
            raise
        return []


def _range(entry: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    if entry == "*" or entry.endswith("/0"):
        raise Refusal(f"Trusting {entry} lets every caller choose their own address. Name your proxy's.")
    try:
        return ipaddress.ip_network(entry)
    except ValueError:
        advice = "Give a range such as 192.0.2.0/24, an address or a host name."
        raise Refusal(f"{quoted(entry)} cannot be a trusted proxy. {advice}") from None


def require_enforceable_allow_list() -> None:
    """For `migrate`. Behind an untrusted proxy all callers have its address, so the list would refuse them all."""
    from django.db import connection

    from portal.backups import tables
    from tenants.services.access import TRUSTED_PROXY_ADVICE, has_unnamed_proxy

    if not has_unnamed_proxy() or "tenants_installation" not in connection.introspection.table_names():
        return
    if tables.query("SELECT 1 FROM tenants_installation WHERE allow <> '[]'"):
        raise Refusal(
            "Nothing was migrated. The portal has an allow-list, but no proxy is trusted to say who is calling, so "
            f"everybody would be locked out. {TRUSTED_PROXY_ADVICE} Or run `turnwell clear-allow-list`."
        )
