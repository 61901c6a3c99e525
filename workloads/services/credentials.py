"""Saving and deleting credentials. Their values are encrypted, and never enter the audit log."""

import json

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
from turnwell.errors import FieldErrors, Forbidden, Invalid, unknown_name_message
from workloads.models import Credential
from workloads.services.catalog import find_item_and_scope, lock_catalog, protecting_item
from workloads.services.data import check_credential
from workloads.specs.data import CredentialSpec

Kind = Credential.Kind

MAX_SIZE_BYTES = 128 * 1024
_LOGIN_FIELDS = "username", "password"
_SECRET_FIELDS: dict[str, tuple[str, ...]] = {
    Kind.REGISTRY: _LOGIN_FIELDS,
    Kind.GIT: _LOGIN_FIELDS,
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
    principal: Principal, spec: CredentialSpec, mode: SaveMode, row: Credential | None = None
) -> Credential:
    """A value that the spec leaves out is kept."""
    if spec.kind == "ngc":
        spec = spec.model_copy(update=_NGC)
    credential, scope = _find_credential_and_scope(principal, spec, mode, row)
    is_new = credential.pk is None
    kind = credential.kind or spec.kind
    if not kind:
        raise Invalid.at("kind", "Say what it is: registry, ngc, s3, git or env.")
    if spec.kind not in (None, kind):
        raise Invalid.at("kind", "A credential's kind never changes. Make another.")
    secrets = _secrets_after(spec, credential, kind)
    values = {**spec.given("title"), "kind": kind, "scope": scope, "server": spec.server or credential.server}
    if kind == Kind.ENV:
        values["variables"] = sorted(secrets)
    with protecting_item(principal, credential, values, fields=["scope", "server", "variables"]):
        save_changes(principal, credential, values, scope)
    if spec.rename or any(getattr(spec, field) for field in _SECRET_FIELDS[kind]):
        credential.sealed = encrypt(json.dumps(secrets))
        credential.changed_at = timezone.now()
        credential.save(update_fields=["sealed", "changed_at"])
        if not is_new:
            audit.record(principal, "credential.replace", credential.name, scope)
    _check_data_sources(credential)
    return credential


def _check_data_sources(credential: Credential) -> None:
    for source in credential.data_sources.select_related("scope"):
        source.credential = credential
        try:
            check_credential(source)
        except Invalid as invalid:
            raise Invalid.at("", f"Data source {source.name} uses this credential. {invalid.detail}") from None


@transaction.atomic
def delete_credential(principal: Principal, credential: Credential) -> None:
    require_change(principal, credential)
    discard_credential(principal, credential)


def discard_credential(principal: Principal, credential: Credential) -> None:
    """Deletes it for a caller that has checked the right to, as offboarding does."""
    lock_catalog(Credential)
    require_no_dependents(principal, credential, refusal=f"Credential {credential.name} cannot be deleted")
    deleted_rows, _ = credential.delete()
    if deleted_rows:
        audit.record(principal, "credential.delete", credential.name, credential.scope)


def require_change(principal: Principal, credential: Credential) -> None:
    if not credential.owner_id:
        principal.require(Permission.MANAGE_CATALOG, credential.scope)
    elif not may_change(principal, credential):
        raise Forbidden("A token with a scope cannot change personal credentials.")


def _find_credential_and_scope(
    principal: Principal, spec: CredentialSpec, mode: SaveMode, row: Credential | None
) -> tuple[Credential, Scope]:
    own = Credential.objects.filter(owner=principal.account).exclude(owner=None)
    if row and spec.personal not in (None, row.is_personal):
        raise Invalid.at("personal", "A credential stays personal, or shared. Make another.")
    is_personal = row.is_personal if row else spec.personal
    if is_personal is None:
        is_personal = mode is not SaveMode.CREATE and own.called(spec.name).exists()
    if not is_personal:
        return find_item_and_scope(principal, Credential.objects.filter(owner=None), spec, mode, row)
    principal.require_somewhere(Permission.SUBMIT)
    lock_catalog(Credential)
    found = find_existing(principal, own, spec.name, mode, "credential")
    credential = found or Credential(name=spec.name, owner=principal.account)
    require_change(principal, credential)
    if found and not spec.given("project", "department"):
        return credential, found.scope
    return credential, resolve_scope(principal, spec)


def _secrets_after(spec: CredentialSpec, credential: Credential, kind: str) -> dict[str, str]:
    """The values that the credential will hold once the spec is applied."""
    errors = FieldErrors()
    fields = _SECRET_FIELDS[kind]
    is_login = fields == _LOGIN_FIELDS
    allowed = {*fields, "server"} if is_login else set(fields)
    if kind == Kind.ENV:
        allowed.add("rename")
    for field in ("server", *_LOGIN_FIELDS, *_SECRET_FIELDS[Kind.S3], "values", "rename"):
        if getattr(spec, field) and field not in allowed:
            errors.add(field, f"A credential of kind {kind} has no {field}.")
    secrets = _merge_secrets(spec, credential, kind)
    if is_login and not (spec.server or credential.server):
        errors.add("server", "Name the server that this login is for.")
    if kind == Kind.ENV and credential.variables and not secrets:
        errors.add("values", "That would leave it without a variable. Delete the credential instead.")
    else:
        for field in fields:
            if not (secrets if kind == Kind.ENV else secrets.get(field)):
                errors.add(field, "This field is required.")
    if len(json.dumps(secrets)) > MAX_SIZE_BYTES:
        errors.add(fields[-1], f"Together these are longer than the limit of {MAX_SIZE_BYTES // 1024} KiB.")
    errors.raise_if_any()
    return secrets


def _merge_secrets(spec: CredentialSpec, credential: Credential, kind: str) -> dict[str, str]:
    fields = _SECRET_FIELDS[kind]
    if kind == Kind.ENV:
        given = spec.values or {}
        new_names = _new_variable_names(spec.rename or {}, credential.variables)
    else:
        given = {field: getattr(spec, field) for field in fields if getattr(spec, field)}
        new_names = {field: field for field in fields}
    # Nothing is decrypted when every value is replaced, so that a credential whose key is lost can be set again.
    replaces_all = given.keys() >= set(new_names.values())
    # A login keeps nothing for a new server, or whoever may edit it could have its password sent to their own.
    changes_server = fields == _LOGIN_FIELDS and spec.server not in (None, credential.server)
    stored = {} if replaces_all or changes_server else credential.reveal()
    kept = {new_names.get(name, name): value for name, value in stored.items()}
    return {name: value for name, value in (kept | given).items() if value is not None}


def _new_variable_names(renames: dict[str, str], variables: list[str]) -> dict[str, str]:
    """By its present name, the name that each variable is to have."""
    new_names = {name: renames.get(name, name) for name in variables}
    errors = FieldErrors()
    for old, new in renames.items():
        if old not in new_names:
            errors.add(f"rename.{old}", unknown_name_message("variable", old, variables))
        elif list(new_names.values()).count(new) > 1:
            errors.add(f"rename.{old}", f"It has another variable called {new}. Remove that one first.")
    errors.raise_if_any()
    return new_names
