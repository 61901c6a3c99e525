"""Finds the row that a spec means, among resources that are named within their project or department."""

from typing import Any

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.owned import MAX_CANDIDATES, ambiguous_name_error
from tenants.services.saving import SaveMode
from tenants.services.scopes import resolve_scope
from turnwell.errors import Invalid


def owned_row_and_scope(principal: Principal, rows: Any, spec: Any, mode: SaveMode, row: Any) -> tuple[Any, Scope]:
    """Returns the row to change, or None to create one, and the scope that it is to have.

    The principal must manage both the old scope and the new. Only a `row` that the caller has picked can move to
    another scope. Without one, the spec means the row of its name in its own scope.
    """
    noun = str(rows.model._meta.verbose_name)
    names_a_scope = bool(spec.given("project", "department"))
    if row:
        row = rows.filter(pk=row.pk).first()  # it may have changed before the caller took the lock
    elif mode is not SaveMode.CREATE and not names_a_scope:
        row = _only_managed_row(principal, rows, spec.name, noun)
    if row:
        principal.require(Permission.MANAGE_CATALOG, row.scope)
    scope = row.scope if row and not names_a_scope else resolve_scope(principal, spec)
    principal.require(Permission.MANAGE_CATALOG, scope)

    if row and row.scope_id == scope.pk:
        return row, scope
    namesake = rows.filter(scope=scope).called(spec.name).first()
    if namesake and (row or mode is SaveMode.CREATE):
        taken = f"The {noun} name '{spec.name}' is taken in {scope.label}."
        raise Invalid.at("project" if row else "name", f"{taken} Names ignore letter case; choose another.")
    if not row and not namesake and mode is SaveMode.UPDATE:
        raise Invalid.at("name", f"There is no {noun} '{spec.name}' any more.")
    return row or namesake, scope


def _only_managed_row(principal: Principal, rows: Any, name: str, noun: str) -> Any:
    """A spec without a scope means the site's row. From somebody who manages less than the site, it means their own."""
    if principal.can_everywhere(Permission.MANAGE_CATALOG):
        return None
    managed = rows.filter(principal.where(Permission.MANAGE_CATALOG, "scope"))
    candidates = list(managed.called(name)[: MAX_CANDIDATES + 1])
    if len(candidates) > 1:
        ambiguous = ambiguous_name_error(noun, name, candidates)
        raise Invalid.at("project", f"{ambiguous.detail} Give its `project` or `department`.")
    return candidates[0] if candidates else None
