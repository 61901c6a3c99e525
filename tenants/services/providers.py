from collections.abc import Collection
from typing import Any

from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Account, Grant, Identity, Provider, Scope
from tenants.services import audit
from tenants.services.lockout import keeping_an_administrator
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.secrets import resolve_secret
from tenants.specs.accounts import ProviderSpec
from turnwell.errors import FieldErrors
from turnwell.schema import require_secure_url

_ANOTHER_WAY = (
    "First make an administrator who does not depend on this provider: one with a password, or of another provider."
)


@transaction.atomic
def save_provider(principal: Principal, entry: ProviderSpec, saving: SaveMode) -> Provider:
    principal.require_administrator("change identity providers")
    locks.lock(locks.SITE)
    provider = find_existing(principal, Provider.objects.all(), entry.name, saving, "provider") or Provider(
        name=entry.name
    )
    values, issuer = entry.given(*(ProviderSpec.model_fields.keys() - {"name"})), provider.issuer
    if entry.client_secret:
        values["client_secret"] = resolve_secret(entry.client_secret, "client_secret")
    id_claims = provider.id_claims
    changed = {field for field, value in values.items() if _differs(provider, field, value)}
    unlinked = [issuer] if "subject_claim" in changed else []  # everybody then arrives under another subject
    with keeping_an_administrator(principal, advice=_ANOTHER_WAY, unlinked_issuers=unlinked):
        if not save_changes(principal, provider, values, Scope.objects.site()):
            return provider
        _check(provider)
        kept = [name for name, claim in provider.id_claims.items() if claim == id_claims[name]]
        if provider.issuer != issuer or len(kept) < len(id_claims):
            _forget_ids(issuer, but=kept if provider.issuer == issuer else ())
        if provider.issuer != issuer:  # what the old one vouched for does not carry over
            Account.groups.through.objects.filter(group__provider=provider).delete()
    if changed & {"issuer", "groups_claim", "scopes", "userinfo"}:  # a slip here must not take everybody's groups
        Provider.objects.filter(pk=provider.pk).update(
            sends_groups_at_sign_in=False, sends_groups_in_access_tokens=False
        )
    return provider


@transaction.atomic
def delete_provider(principal: Principal, provider: Provider) -> None:
    """Its groups lose their roles. People keep their own, and their link to its issuer."""
    principal.require_administrator("change identity providers")
    locks.lock(locks.SITE)
    for grant in Grant.objects.filter(group__provider=provider).in_full():
        audit.record(principal, "role.revoke", grant.holder, grant.scope, old={"role": grant.role})
    with keeping_an_administrator(principal, advice=_ANOTHER_WAY):
        if provider.delete()[0]:
            audit.record(principal, "provider.delete", provider.name, Scope.objects.site())


def _differs(provider: Provider, field: str, value: object) -> bool:
    column: Any = Provider._meta.get_field(field)
    return bool(getattr(provider, field) != (column.get_default() if value is None else value))


def _forget_ids(issuer: str, but: Collection[str]) -> None:
    identities = list(Identity.objects.filter(issuer=issuer).exclude(run_as={}))
    for identity in identities:
        identity.run_as = {name: value for name, value in identity.run_as.items() if name in but}
    Identity.objects.bulk_update(identities, ["run_as"], batch_size=500)


def _check(provider: Provider) -> None:
    problems = FieldErrors()
    for field in "domains", "issuer", *(["client_id"] if provider.is_oidc else ["sso_url", "certificate"]):
        if not getattr(provider, field):
            problems.add(field, f"{provider.get_kind_display()} needs this.")
    if provider.is_oidc and provider.issuer:
        try:
            require_secure_url(provider.issuer)
        except ValueError as error:
            problems.add("issuer", str(error))
    if provider.is_oidc and "openid" not in provider.scopes:
        problems.add("scopes", "These must include openid.")
    for other in Provider.objects.exclude(pk=provider.pk):
        if shared := set(other.domains).intersection(provider.domains):
            problems.add("domains", f"{min(shared)} already belongs to provider {other.name}.")
        if other.issuer == provider.issuer:
            problems.add("issuer", f"Provider {other.name} has this issuer already. Add the domains there.")
    problems.refuse()
