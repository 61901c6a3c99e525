"""Creates and changes the single `Installation` row."""

from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Installation, Scope
from tenants.models.installation import random_key
from tenants.services import audit
from tenants.services.saving import assign_fields
from tenants.specs.accounts import DEFAULT_DEPARTMENT


@transaction.atomic
def initialize_installation(*, production: bool) -> None:
    """Makes what a new installation starts with. A database that production settings have used stays marked as such."""
    _, is_new = Installation.objects.get_or_create(pk=1, defaults={"key": random_key(6), "production": production})
    if production:
        Installation.objects.update(production=True)
    if is_new:
        site = _create_scope(Scope.Kind.SITE, "site", parent=None)
        _create_scope(Scope.Kind.DEPARTMENT, DEFAULT_DEPARTMENT, parent=site)


@transaction.atomic
def change_installation(principal: Principal, subject: str, **values: object) -> None:
    """`subject` names the settings, in the refusal and in the audit action."""
    principal.require_administrator(f"change the {subject}")
    locks.lock(locks.SITE)
    installation = Installation.objects.get()
    old, new = assign_fields(installation, values)
    if new:
        installation.save(update_fields=list(new))
        audit.record(principal, f"{subject}.update", installation.name, Scope.objects.site(), old, new)


def _create_scope(kind: Scope.Kind, name: str, parent: Scope | None) -> Scope:
    scope = Scope.objects.create(kind=kind, name=name, parent=parent)
    scope.path = f"{parent.path if parent else '/'}{scope.pk}/"
    scope.save()
    return scope
