"""Saving and deleting a person's own environments, presets and templates.

A workload copies them, and the copy is checked against the project's policy and approval rules like any other request.
So they give no right, and nothing that others own can depend on them.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services import audit
from tenants.services.saving import SaveMode, assign_fields, find_existing
from tenants.services.scopes import resolve_scope
from turnwell.errors import Forbidden, Invalid
from workloads.models import Environment, Preset, Template
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec

Item = TypeVar("Item", Environment, Preset, Template)

MAX_PERSONAL_ITEMS = 200  # of each kind, for one account


def save_personal_item(
    principal: Principal,
    model: type[Item],
    spec: EnvironmentSpec | PresetSpec | TemplateSpec,
    values_for: Callable[[Item], Mapping[str, Any]],
    mode: SaveMode,
) -> Item:
    """Call inside a transaction. The spec's `project` or `department` limits where the item can be used."""
    noun = str(model._meta.verbose_name)
    if mode is SaveMode.CREATE_OR_UPDATE:
        advice = f"Make yours with `turnwell {noun} set {spec.name} --personal`."
        raise Invalid.at("personal", f"A site file holds only what is shared. {advice}")
    principal.require_somewhere(Permission.SUBMIT)
    _require_unlimited_token(principal)
    lock_personal_items(principal)
    own = model.objects.filter(owner=principal.account).exclude(owner=None)
    found = find_existing(principal, own, spec.name, mode, f"personal {noun}")
    if not found and own.count() >= MAX_PERSONAL_ITEMS:
        raise Invalid.at("", f"You have {MAX_PERSONAL_ITEMS} personal {noun}s, which is the limit. Delete one first.")
    item = found or model(name=spec.name, owner=principal.account)
    values = values_for(item)
    if not found or spec.given("project", "department"):
        scope = resolve_scope(principal, spec)
        if not principal.can_within(Permission.SUBMIT, scope):
            principal.require(Permission.SUBMIT, scope)
        values = {**values, "scope": scope}
    _, changed = assign_fields(item, values)
    if changed:
        item.save()
        _audit(principal, item, "update" if found else "create")
    return item


def delete_personal_item(principal: Principal, item: Environment | Preset | Template) -> None:
    _require_unlimited_token(principal)
    lock_personal_items(principal)
    deleted_rows, _ = type(item).objects.filter(pk=item.pk, owner=principal.account).delete()
    if deleted_rows:
        _audit(principal, item, "delete")


def pass_personal_items_to_parent(scope: Scope) -> None:
    """For a scope that is being deleted. Its administrator cannot see these items, so they must not prevent it."""
    for model in Environment, Preset, Template:
        model.objects.filter(scope=scope).exclude(owner=None).update(scope=scope.parent)


def lock_personal_items(principal: Principal) -> None:
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"catalog:{principal.name}")


def _require_unlimited_token(principal: Principal) -> None:
    if principal.is_limited:
        raise Forbidden("A token with a scope or a role cannot change personal environments, presets or templates.")


def _audit(principal: Principal, item: Environment | Preset | Template, verb: str) -> None:
    """The entry has no values, and only site administrators read it."""
    audit.record(principal, f"{item.noun}.{verb}", item.reference, Scope.objects.site())
