"""Builds a request's principal, in the same way for pages and for the API."""

import ipaddress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from django.http import HttpRequest

from core.log_context import current_request_id
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.models import Token
from tenants.services import audit
from turnwell.errors import Refusal

# Session keys.
ACTING_ADMINISTRATOR = "acting_administrator"
SIGNED_IN_AT = "signed_in_at"


def address_of(request: HttpRequest) -> str | None:
    return normalize_address(request.META.get("REMOTE_ADDR", ""))


def normalize_address(peer: str) -> str | None:
    """Drops an IPv6 zone and unwraps an IPv4-mapped address. None if the text is no IP address."""
    try:
        address = ipaddress.ip_address(peer.partition("%")[0])
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def principal_of(request: Any) -> Principal:
    """Takes Django's request or DRF's. The principal is built once, and kept in `request.principal`."""
    if not hasattr(request, "principal"):
        request.principal = _build_principal(request)
    return request.principal


def keep_token_validity(request: Any, validity: CredentialValidity) -> None:
    """Checking a token reads its account's sponsors and roles. `principal_of` reuses them, for this request only."""
    request.token_validity = validity


def audit_refusal(request: HttpRequest, refusal: Refusal) -> None:
    """Puts a refusal of access in the audit log. Whatever the request had begun must have been rolled back."""
    if refusal.status in (401, 403):
        principal = getattr(request, "principal", None)
        target = f"{request.method} {request.path}"
        audit.record_refusal(principal, address_of(request), "access.refuse", target, refusal)


def _build_principal(request: Any) -> Principal:
    credential = getattr(request, "auth", None)
    validity: CredentialValidity | None = getattr(request, "token_validity", None)
    principal = validity.principals[request.user.pk] if validity else Principal.of(request.user)
    principal = replace(
        principal,
        address=address_of(request),
        via="" if credential else request.session.get(ACTING_ADMINISTRATOR, ""),
        request_id=current_request_id() or principal.request_id,
        # For one of the portal's own tokens, `limited_by_token` replaces this description.
        signed_in_with="a provider's access token" if credential else _describe_session(request),
        has_untrusted_proxy=_has_untrusted_proxy(request),
    )
    return principal.limited_by_token(credential) if isinstance(credential, Token) else principal


def _describe_session(request: HttpRequest) -> str:
    signed_in_at = request.session.get(SIGNED_IN_AT)
    if not signed_in_at:
        return "a browser session"
    return f"the browser session of {datetime.fromtimestamp(signed_in_at, UTC):%Y-%m-%d %H:%M} UTC"


def _has_untrusted_proxy(request: HttpRequest) -> bool:
    """The web server takes the caller's address from X-Forwarded-For only if a trusted proxy sent that header."""
    forwarded = request.META.get("HTTP_X_FORWARDED_FOR", "")
    return bool(forwarded) and request.META.get("REMOTE_ADDR", "") not in forwarded
