from core.outbound.ssrf import NotAllowed
from events.specs.subscriptions import OutboundSpec, web_address
from tenants.auth.principal import Principal
from tenants.models import Installation
from tenants.services.installation import change_installation
from tenants.services.outbound import outbound_guard
from turnwell.errors import Invalid


def save_outbound(principal: Principal, entry: OutboundSpec) -> Installation:
    values = {f"outbound_{name}": value for name, value in entry.given("allow").items()}
    change_installation(principal, "outbound", **values)
    return Installation.objects.get()


def require_callable(address: str, field: str, *, look_up: bool = True) -> None:
    try:
        outbound_guard().check(web_address(address), look_up=look_up)
    except (ValueError, NotAllowed) as error:
        raise Invalid.at(field, str(error)) from None
