"""A workspace's own host name, and how a browser that is signed in to the portal gets a cookie for that host.

1. The workspace's host sets a nonce in a cookie, and redirects the browser to the portal's page for opening it.
2. That page checks who is asking, and redirects the browser back with an access ticket that holds the nonce.
3. The host exchanges that ticket for a cookie if the nonces match. So a copied link is useless in another browser.
"""

import re
from urllib.parse import urlencode, urlsplit

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from workloads.gateway.tickets import ENTRY, TICKET_SECONDS, AccessTicket

ENTRY_PATH = "/.turnwell/enter"


def origin_of(workload_key: str) -> str:
    portal = urlsplit(settings.PUBLIC_URL)
    port = f":{portal.port}" if portal.port else ""
    return f"{portal.scheme}://{workload_key}.{settings.WORKSPACE_DOMAIN}{port}"


def workspace_key_in(host: str) -> str | None:
    """The key of the workspace that a Host header names, if it names one."""
    name = host.lower().partition(":")[0]
    key, _, domain = name.partition(".")
    is_workspace_host = domain == settings.WORKSPACE_DOMAIN and name not in settings.ALLOWED_HOSTS
    return key if is_workspace_host and re.fullmatch("[a-z0-9]{10}", key) else None


def open_page_url(workload_key: str, *, nonce: str, path: str) -> str:
    query = urlencode({"nonce": nonce, "path": path})
    return f"{settings.PUBLIC_URL}{reverse('workload-open', args=[workload_key])}?{query}"


def entry_link(workload_key: str, session: str, nonce: str, path: str) -> str:
    present_by = timezone.now().timestamp() + TICKET_SECONDS
    ticket = AccessTicket(ENTRY, workload_key, session=session, nonce=nonce, present_by=present_by)
    query = urlencode({"pass": ticket.sealed(), "next": path})
    return f"{origin_of(workload_key)}{ENTRY_PATH}?{query}"


def cookie_name(purpose: str) -> str:
    """With the `__Host-` prefix, no workspace can set the cookie for another workspace's host."""
    prefix = "__Host-" if _uses_https() else ""
    return f"{prefix}turnwell-{purpose}"


def set_cookie_header(purpose: str, value: str, *, max_age_seconds: int | None = None) -> tuple[bytes, bytes]:
    parts = [f"{cookie_name(purpose)}={value}", "Path=/", "HttpOnly", "SameSite=Lax"]
    if _uses_https():
        parts.append("Secure")
    if max_age_seconds is not None:
        parts.append(f"Max-Age={max_age_seconds}")
    return b"set-cookie", "; ".join(parts).encode()


def is_portal_cookie(cookie: bytes) -> bool:
    """Whether a NAME=VALUE pair is the portal's or the gateway's, which no tool may read or set."""
    name = cookie.partition(b"=")[0].strip().lower()
    return name.removeprefix(b"__host-").startswith(b"turnwell")


def _uses_https() -> bool:
    return settings.PUBLIC_URL.startswith("https:")
