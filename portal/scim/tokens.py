"""Makes, checks and revokes the token with which a provider calls SCIM."""

from dataclasses import replace
from datetime import timedelta

from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from core.db import locks
from core.log_context import current_request_id
from tenants.auth.callers import address_of
from tenants.auth.principal import Principal
from tenants.models import Provider, ScimToken, Scope
from tenants.services import audit, sponsorship
from tenants.services.tokens import digest_of, new_secret
from turnwell.errors import Conflict, NotFound, Unauthenticated

ADMINISTRATOR_ACTION = "manage provisioning through SCIM"
_LAST_USE_PRECISION = timedelta(minutes=1)


@transaction.atomic
def create_scim_token(principal: Principal, provider: Provider, *, rotate: bool = False) -> str:
    """Returns the secret. With `rotate`, it replaces the provider's present token, which stops at once."""
    principal.require_administrator(ADMINISTRATOR_ACTION)
    locks.lock(locks.SITE)
    sponsorship.require_lasting_token(principal, "a SCIM token")
    replaced, _ = ScimToken.objects.filter(provider=provider).delete()
    if replaced and not rotate:
        raise Conflict(f"Provider {provider.name} has a SCIM token already. Rotate it to get a new one.")
    secret = new_secret()
    token = ScimToken(provider=provider, digest=digest_of(secret))
    token.record_origin(principal)
    token.save()
    action = "scim-token.rotate" if replaced else "scim-token.create"
    audit.record(principal, action, provider.name, Scope.objects.site())
    return secret


@transaction.atomic
def revoke_scim_token(principal: Principal, provider: Provider) -> None:
    """People and groups stay as the provider last sent them."""
    principal.require_administrator(ADMINISTRATOR_ACTION)
    deleted, _ = ScimToken.objects.filter(provider=provider).delete()
    if not deleted:
        raise NotFound(f"Provider {provider.name} has no SCIM token.")
    audit.record(principal, "scim-token.revoke", provider.name, Scope.objects.site())


def find_scim_token(request: HttpRequest) -> ScimToken | None:
    words = request.headers.get("Authorization", "").split()
    # Okta's templates for header authentication send the token as it was typed, with no scheme.
    if not words or [word.lower() for word in words[:-1]] not in ([], ["bearer"]):
        return None
    return ScimToken.objects.select_related("provider").filter(digest=digest_of(words[-1])).first()


def authenticate(request: HttpRequest) -> tuple[Principal, Provider]:
    token = find_scim_token(request)
    if not token:
        raise Unauthenticated(
            "Send the provider's SCIM token, as `Authorization: Bearer TOKEN`. A site administrator makes it under "
            "Security. An API token does not work here."
        )
    now = timezone.now()
    if not token.last_used_at or now - token.last_used_at > _LAST_USE_PRECISION:
        ScimToken.objects.filter(pk=token.pk).update(last_used_at=now)
    system = Principal.system()
    principal = replace(
        system,
        scim_provider=token.provider.name,
        address=address_of(request),
        request_id=current_request_id() or system.request_id,
    )
    return principal, token.provider
