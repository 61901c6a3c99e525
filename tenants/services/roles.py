"""Saves and deletes custom roles, which an administrator builds from permissions."""

from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import ROLES
from tenants.models import CustomRole, Grant, Scope, Token
from tenants.services import audit
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.specs.accounts import CustomRoleSpec
from turnwell.errors import Conflict, Invalid
from turnwell.quantities import format_count


@transaction.atomic
def save_role(principal: Principal, spec: CustomRoleSpec, mode: SaveMode) -> CustomRole:
    principal.require_administrator("define roles")
    locks.lock(locks.SITE)
    if spec.name.lower() in ROLES:
        raise Invalid.at("name", f"{spec.name.lower()} is built in, and cannot be changed. Choose another name.")
    role = find_existing(principal, CustomRole.objects.all(), spec.name, mode, "role") or CustomRole(name=spec.name)
    save_changes(principal, role, spec.given("title", "permissions"), Scope.objects.site())
    return role


@transaction.atomic
def delete_role(principal: Principal, role: CustomRole) -> None:
    """Also revokes the tokens that are limited to the role."""
    principal.require_administrator("define roles")
    locks.lock(locks.SITE)
    grant_count = Grant.objects.filter(role=role.name.lower()).count()
    if grant_count:
        raise Conflict(
            f"The role {role.name} is held {format_count(grant_count, 'time')}. Take it from its holders first."
        )
    revoked_count, _ = Token.objects.filter(role=role.name.lower()).delete()
    deleted, _ = role.delete()
    if deleted:
        old = {"permissions": role.permissions, "tokens": revoked_count}
        audit.record(principal, "role.delete", role.name, Scope.objects.site(), old=old)
