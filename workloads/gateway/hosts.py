"""A workspace's own host name, and how a browser that is signed in to the portal gets a cookie for that host.

1. The workspace's host sets a nonce in a cookie, and sends the browser to the portal's page for opening it.
2. That page checks who is asking, and sends the browser back with a pass that holds the nonce.
3. The host swaps that pass for a cookie. So a pass that is copied from an address is of no use in another browser.
"""

import re
import time
from urllib.parse import urlencode, urlsplit

from django.conf import settings

from workloads.gateway.tickets import ENTRY, TICKET_SECONDS, AccessTicket

ENTRY_PATH = "/.turnwell/enter"


def origin_of(key: str) -> str:
    portal = urlsplit(settings.PUBLIC_URL)
    return f"{portal.scheme}://{key}.{settings.WORKSPACE_DOMAIN}{f':{portal.port}' if portal.port else ''}"


def workspace_key_in(host: str) -> str | None:
    """The workspace that a Host header names."""
    name = host.lower().partition(":")[0]
    key, _, domain = name.partition(".")
    is_ours = domain == settings.WORKSPACE_DOMAIN and name not in settings.ALLOWED_HOSTS
    return key if is_ours and re.fullmatch("[a-z0-9]{10}", key) else None


def opening_page(key: str, **query: str) -> str:
    return f"{settings.PUBLIC_URL}/workloads/{key}/open/?{urlencode(query)}"


def entry_link(key: str, session: str, nonce: str, path: str) -> str:
    held = AccessTicket(ENTRY, key, session=session, nonce=nonce, present_by=time.time() + TICKET_SECONDS)
    return f"{origin_of(key)}{ENTRY_PATH}?{urlencode({'pass': held.sealed(), 'next': path})}"


def cookie_name(what: str) -> str:
    """With the prefix, no workspace can set it for another."""
    return f"{'__Host-' if settings.PUBLIC_URL.startswith('https:') else ''}turnwell-{what}"


def cookie(what: str, value: str, seconds: int | None = None) -> tuple[bytes, bytes]:
    attributes = ["Path=/", "HttpOnly", "SameSite=Lax"]
    attributes += ["Secure"] if settings.PUBLIC_URL.startswith("https:") else []
    attributes += [] if seconds is None else [f"Max-Age={seconds}"]
    return b"set-cookie", "; ".join([f"{cookie_name(what)}={value}", *attributes]).encode()


def is_portals(cookie_pair: bytes) -> bool:
    """Whether it is the portal's or this gateway's, and so no tool's to read or to set."""
    name = cookie_pair.partition(b"=")[0].strip().decode("latin-1")
    return name.lower().removeprefix("__host-").startswith("turnwell")


key_in = workspace_key_in  # MOVED
