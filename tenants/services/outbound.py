from core.outbound.ssrf import SsrfGuard
from tenants.models import Installation


def outbound_guard() -> SsrfGuard:
    """With what administrators allow at this moment."""
    return SsrfGuard(Installation.objects.values_list("outbound_allow", flat=True).get())
