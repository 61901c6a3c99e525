"""Saves and deletes identity providers."""

from collections.abc import Collection
from typing import Any

from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Account, Grant, Identity, Provider, ScimUser, Scope
from tenants.services import audit
from tenants.services.group_memberships import forget_claims, lock_identities, sync_memberships
from tenants.services.last_administrator import keeping_an_administrator
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.secrets import resolve_secret
from tenants.specs.accounts import ProviderSpec
from turnwell.errors import FieldErrors
from turnwell.schema import require_secure_url

_LOCKOUT_ADVICE = (
    "First make an administrator who does not depend on this provider: one with a password, or of another provider."
)
_FIELDS_THAT_AFFECT_GROUPS = {"issuer", "groups_claim", "scopes", "userinfo"}


@transaction.atomic
def save_provider(principal: Principal, spec: ProviderSpec, mode: SaveMode) -> Provider:
    principal.require_administrator("change identity providers")
    locks.lock(locks.SITE)
    provider = find_existing(principal, Provider.objects.all(), spec.name, mode, "provider") or Provider(name=spec.name)
    values = spec.given(*(ProviderSpec.model_fields.keys() - {"name"}))
    if spec.client_secret:
        values["client_secret"] = resolve_secret(spec.client_secret, "client_secret")
    old_issuer = provider.issuer
    old_id_claims = provider.id_claims
    changed = {field for field, value in values.items() if _would_change(provider, field, value)}
    unlinked = [old_issuer] if "subject_claim" in changed else []  # everybody then arrives under another subject
    with keeping_an_administrator(principal, advice=_LOCKOUT_ADVICE, unlinked_issuers=unlinked):
        if not save_changes(principal, provider, values, Scope.objects.site()):
            return provider
        _validate(provider)
        if provider.issuer != old_issuer:  # the old issuer's claims do not carry over
            _forget_unix_ids(old_issuer, keep=())
            lock_identities(provider)
            forget_claims(old_issuer)
            forget_claims(provider.issuer)
            Account.groups.through.objects.filter(group__provider=provider).delete()
            provisioned = ScimUser.objects.filter(provider=provider, account__isnull=False)
            sync_memberships(principal, provider, list(provisioned.values_list("account", flat=True)))
        elif provider.id_claims != old_id_claims:
            unchanged = [name for name, claim in provider.id_claims.items() if claim == old_id_claims[name]]
            _forget_unix_ids(old_issuer, keep=unchanged)
    if changed & _FIELDS_THAT_AFFECT_GROUPS:
        # After a typo in one of these the claim would be missing, which must not take everybody's groups away.
        Provider.objects.filter(pk=provider.pk).update(
            sends_groups_at_sign_in=False, sends_groups_in_access_tokens=False
        )
    return provider


@transaction.atomic
def delete_provider(principal: Principal, provider: Provider) -> None:
    """The provider's groups lose their roles. People keep their own roles, and their link to its issuer."""
    principal.require_administrator("change identity providers")
    locks.lock(locks.SITE)
    for grant in Grant.objects.filter(group__provider=provider).with_related():
        audit.record(principal, "role.revoke", grant.holder, grant.scope, old={"role": grant.role})
    with keeping_an_administrator(principal, advice=_LOCKOUT_ADVICE):
        forget_claims(provider.issuer)
        deleted, _ = provider.delete()
        if deleted:
            audit.record(principal, "provider.delete", provider.name, Scope.objects.site())


def _would_change(provider: Provider, field: str, value: object) -> bool:
    column: Any = Provider._meta.get_field(field)
    return bool(getattr(provider, field) != (column.get_default() if value is None else value))


def _forget_unix_ids(issuer: str, keep: Collection[str]) -> None:
    identities = list(Identity.objects.filter(issuer=issuer).exclude(run_as={}))
    for identity in identities:
        identity.run_as = {name: value for name, value in identity.run_as.items() if name in keep}
    Identity.objects.bulk_update(identities, ["run_as"], batch_size=500)


def _validate(provider: Provider) -> None:
    errors = FieldErrors()
    protocol_fields = ["client_id"] if provider.is_oidc else ["sso_url", "certificate"]
    for field in "domains", "issuer", *protocol_fields:
        if not getattr(provider, field):
            errors.add(field, f"{provider.get_kind_display()} needs this.")
    if provider.is_oidc and provider.issuer:
        try:
            require_secure_url(provider.issuer)
        except ValueError as error:
            errors.add("issuer", str(error))
    if provider.is_oidc and "openid" not in provider.scopes:
        errors.add("scopes", "These must include openid.")
    for other in Provider.objects.exclude(pk=provider.pk):
        shared_domains = set(other.domains).intersection(provider.domains)
        if shared_domains:
            errors.add("domains", f"{min(shared_domains)} already belongs to provider {other.name}.")
        if other.issuer == provider.issuer:
            errors.add("issuer", f"Provider {other.name} has this issuer already. Add the domains there.")
    errors.raise_if_any()
