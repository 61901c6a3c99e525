"""Stores the site's named secrets, and rotates the key under which all encrypted columns are stored."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.db import transaction
from django.db.models import Model
from django.utils import timezone

from core.crypto import decrypt, encrypt
from core.db import locks
from tenants.auth.principal import Principal
from tenants.models import Scope, Secret
from tenants.models.named import Named
from tenants.services import audit
from tenants.services.dependents import Dependency, Dependent, register_finder, require_no_dependents
from tenants.services.saving import SaveMode, find_existing
from tenants.specs.accounts import SecretSpec
from turnwell.errors import Invalid


@transaction.atomic
def save_secret(principal: Principal, spec: SecretSpec, mode: SaveMode) -> Secret:
    principal.require_administrator("set secrets")
    locks.lock(locks.SITE)
    secret = find_existing(principal, Secret.objects.all(), spec.name, mode, "secret") or Secret(name=spec.name)
    action = "secret.update" if secret.pk else "secret.create"
    secret.sealed = encrypt(spec.value)
    secret.changed_at = timezone.now()
    secret.save()
    audit.record(principal, action, secret.name, Scope.objects.site())
    return secret


def store_form_secret(principal: Principal, value: str, current: Secret | None, name: str) -> str:
    """Stores a value that was typed into a form, and returns the secret's name.

    The value replaces that of the `current` secret, unless other rows use that too. Then it is stored under `name`.
    """
    name = current.name if current and len(_rows_using(current)) == 1 else _free_name(name)
    spec = SecretSpec.parse({"name": name, "value": value})
    return save_secret(principal, spec, SaveMode.CREATE_OR_UPDATE).name


def resolve_secret(name: str, field: str) -> Secret:
    secret = Secret.objects.called(name).first()
    if not secret:
        # The error does not repeat the name, since somebody may have given the secret's value by mistake.
        raise Invalid.at(field, "No secret has that name. Store the value first, with `turnwell secret set NAME`.")
    return secret


@transaction.atomic
def delete_secret(principal: Principal, secret: Secret) -> None:
    principal.require_administrator("delete secrets")
    locks.lock(locks.SITE)
    require_no_dependents(principal, secret, refusal=f"Secret {secret.name} cannot be deleted")
    deleted, _ = secret.delete()
    if deleted:
        audit.record(principal, "secret.delete", secret.name, Scope.objects.site())


def sealed_columns() -> list[tuple[type[Model], str]]:
    """All encrypted columns, in any app. By convention, they are those whose name ends in `sealed`."""
    return [
        (model, field.name)
        for model in apps.get_models()
        for field in model._meta.concrete_fields
        if field.name.endswith("sealed")
    ]


@transaction.atomic
def reencrypt(principal: Principal) -> int:
    """Encrypts every stored secret again under the first key, all or none. Returns how many there were."""
    principal.require_administrator("rotate keys")
    count = 0
    for model, field in sealed_columns():
        rows = model._default_manager.select_for_update().exclude(**{field: ""})
        for pk, sealed in rows.values_list("pk", field):
            count += model._default_manager.filter(pk=pk).update(**{field: encrypt(decrypt(sealed))})
    audit.record(principal, "secret.reencrypt", "all secrets", Scope.objects.site(), new={"count": count})
    return count


def _free_name(wanted: str) -> str:
    """Adds a number to the name if a secret of that name is in use."""
    name = wanted[:63]
    number = 1
    while (secret := Secret.objects.called(name).first()) and _rows_using(secret):
        number += 1
        name = f"{wanted[:56]}-{number}"
    return name


def _rows_using(secret: Secret) -> list[Named]:
    """Follows every foreign key to `Secret`, whichever app declares it. Only `Named` models may have one."""
    relations: Any = Secret._meta.related_objects
    rows: list[Named] = []
    for relation in relations:
        rows += getattr(secret, relation.get_accessor_name()).order_by("name")
    return rows


@register_finder
def _find_dependencies(subject: object) -> Iterator[Dependency]:
    if not isinstance(subject, Secret):
        return
    for row in _rows_using(subject):
        remedy = f"Give the {row.noun} another secret."
        yield Dependency(Dependent(row.noun, str(row.pk), row.name, Scope.objects.site(), remedy))
