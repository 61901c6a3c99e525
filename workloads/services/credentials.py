import json
from typing import Any

from django.db import transaction
from django.utils import timezone

from core.crypto import encrypt
from core.db.remote_checks import atomic_with_remote_checks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services import audit
from tenants.services.dependents import require_no_dependents
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.scopes import resolve_scope
from turnwell.errors import FieldErrors, Forbidden, Invalid
from workloads.models import Credential
from workloads.services.catalog import find_item_and_scope, lock_catalog, protecting_item
from workloads.services.data import check_credential
from workloads.specs.data import CredentialSpec

Kind = Credential.Kind

MAX_SIZE = 128 * 1024
_LOGIN = "username", "password"
_SECRETS: dict[str, tuple[str, ...]] = {
    Kind.REGISTRY: _LOGIN,
    Kind.GIT: _LOGIN,
    Kind.S3: ("access_key_id", "secret_access_key"),
    Kind.ENV: ("values",),
}
_NGC = {"kind": Kind.REGISTRY.value, "server": "nvcr.io", "username": "$oauthtoken"}


def may_change(principal: Principal, credential: Credential) -> bool:
    if credential.owner_id:
        return credential.owner == principal.account and not principal.is_limited
    return principal.can(Permission.MANAGE_CATALOG, credential.scope)


@atomic_with_remote_checks
def save_credential(
    principal: Principal, entry: CredentialSpec, saving: SaveMode, row: Credential | None = None
) -> Credential:
    """A value that the entry leaves out is kept."""
    entry = entry.model_copy(update=_NGC) if entry.kind == "ngc" else entry
    credential, scope = _find(principal, entry, saving, row)
    is_new = credential.pk is None
    if not (kind := credential.kind or entry.kind):
        raise Invalid.at("kind", "Say what it is: registry, ngc, s3, git or env.")
    if entry.kind not in (None, kind):
        raise Invalid.at("kind", "A credential's kind never changes. Make another.")
    secrets = _secrets_after(entry, credential, kind)
    values = {**entry.given("title"), "kind": kind, "scope": scope, "server": entry.server or credential.server}
    values |= {"variables": sorted(secrets)} if kind == Kind.ENV else {}
    with protecting_item(principal, credential, values, fields=["scope", "server", "variables"]):
        save_changes(principal, credential, values, scope)
    if any(getattr(entry, field) for field in _SECRETS[kind]):
        credential.sealed, credential.changed_at = encrypt(json.dumps(secrets)), timezone.now()
        credential.save(update_fields=["sealed", "changed_at"])
        if not is_new:
            audit.record(principal, "credential.replace", credential.name, scope)
    for source in credential.data_sources.select_related("scope"):
        try:
            source.credential = credential
            check_credential(source)
        except Invalid as invalid:
            raise Invalid.at("", f"Data source {source.name} uses this credential. {invalid.detail}") from None
    return credential


@transaction.atomic
def delete_credential(principal: Principal, credential: Credential) -> None:
    require_change(principal, credential)
    discard_credential(principal, credential)


def discard_credential(principal: Principal, credential: Credential) -> None:
    lock_catalog(Credential)
    require_no_dependents(principal, credential, refusal=f"Credential {credential.name} cannot be deleted")
    if credential.delete()[0]:
        audit.record(principal, "credential.delete", credential.name, credential.scope)


def require_change(principal: Principal, credential: Credential) -> None:
    if not credential.owner_id:
        principal.require(Permission.MANAGE_CATALOG, credential.scope)
    elif not may_change(principal, credential):
        raise Forbidden("A token with a scope cannot change personal credentials.")


def _find(
    principal: Principal, entry: CredentialSpec, saving: SaveMode, row: Credential | None
) -> tuple[Credential, Scope]:
    own = Credential.objects.filter(owner=principal.account).exclude(owner=None)
    if row and entry.personal not in (None, row.is_personal):
        raise Invalid.at("personal", "A credential stays personal, or shared. Make another.")
    is_own = row.is_personal if row else saving is not SaveMode.CREATE and own.called(entry.name).exists()
    if not (is_own if entry.personal is None else entry.personal):
        return find_item_and_scope(principal, Credential.objects.filter(owner=None), entry, saving, row)
    principal.require_somewhere(Permission.SUBMIT)
    lock_catalog(Credential)
    found = find_existing(principal, own, entry.name, saving, "credential")
    credential = found or Credential(name=entry.name, owner=principal.account)
    require_change(principal, credential)
    return credential, found.scope if found and not entry.given("project", "department") else resolve_scope(
        principal, entry
    )


def _secrets_after(entry: CredentialSpec, credential: Credential, kind: str) -> dict[str, str]:
    problems, fields = FieldErrors(), _SECRETS[kind]
    is_login = fields == _LOGIN
    for field in ("server", *_LOGIN, *_SECRETS[Kind.S3], "values"):
        if getattr(entry, field) and field not in fields and not (is_login and field == "server"):
            problems.add(field, f"A credential of kind {kind} has no {field}.")
    given = (
        (entry.values or {}) if kind == Kind.ENV else {key: value for key in fields if (value := getattr(entry, key))}
    )
    if given.keys() >= set(credential.variables if kind == Kind.ENV else fields):
        before: dict[str, Any] = {}  # so that one whose key is lost can be set again
    elif is_login and entry.server not in (None, credential.server):
        before = {}  # or whoever may edit it could have its password sent to a server of their own
    else:
        before = credential.reveal()
    secrets = {key: value for key, value in (before | given).items() if value is not None}
    if is_login and not (entry.server or credential.server):
        problems.add("server", "Name the server that this login is for.")
    for field in fields:
        if not (secrets if kind == Kind.ENV else secrets.get(field)):
            problems.add(field, "This field is required.")
    if len(json.dumps(secrets)) > MAX_SIZE:
        problems.add(fields[-1], f"Together these are longer than the limit of {MAX_SIZE // 1024} KiB.")
    problems.raise_if_any()
    return secrets
