"""Roles that an administrator builds from permissions."""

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
def save_role(principal: Principal, entry: CustomRoleSpec, saving: SaveMode) -> CustomRole:
    principal.require_administrator("define roles")
    locks.lock(locks.SITE)
    if entry.name.lower() in ROLES:
        raise Invalid.at("name", f"{entry.name.lower()} is built in, and cannot be changed. Choose another name.")
    role = find_existing(principal, CustomRole.objects.all(), entry.name, saving, "role") or CustomRole(name=entry.name)
    save_changes(principal, role, entry.given("title", "permissions"), Scope.objects.site())
    return role


@transaction.atomic
def delete_role(principal: Principal, role: CustomRole) -> None:
    principal.require_administrator("define roles")
    locks.lock(locks.SITE)
    if held := Grant.objects.filter(role=role.name.lower()).count():
        raise Conflict(f"The role {role.name} is held {format_count(held, 'time')}. Take it from its holders first.")
    revoked = Token.objects.filter(role=role.name.lower()).delete()[0]
    if role.delete()[0]:
        old = {"permissions": role.permissions, "tokens": revoked}
        audit.record(principal, "role.delete", role.name, Scope.objects.site(), old=old)
