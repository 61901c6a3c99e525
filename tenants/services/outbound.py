from tenants.models import Installation
from tenants.outbound.dialling import Guard


def outbound_guard() -> Guard:
    """With what administrators allow at this moment."""
    return Guard(Installation.objects.values_list("outbound_allow", flat=True).get())
