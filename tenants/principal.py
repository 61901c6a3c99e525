"""Who is asking, and what their roles allow."""

import secrets
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from django.db.models import Q

from tenants.roles import ROLES, Permission
from turnwell.errors import Forbidden

if TYPE_CHECKING:
    from tenants.models import Account, Scope


@dataclass(frozen=True)
class Reach:
    """Permissions that hold on the scope at `path` and below."""

    path: str
    permissions: frozenset[Permission]


@dataclass(frozen=True)
class Principal:
    account: "Account | None"
    reaches: tuple[Reach, ...]
    address: str | None = None
    via: str = ""  # who is acting as this account, in the demo
    request_id: str = field(default_factory=lambda: secrets.token_hex(8))

    @classmethod
    def of(cls, account: "Account", address: str | None = None, via: str = "") -> "Principal":
        grants = account.grants.values_list("scope__path", "role") if account.is_active else []
        return cls(account, tuple(Reach(path, ROLES[role].permissions) for path, role in grants), address, via)

    @classmethod
    def system(cls) -> "Principal":
        """Turnwell itself, or whoever runs a server command."""
        return cls(None, (Reach("/", frozenset(Permission)),))

    @property
    def name(self) -> str:
        return self.account.name if self.account else "turnwell"

    def can(self, permission: Permission, scope: "Scope") -> bool:
        return any(scope.path.startswith(path) for path in self._paths(permission))

    def can_somewhere(self, permission: Permission) -> bool:
        return bool(self._paths(permission))

    def can_everywhere(self, permission: Permission) -> bool:
        return any(path.count("/") <= 2 for path in self._paths(permission))

    @property
    def is_administrator(self) -> bool:
        return self.can_everywhere(Permission.MANAGE_SITE)

    def require(self, permission: Permission, scope: "Scope") -> None:
        if not self.can(permission, scope):
            raise Forbidden(f"You may not {permission} in {scope.label}. {_what_it_takes(permission)}")

    def require_somewhere(self, permission: Permission) -> None:
        if not self.can_somewhere(permission):
            raise Forbidden(f"You may not {permission}. {_what_it_takes(permission)}")

    def require_administrator(self, action: str) -> None:
        if not self.is_administrator:
            raise Forbidden(f"Only a site administrator may {action}.")

    def where(self, permission: Permission, scope_field: str = "") -> Q:
        """Selects the rows in whose scope this principal has the permission."""
        if self.can_everywhere(permission):
            return Q(pk__isnull=False)
        lookup = f"{scope_field}__path__startswith" if scope_field else "path__startswith"
        return Q(Q(pk__in=[]), *((lookup, path) for path in self._paths(permission)), _connector=Q.OR)

    def where_or_above(self, scope_field: str = "") -> Q:
        """Selects the rows in the scopes that this principal sees, and in those above, whose rules bind them."""
        above = {int(part) for path in self._paths(Permission.VIEW) for part in path.split("/") if part}
        return self.where(Permission.VIEW, scope_field) | Q((f"{scope_field or 'pk'}__in", above))

    def _paths(self, permission: Permission) -> list[str]:
        return [reach.path for reach in self.reaches if permission in reach.permissions]


def _what_it_takes(permission: Permission) -> str:
    least = [role.name for role in ROLES.values() if permission in role.permissions][-1]
    return f"That takes the role {least} or above."
