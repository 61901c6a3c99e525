"""Departments and projects: their place in the tree and their own settings."""

import re
from collections.abc import Mapping
from typing import Any

from django.db.models import Value
from django.db.models.functions import Concat, Substr

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services.dependents import RightToRunWork, protecting_dependents, require_no_dependents
from tenants.services.saving import save_changes
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import Conflict, Invalid

MAX_DEPTH = 32
_SYSTEM_NAMESPACES = "default|turnwell|kube-.*|openshift(-.*)?|.*-system"


def resolve_scope(principal: Principal, entry: ScopedSpec) -> Scope:
    visible = Scope.objects.visible_to(principal)
    if entry.project and entry.department:
        raise Invalid.at("department", "Name a project or a department, not both.")
    if entry.project:
        return visible.projects().resolve(entry.project, "project", "project")
    if entry.department:
        return visible.departments().resolve(entry.department, "department", "department")
    return Scope.objects.site()


def save_scope(principal: Principal, scope: Scope, parent: Scope, values: Mapping[str, Any]) -> None:
    """Creates, moves or changes a department or project, inside the caller's transaction."""
    locks.lock(locks.SITE)
    creating = scope._state.adding
    placing = creating or parent.pk != scope.parent_id
    principal.require(Permission.ORGANISE, parent if creating else scope)
    if placing and scope.parent:
        principal.require(Permission.ORGANISE, scope.parent)
        principal.require(Permission.ORGANISE, parent)
        if scope.pk in parent.lineage:
            raise Invalid.at("parent", f"That makes a cycle: {parent.name} is {scope.name} or lies inside it.")
    if "namespace" in values and (values["namespace"] or "") != scope.namespace:
        _check_namespace(principal, scope, values["namespace"])
    if parent.archived and not values.get("archived", scope.archived):
        raise Invalid.at("archived", f"Department {parent.name} is archived. Restore that first.")
    archiving = bool(values.get("archived", scope.archived)) != scope.archived
    if archiving:
        principal.require(Permission.ORGANISE, parent)
    refusal = f"{scope.kind.capitalize()} {scope.name} cannot be moved"
    with protecting_dependents(principal, scope, refusal, when=placing and not creating):
        save_changes(principal, scope, {**values, "parent": parent}, scope)
        if placing:
            _place(scope, parent)
    if archiving and scope.archived:
        _archive_branch(principal, scope)


def _archive_branch(principal: Principal, scope: Scope) -> None:
    branch = Scope.objects.filter(path__startswith=scope.path)
    try:
        refusal = f"{scope.kind.capitalize()} {scope.name} cannot be archived"
        require_no_dependents(principal, RightToRunWork(scope), refusal=refusal)
    except Conflict as conflict:
        raise Invalid.at("archived", conflict.detail) from None
    for inside in branch.filter(archived=False):
        save_changes(principal, inside, {"archived": True}, inside)


def _check_namespace(principal: Principal, scope: Scope, namespace: str | None) -> None:
    principal.require_administrator("bind a namespace")
    if scope.namespace_policies:
        added = " and ".join(scope.namespace_policies)
        raise Invalid.at("namespace", f"Take the policies that were added to {scope.namespace} off first: {added}.")
    if not namespace:
        return
    if re.fullmatch(_SYSTEM_NAMESPACES, namespace):
        raise Invalid.at("namespace", f"{namespace} is a system namespace. Choose another, or leave it out.")
    if holder := Scope.objects.filter(namespace=namespace).first():
        raise Invalid.at("namespace", f"{namespace} is already bound to {holder.label}.")


def _place(scope: Scope, parent: Scope) -> None:
    old, scope.path = scope.path, f"{parent.path}{scope.pk}/"
    branch = Scope.objects.filter(path__startswith=old) if old else Scope.objects.filter(pk=scope.pk)
    branch.update(path=Concat(Value(scope.path), Substr("path", len(old) + 1)))
    if any(moved.depth >= MAX_DEPTH for moved in Scope.objects.departments().filter(path__startswith=scope.path)):
        raise Invalid.at("parent", f"Departments nest at most {MAX_DEPTH} deep.")


scope_of = resolve_scope  # MOVED
