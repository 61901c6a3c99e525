"""Finds the row that an entry means, among things that are named within their project or department."""

from typing import Any

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.owned import MAX_CANDIDATES, ambiguous
from tenants.services.saving import SaveMode
from tenants.services.scopes import resolve_scope
from turnwell.errors import Invalid


def owned_row_and_scope(principal: Principal, rows: Any, entry: Any, saving: SaveMode, row: Any) -> tuple[Any, Scope]:
    """The row to change, or None to make one, and the scope that it is to have. The principal manages both.

    Only a `row` that the caller has picked can move. Otherwise the entry means the row of its name in its own scope.
    """
    noun = str(rows.model._meta.verbose_name)
    names_its_scope = bool(entry.given("project", "department"))
    if row:
        row = rows.filter(pk=row.pk).first()  # as it is now that the lock is held
    elif saving is not SaveMode.CREATE and not names_its_scope:
        row = _only_managed(principal, rows, entry.name, noun)
    if row:
        principal.require(Permission.MANAGE_CATALOG, row.scope)
    scope = row.scope if row and not names_its_scope else resolve_scope(principal, entry)
    principal.require(Permission.MANAGE_CATALOG, scope)

    if row and row.scope_id == scope.pk:
        return row, scope
    namesake = rows.filter(scope=scope).called(entry.name).first()
    if namesake and (row or saving is SaveMode.CREATE):
        taken = f"The {noun} name '{entry.name}' is taken in {scope.label}."
        raise Invalid.at("project" if row else "name", f"{taken} Names ignore letter case; choose another.")
    if not (row or namesake) and saving is SaveMode.UPDATE:
        raise Invalid.at("name", f"There is no {noun} '{entry.name}' any more.")
    return row or namesake, scope


def _only_managed(principal: Principal, rows: Any, name: str, noun: str) -> Any:
    """An entry with no scope means the site's. From somebody who manages less than the site, it means their own."""
    if principal.can_everywhere(Permission.MANAGE_CATALOG):
        return None
    managed = rows.filter(principal.where(Permission.MANAGE_CATALOG, "scope"))
    found = list(managed.called(name)[: MAX_CANDIDATES + 1])
    if len(found) > 1:
        raise Invalid.at("project", f"{ambiguous(noun, name, found).detail} Give its `project` or `department`.")
    return found[0] if found else None
