"""The site's rules of access: from which addresses the portal can be reached, and how people sign in."""

import ipaddress
from collections.abc import Iterable

from django.conf import settings
from django.core.cache import cache
from django.db import connection, transaction
from django.utils import timezone

from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Identity, Installation, Scope
from tenants.services.last_administrator import keeping_an_administrator
from tenants.services.saving import save_changes
from tenants.specs.accounts import AccessSpec
from turnwell.errors import Conflict, Forbidden, Invalid

TRUSTED_PROXY_ADVICE = (
    "In the Helm chart, set ingress.controllerNamespace or trustedProxies. Elsewhere, set TURNWELL_TRUSTED_PROXIES."
)

_LOCKOUT_ADVICE = {
    "require_totp": "First add a second factor to your own password, under Your account.",
    "passwords": "First connect a provider, and sign in through it.",
}
_CACHE_KEY = "access"
_CACHE_SECONDS = 2  # after a change, other processes go by the old settings for this long


def access_settings() -> Installation:
    installation: Installation | None = cache.get(_CACHE_KEY)
    if installation:
        return installation
    installation = Installation.objects.get()
    if not connection.in_atomic_block:  # what a transaction reads can still be rolled back
        cache.set(_CACHE_KEY, installation, _CACHE_SECONDS)
    return installation


@transaction.atomic
def save_access(principal: Principal, spec: AccessSpec) -> Installation:
    """Refuses a change that would lock the caller, or all administrators, out."""
    principal.require_administrator("change who can reach the portal")
    locks.lock(locks.SITE)
    installation = Installation.objects.get()
    if spec.allow and spec.allow != installation.allow and (has_unnamed_proxy() or principal.has_untrusted_proxy):
        cause = "The list cannot be enforced: calls come through a proxy that is not trusted to say who is calling."
        raise Invalid.at("allow", f"{cause} {TRUSTED_PROXY_ADVICE}")
    if principal.address and not is_address_allowed(principal.address, spec.allow or ()):
        raise Invalid.at(
            "allow",
            f"That would lock you out: you are calling from {principal.address}. Add a range that holds it.",
        )
    old_lapse_after = installation.keys_lapse_after
    field_to_blame = "require_totp" if spec.require_totp and spec.passwords is not False else "passwords"
    try:
        with keeping_an_administrator(principal, advice=_LOCKOUT_ADVICE[field_to_blame], needs_proof=True):
            save_changes(principal, installation, spec.given(*AccessSpec.model_fields), Scope.objects.site())
    except Conflict as lockout:
        raise Invalid.at(field_to_blame, lockout.detail) from None
    if installation.keys_lapse_after != old_lapse_after:
        _require_own_token_to_last(principal, installation)
    transaction.on_commit(lambda: cache.delete(_CACHE_KEY))
    return installation


def has_unnamed_proxy() -> bool:
    """Whether the deployment has a proxy in front, without saying which addresses are that proxy's."""
    return bool(settings.TRUSTED_PROXIES.lower() == "none")


def require_allowed_address(address: str | None) -> None:
    if not is_address_allowed(address, access_settings().allow):
        raise Forbidden(f"This portal does not take calls from {address}. Use your organisation's network.")


def is_address_allowed(address: str | None, ranges: Iterable[str]) -> bool:
    """With no ranges, any caller is allowed."""
    networks = [ipaddress.ip_network(text) for text in ranges]
    if not networks:
        return True
    return address is not None and any(ipaddress.ip_address(address) in network for network in networks)


def _require_own_token_to_last(principal: Principal, installation: Installation) -> None:
    identity = Identity.objects.filter(account=principal.account).first() if principal.token_id else None
    lapse_at = identity and installation.keys_lapse_at(identity.signed_in_at)
    if lapse_at and lapse_at <= timezone.now():
        detail = "That would lock you out: your own tokens would lapse at once. Sign in through SSO first."
        raise Invalid.at("keys_lapse_after", detail)
