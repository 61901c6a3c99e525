"""Saves departments and projects: their place in the tree, and their own settings."""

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


def resolve_scope(principal: Principal, spec: ScopedSpec) -> Scope:
    """The project or department that the spec names, or else the site."""
    visible = Scope.objects.visible_to(principal)
    if spec.project and spec.department:
        raise Invalid.at("department", "Name a project or a department, not both.")
    if spec.project:
        return visible.projects().resolve(spec.project, field="project", noun="project")
    if spec.department:
        return visible.departments().resolve(spec.department, field="department", noun="department")
    return Scope.objects.site()


def save_scope(principal: Principal, scope: Scope, parent: Scope, values: Mapping[str, Any]) -> None:
    """Creates, moves or changes a department or project, inside the caller's transaction."""
    locks.lock(locks.SITE)
    is_new = scope._state.adding
    gets_new_path = is_new or parent.pk != scope.parent_id
    principal.require(Permission.ORGANISE, parent if is_new else scope)
    if gets_new_path and scope.parent:
        principal.require(Permission.ORGANISE, scope.parent)
        principal.require(Permission.ORGANISE, parent)
        if scope.pk in parent.lineage:
            raise Invalid.at("parent", f"That makes a cycle: {parent.name} is {scope.name} or lies inside it.")
    if "namespace" in values and (values["namespace"] or "") != scope.namespace:
        _check_namespace(principal, scope, values["namespace"])
    will_be_archived = bool(values.get("archived", scope.archived))
    if parent.archived and not will_be_archived:
        raise Invalid.at("archived", f"Department {parent.name} is archived. Restore that first.")
    changes_archived = will_be_archived != scope.archived
    if changes_archived:
        principal.require(Permission.ORGANISE, parent)
    refusal = f"{scope.kind.capitalize()} {scope.name} cannot be moved"
    with protecting_dependents(principal, scope, refusal, when=gets_new_path and not is_new):
        save_changes(principal, scope, {**values, "parent": parent}, scope)
        if gets_new_path:
            _update_paths(scope, parent)
    if changes_archived and scope.archived:
        _archive_branch(principal, scope)


def _archive_branch(principal: Principal, scope: Scope) -> None:
    refusal = f"{scope.kind.capitalize()} {scope.name} cannot be archived"
    try:
        require_no_dependents(principal, RightToRunWork(scope), refusal=refusal)
    except Conflict as conflict:
        raise Invalid.at("archived", conflict.detail) from None
    for descendant in Scope.objects.filter(path__startswith=scope.path, archived=False):
        save_changes(principal, descendant, {"archived": True}, descendant)


def _check_namespace(principal: Principal, scope: Scope, namespace: str | None) -> None:
    principal.require_administrator("bind a namespace")
    if scope.namespace_policies:
        added = " and ".join(scope.namespace_policies)
        raise Invalid.at("namespace", f"Take the policies that were added to {scope.namespace} off first: {added}.")
    if not namespace:
        return
    if re.fullmatch(_SYSTEM_NAMESPACES, namespace):
        raise Invalid.at("namespace", f"{namespace} is a system namespace. Choose another, or leave it out.")
    bound_to = Scope.objects.filter(namespace=namespace).first()
    if bound_to:
        raise Invalid.at("namespace", f"{namespace} is already bound to {bound_to.label}.")


def _update_paths(scope: Scope, parent: Scope) -> None:
    """Rewrites the path of the scope and of everything inside it. A new scope has no path yet."""
    old_path = scope.path
    scope.path = f"{parent.path}{scope.pk}/"
    branch = Scope.objects.filter(path__startswith=old_path) if old_path else Scope.objects.filter(pk=scope.pk)
    branch.update(path=Concat(Value(scope.path), Substr("path", len(old_path) + 1)))
    if any(moved.depth >= MAX_DEPTH for moved in Scope.objects.departments().filter(path__startswith=scope.path)):
        raise Invalid.at("parent", f"Departments nest at most {MAX_DEPTH} deep.")
