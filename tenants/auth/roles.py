"""Permissions, and the built-in roles that bundle them. A role held on a scope applies to everything below it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum


class Permission(StrEnum):
    """A value completes the sentence "You may not ..."."""

    VIEW = "see workloads and quotas"
    SUBMIT = "submit workloads"
    APPROVE = "decide requests"
    MANAGE_WORKLOADS = "manage other people's workloads"
    MANAGE_MEMBERS = "manage members"
    MANAGE_CATALOG = "manage environments, presets, templates, data sources, credentials and webhooks"
    REQUEST_QUOTA = "ask for more quota"
    READ_AUDIT = "read the audit log"
    ORGANISE = "manage departments, projects and their quotas"
    MANAGE_SITE = "manage clusters, pools, namespaces and sign-in"

    @property
    def key(self) -> str:
        """The permission's name in site files and in the API."""
        return self.name.lower()


# Every role has VIEW. Whoever has MANAGE_SITE can give themselves any role, so only the administrator has that.
FOR_CUSTOM_ROLES = [
    permission for permission in Permission if permission not in (Permission.VIEW, Permission.MANAGE_SITE)
]


# Held above a project, any of these opens its logs and its variables' values. Viewing, approving and auditing do not.
PERMISSIONS_THAT_READ_CONTENTS = frozenset(
    {
        Permission.SUBMIT,
        Permission.MANAGE_WORKLOADS,
        Permission.MANAGE_MEMBERS,
        Permission.MANAGE_CATALOG,
        Permission.ORGANISE,
        Permission.MANAGE_SITE,
    }
)


@dataclass(frozen=True)
class Role:
    name: str
    permissions: frozenset[Permission]
    scope_kinds: tuple[str, ...]  # on which it can be held
    # A department's own role can be held only inside that department, whose name and path these are.
    department: str = ""
    branch_path: str = "/"


_ANYWHERE = ("site", "department", "project")
_VIEWER = frozenset({Permission.VIEW})
_RESEARCHER = _VIEWER | {Permission.SUBMIT}
_PROJECT_ADMIN = _RESEARCHER | {
    Permission.APPROVE,
    Permission.MANAGE_WORKLOADS,
    Permission.MANAGE_MEMBERS,
    Permission.MANAGE_CATALOG,
    Permission.REQUEST_QUOTA,
}
_DEPARTMENT_ADMIN = _PROJECT_ADMIN | {Permission.READ_AUDIT, Permission.ORGANISE}

ADMINISTRATOR = Role("administrator", frozenset(Permission), ("site",))
# From the most powerful to the least.
ROLES = {
    role.name: role
    for role in (
        ADMINISTRATOR,
        Role("department-admin", _DEPARTMENT_ADMIN, ("department",)),
        Role("project-admin", _PROJECT_ADMIN, ("department", "project")),
        Role("researcher", _RESEARCHER, _ANYWHERE),
        Role("viewer", _VIEWER, _ANYWHERE),
    )
}


def permission_keys(permissions: Collection[Permission]) -> list[str]:
    """In the order in which `Permission` lists them."""
    return [permission.key for permission in Permission if permission in permissions]


def custom_role(name: str, keys: Iterable[str], department: str = "", branch_path: str = "/") -> Role:
    return Role(name, _VIEWER | {Permission[key.upper()] for key in keys}, _ANYWHERE, department, branch_path)
