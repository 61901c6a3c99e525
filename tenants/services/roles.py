"""Saves and deletes custom roles, which an administrator builds for the site or for their department."""

from collections.abc import Iterator

from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import ROLES, Permission, custom_role
from tenants.models import CustomRole, Grant, Scope, Token
from tenants.services import audit
from tenants.services.dependents import Dependency, Dependent, register_finder
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.specs.accounts import CustomRoleSpec
from turnwell.errors import Conflict, Forbidden, Invalid
from turnwell.quantities import format_count


@transaction.atomic
def save_role(principal: Principal, spec: CustomRoleSpec, mode: SaveMode) -> CustomRole:
    principal.require_somewhere(Permission.ORGANISE)
    locks.lock(locks.SITE)
    if spec.name.lower() in ROLES:
        raise Invalid.at("name", f"{spec.name.lower()} is built in, and cannot be changed. Choose another name.")
    role = find_existing(principal, CustomRole.objects.all(), spec.name, mode, "role")
    values = spec.given("title", "permissions")
    if role:
        require_may_define(principal, role.scope, role.permissions)
        if spec.given("department") and (spec.department or "").lower() != role.role.department.lower():
            owner = role.scope.label if role.scope else "the whole site"
            raise Invalid.at("department", f"The role belongs to {owner}, and that never changes. Create another role.")
        # A department may have taken the name since the file was written. Its holders must not get these permissions.
        if role.scope and mode is SaveMode.CREATE_OR_UPDATE and not spec.department:
            advice = f"Add `department: {role.scope.name}` to change that role, or choose another name."
            raise Invalid.at("department", f"The role {role.name} belongs to {role.scope.label}. {advice}")
    else:
        role = CustomRole(name=spec.name)
        if spec.department:
            departments = Scope.objects.visible_to(principal).departments()
            role.scope = departments.resolve(spec.department, "department", "department")
    require_may_define(principal, role.scope, spec.permissions or [])
    save_changes(principal, role, values, role.scope or Scope.objects.site())
    return role


def require_may_define(principal: Principal, department: Scope | None, permission_keys: list[str]) -> None:
    """A change reaches all of a role's holders. So it takes the right to give the role anywhere in its department."""
    if not department:
        principal.require_administrator("define a role that belongs to no department")
        return
    principal.require(Permission.ORGANISE, department)
    principal.require(Permission.MANAGE_MEMBERS, department)
    for permission in sorted(custom_role("", permission_keys).permissions):
        if not principal.can(permission, department):
            detail = f"You may not {permission} in {department.label}, so a role that may is not yours to define."
            raise Forbidden(detail, place=department, permission=permission)


def may_define(principal: Principal, role: CustomRole) -> bool:
    try:
        require_may_define(principal, role.scope, role.permissions)
    except Forbidden:
        return False
    return True


@transaction.atomic
def delete_role(principal: Principal, role: CustomRole) -> None:
    """Also revokes the tokens that are limited to the role."""
    locks.lock(locks.SITE)
    require_may_define(principal, role.scope, role.permissions)
    grant_count = Grant.objects.filter(role=role.name.lower()).count()
    if grant_count:
        raise Conflict(
            f"The role {role.name} is held {format_count(grant_count, 'time')}. Take it from its holders first."
        )
    revoked_count, _ = Token.objects.filter(role=role.name.lower()).delete()
    deleted, _ = role.delete()
    if deleted:
        old = {"permissions": role.permissions, "tokens": revoked_count}
        audit.record(principal, "role.delete", role.name, role.scope or Scope.objects.site(), old=old)


@register_finder
def _find_dependencies(subject: object) -> Iterator[Dependency]:
    """A branch cannot leave the department whose role is held in it, since that department could still change it."""
    if not isinstance(subject, Scope):
        return
    roles = {row.name.lower(): row.role for row in CustomRole.objects.exclude(scope=None).select_related("scope")}
    for grant in Grant.objects.filter(role__in=roles, scope__path__startswith=subject.path).with_related():
        role = roles[grant.role]
        label = f"{role.name} of {grant.holder} in {grant.scope.label}"
        yield Dependency(
            Dependent("role", str(grant.pk), label, grant.scope, remedy="Give them another role first."),
            gets=frozenset({role.name} if grant.scope.path.startswith(role.branch_path) else ()),
            need=f"to be inside department {role.department}",
        )
