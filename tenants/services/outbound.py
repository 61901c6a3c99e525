"""The SSRF guard, with the destinations that the site's administrators allow."""

from core.outbound.ssrf import SsrfGuard
from tenants.models import Installation


def outbound_guard() -> SsrfGuard:
    """Reads the allow-list afresh, so that a change applies to the very next call."""
    return SsrfGuard(Installation.objects.values_list("outbound_allow", flat=True).get())
