from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Installation, Scope
from tenants.models.installation import random_key
from tenants.services import audit
from tenants.services.saving import assign_fields
from tenants.specs.accounts import DEFAULT_DEPARTMENT


@transaction.atomic
def found_installation(*, production: bool) -> None:
    """Makes what a new installation starts with. Once production settings have used a database, it is theirs."""
    _, new = Installation.objects.get_or_create(pk=1, defaults={"key": random_key(6), "production": production})
    if production:
        Installation.objects.update(production=True)
    if not new:
        return
    parent = None
    for kind, name in (Scope.Kind.SITE, "site"), (Scope.Kind.DEPARTMENT, DEFAULT_DEPARTMENT):
        scope = Scope.objects.create(kind=kind, name=name, parent=parent)
        scope.path = f"{parent.path if parent else '/'}{scope.pk}/"
        scope.save()
        parent = scope


@transaction.atomic
def change_installation(principal: Principal, subject: str, **values: object) -> None:
    principal.require_administrator(f"change the {subject}")
    locks.lock(locks.SITE)
    old, new = assign_fields(installation := Installation.objects.get(), values)
    if new:
        installation.save(update_fields=list(new))
        audit.record(principal, f"{subject}.update", installation.name, Scope.objects.site(), old, new)
