"""The list of internal hosts that the portal may call, and the check of an address against it."""

from core.outbound.ssrf import AddressNotAllowed
from events.specs.addresses import validate_address
from events.specs.outbound import OutboundSpec
from tenants.auth.principal import Principal
from tenants.models import Installation
from tenants.services.installation import change_installation
from tenants.services.outbound import outbound_guard
from turnwell.errors import Invalid


def save_outbound(principal: Principal, spec: OutboundSpec) -> Installation:
    values = {f"outbound_{name}": value for name, value in spec.given("allow").items()}
    change_installation(principal, "outbound", **values)
    return Installation.objects.get()


def require_allowed_address(address: str, field: str, *, resolve_host: bool = True) -> None:
    try:
        outbound_guard().check(validate_address(address), look_up=resolve_host)
    except (ValueError, AddressNotAllowed) as error:
        raise Invalid.at(field, str(error)) from None
