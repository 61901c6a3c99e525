"""From a request to its principal, the same way for pages and API."""

import ipaddress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from django.http import HttpRequest

from core.log_context import current_request
from tenants.auth.principal import Principal
from tenants.models import Token
from tenants.services import audit
from turnwell.errors import Refusal

ACTING_ADMINISTRATOR = "acting_administrator"  # a session key
SIGNED_IN_AT = "signed_in_at"  # a session key


def address_of(request: HttpRequest) -> str | None:
    return normalize_address(request.META.get("REMOTE_ADDR", ""))


def normalize_address(peer: str) -> str | None:
    try:
        address = ipaddress.ip_address(peer.partition("%")[0])
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def principal_of(request: Any) -> Principal:
    if not hasattr(request, "principal"):
        credential = getattr(request, "auth", None)
        via = "" if credential else request.session.get(ACTING_ADMINISTRATOR, "")
        principal = Principal.of(request.user, address_of(request), via)
        principal = replace(
            principal,
            request_id=current_request() or principal.request_id,
            means=_means_of(request),
            has_untrusted_proxy=_has_untrusted_proxy(request),
        )
        request.principal = principal.through(credential) if isinstance(credential, Token) else principal
    return request.principal


def _means_of(request: Any) -> str:
    if getattr(request, "auth", None):
        return "a provider's access token"  # `Principal.through` names one of the portal's own
    began = request.session.get(SIGNED_IN_AT)
    if not began:
        return "a browser session"
    return f"the browser session of {datetime.fromtimestamp(began, UTC):%Y-%m-%d %H:%M} UTC"


def _has_untrusted_proxy(request: Any) -> bool:
    """The web server takes the address from X-Forwarded-For only if a trusted proxy has sent that."""
    forwarded = request.META.get("HTTP_X_FORWARDED_FOR", "")
    return bool(forwarded) and request.META.get("REMOTE_ADDR", "") not in forwarded


def audit_refusal(request: Any, refusal: Refusal) -> None:
    """Puts a refusal of access in the audit log. Whatever the request had begun must have been rolled back."""
    if refusal.status in (401, 403):
        principal = getattr(request, "principal", None)
        audit.record_refusal(
            principal, address_of(request), "access.refuse", f"{request.method} {request.path}", refusal
        )


note_refusal = audit_refusal  # MOVED

plain_address = normalize_address  # MOVED
