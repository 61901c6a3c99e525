from collections.abc import Iterator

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
def save_secret(principal: Principal, entry: SecretSpec, saving: SaveMode) -> Secret:
    principal.require_administrator("set secrets")
    locks.lock(locks.SITE)
    secret = find_existing(principal, Secret.objects.all(), entry.name, saving, "secret") or Secret(name=entry.name)
    action = "secret.update" if secret.pk else "secret.create"
    secret.sealed, secret.changed_at = encrypt(entry.value), timezone.now()
    secret.save()
    audit.record(principal, action, secret.name, Scope.objects.site())
    return secret


def store_form_secret(principal: Principal, value: str, held: Secret | None, name: str) -> str:
    """For a form that takes the value itself: it goes into `held`, unless others use that, or a secret by `name`."""
    name = held.name if held and len(_users_of(held)) == 1 else _unused(name)
    entry = SecretSpec.parse({"name": name, "value": value})
    return save_secret(principal, entry, SaveMode.EITHER).name


def _unused(wanted: str) -> str:
    """With a number after it, where something else depends on the secret of that name."""
    name, number = wanted[:63], 1
    while (secret := Secret.objects.called(name).first()) and _users_of(secret):
        number += 1
        name = f"{wanted[:56]}-{number}"
    return name


def _users_of(secret: Secret) -> list[Named]:
    users = secret.providers, secret.clusters, secret.addressed_webhooks, secret.signed_webhooks
    return [row for rows in users for row in rows.order_by("name")]


@register_finder
def _find_dependencies(thing: object) -> Iterator[Dependency]:
    for user in _users_of(thing) if isinstance(thing, Secret) else []:
        remedy = f"Give the {user.noun} another secret."
        yield Dependency(Dependent(user.noun, str(user.pk), user.name, Scope.objects.site(), remedy))


def resolve_secret(name: str, field: str) -> Secret:
    if secret := Secret.objects.called(name).first():
        return secret
    # What was given is not repeated, since it may be the secret itself.
    raise Invalid.at(field, "No secret has that name. Store the value first, with `turnwell secret set NAME`.")


@transaction.atomic
def delete_secret(principal: Principal, secret: Secret) -> None:
    principal.require_administrator("delete secrets")
    locks.lock(locks.SITE)
    require_no_dependents(principal, secret, refusal=f"Secret {secret.name} cannot be deleted")
    if secret.delete()[0]:
        audit.record(principal, "secret.delete", secret.name, Scope.objects.site())


def sealed_columns() -> list[tuple[type[Model], str]]:
    """All that is encrypted: every field whose name ends in `sealed`."""
    columns = ((model, field.name) for model in apps.get_models() for field in model._meta.concrete_fields)
    return [column for column in columns if column[1].endswith("sealed")]


@transaction.atomic
def reencrypt(principal: Principal) -> int:
    """Moves every secret to the first key, all or none. Returns how many."""
    principal.require_administrator("rotate keys")
    count = 0
    for model, field in sealed_columns():
        rows = model._default_manager.select_for_update().exclude(**{field: ""})
        for pk, sealed in rows.values_list("pk", field):
            count += model._default_manager.filter(pk=pk).update(**{field: encrypt(decrypt(sealed))})
    audit.record(principal, "secret.reencrypt", "all secrets", Scope.objects.site(), new={"count": count})
    return count


keep_secret = store_form_secret  # MOVED

secret_named = resolve_secret  # MOVED
