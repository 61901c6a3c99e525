"""From a request to its principal, the same way for pages and API."""

import ipaddress
from typing import Any

from django.http import HttpRequest

from tenants.principal import Principal

ACTING_ADMINISTRATOR = "acting_administrator"  # a session key


def address_of(request: HttpRequest) -> str | None:
    try:
        return str(ipaddress.ip_address(request.META.get("REMOTE_ADDR", "")))
    except ValueError:
        return None


def principal_of(request: Any) -> Principal:
    if not hasattr(request, "principal"):
        by_token = getattr(request, "auth", None) is not None
        via = "" if by_token else request.session.get(ACTING_ADMINISTRATOR, "")
        request.principal = Principal.of(request.user, address_of(request), via)
    return request.principal
