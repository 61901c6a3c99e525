"""Who is asking, and what their roles allow."""

import secrets
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.db.models.lookups import In
from django.utils import timezone

from core.db.statements import prefetch_shared, prepared
from tenants.auth.permission_scopes import BranchSet, ScopedPermissions, intersection
from tenants.auth.roles import OPENING_CONTENTS, ROLES, Permission
from turnwell.errors import Forbidden

if TYPE_CHECKING:
    from tenants.models import Account, Scope, Token


# Up to this many branches are named one by one in a query. More are looked up in one subquery.
_FEW_BRANCHES = 4


@dataclass(frozen=True)
class Principal:
    account: "Account | None"
    reaches: tuple[ScopedPermissions, ...]
    address: str | None = None
    via: str = ""  # who is acting as this account, in the demo
    request_id: str = field(default_factory=lambda: secrets.token_hex(8))
    token_id: int | None = None
    means: str = ""  # how the caller has signed in, in words, for the record of what they make
    has_untrusted_proxy: bool = False  # so `address` is that proxy's
    is_limited: bool = False  # by the scope of its token

    @classmethod
    def of(cls, account: "Account", address: str | None = None, via: str = "") -> "Principal":
        return replace(cls.of_all([account])[account.pk], address=address, via=via)

    @classmethod
    def of_all(cls, accounts: Collection["Account"], at: datetime | None = None) -> dict[int, "Principal"]:
        """A service account can do no more than its sponsor can, and nothing once that may no longer manage it."""
        at = at or timezone.now()
        known = with_sponsors(accounts)
        held = _reaches_of(known.keys(), at)

        @cache
        def principal(account_id: int) -> Principal:
            account = known[account_id]
            own = tuple(held[account_id])
            if not account.rests_on_id or (account.is_in_grace(at) and not account.answers_to_id):
                return cls(account, own)
            sponsor = principal(account.rests_on_id)
            if account.is_in_grace(at) or sponsor.may_sponsor(account):
                return cls(account, intersection(own, sponsor.reaches))
            return cls(account, ())

        return {account.pk: principal(account.pk) for account in accounts}

    def through(self, token: "Token") -> "Principal":
        from tenants.models import CustomRole

        reaches = self.reaches
        if token.sponsor and not token.is_in_grace(timezone.now()):
            reaches = intersection(reaches, Principal.of(token.sponsor).reaches)
        is_limited = bool(token.role or token.scope)
        if is_limited:
            most = frozenset(Permission)
            if token.role:
                most = CustomRole.objects.with_built_in([token.role])[token.role].permissions
            # Within its scope, a token reads the contents that its account may read.
            bound = ScopedPermissions(token.scope.path if token.scope else "/", most, opens_contents=True)
            reaches = intersection(reaches, [bound])
        return replace(self, reaches=reaches, token_id=token.pk, is_limited=is_limited, means=f"token {token.name}")

    @classmethod
    def system(cls) -> "Principal":
        """Turnwell itself, or whoever runs a server command."""
        return cls(None, (ScopedPermissions("/", frozenset(Permission), opens_contents=True),))

    @property
    def name(self) -> str:
        return self.account.name if self.account else "turnwell"

    def can(self, permission: Permission, scope: "Scope") -> bool:
        return self._territory(permission).covers(scope.path)

    def can_above(self, permission: Permission, scope: "Scope") -> bool:
        """On the scope's parent."""
        return self._territory(permission).covers_parent_of(scope.path)

    def can_within(self, permission: Permission, scope: "Scope") -> bool:
        """On the scope, or on anything below it."""
        return self._territory(permission).overlaps(scope.path)

    def can_somewhere(self, permission: Permission) -> bool:
        return bool(self._territory(permission))

    def can_everywhere(self, permission: Permission) -> bool:
        return self._territory(permission).covers_the_site

    def can_read_contents(self, scope: "Scope") -> bool:
        """Variables' values and logs. What a department or the site shares is open to all who work inside it."""
        return self._open_contents.overlaps(scope.path)

    def may_sponsor(self, service_account: "Account") -> bool:
        """Whether this principal has the right that it takes to make that account, or a token for it."""
        if self.is_administrator:
            return True
        counts_as_them = self.account is not None and service_account.answers_to_id == self.account.responsible_id
        return counts_as_them and self.can(Permission.MANAGE_MEMBERS, service_account.home)

    @property
    def is_administrator(self) -> bool:
        return self.can_everywhere(Permission.MANAGE_SITE)

    def require(self, permission: Permission, scope: "Scope") -> None:
        if not self.can(permission, scope):
            raise Forbidden(f"You may not {permission} in {scope.label}. {self._advice(permission)}", place=scope)

    def require_somewhere(self, permission: Permission) -> None:
        if not self.can_somewhere(permission):
            raise Forbidden(f"You may not {permission}. {self._advice(permission)}")

    def require_administrator(self, action: str) -> None:
        if not self.is_administrator:
            raise Forbidden(f"Only a site administrator may {action}.")

    def where(self, permission: Permission, scope_field: str = "") -> Q:
        """Selects the rows in whose scope this principal has the permission."""
        if self.can_everywhere(permission):
            return Q(pk__isnull=False)
        roots = self._territory(permission).roots
        if len(roots) > _FEW_BRANCHES:
            return Q((f"{scope_field or 'pk'}__in", _scopes_within(roots)))
        lookup = f"{scope_field}__path__startswith" if scope_field else "path__startswith"
        return Q(Q(pk__in=[]), *((lookup, path) for path in roots), _connector=Q.OR)

    def where_or_above(self, scope_field: str = "") -> Q:
        """Selects the rows in the scopes that this principal sees, and in those above, whose rules bind them."""
        roots = self._territory(Permission.VIEW).roots
        above = {int(part) for path in roots for part in path.split("/")[1:-2]}
        return self.where(Permission.VIEW, scope_field) | Q((f"{scope_field or 'pk'}__in", above))

    def _territory(self, permission: Permission) -> BranchSet:
        if permission not in self._territories:
            paths = (reach.path for reach in self.reaches if permission in reach.permissions)
            self._territories[permission] = BranchSet(paths)
        return self._territories[permission]

    @cached_property
    def _territories(self) -> dict[Permission, BranchSet]:
        return {}

    @cached_property
    def _open_contents(self) -> BranchSet:
        return BranchSet(reach.path for reach in self.reaches if reach.opens_contents)

    def _advice(self, permission: Permission) -> str:
        least = [role.name for role in ROLES.values() if permission in role.permissions][-1]
        return (
            f"That takes the role {least} or above{', and a token whose scope allows it' if self.is_limited else ''}."
        )


def with_sponsors(accounts: Collection["Account"]) -> dict[int, "Account"]:
    """By id: these accounts, their sponsors, and those sponsors' in turn."""
    known = {account.pk: account for account in accounts}
    while missing := {account.rests_on_id for account in known.values() if account.rests_on_id} - known.keys():
        known |= {account.pk: account for account in _accounts_with(missing)}
    prefetch_shared([account for account in known.values() if account.rests_on_id], "made_in")
    return known


def _reaches_of(account_ids: Collection[int], at: datetime) -> dict[int, list[ScopedPermissions]]:
    from tenants.models import CustomRole

    grants = _grants_of(set(account_ids), at)
    roles = CustomRole.objects.with_built_in(role for *_, role in grants)
    held = defaultdict(list)
    for account_id, path, kind, role in grants:
        permissions = roles[role].permissions
        opens_contents = kind == "project" or not permissions.isdisjoint(OPENING_CONTENTS)
        held[account_id].append(ScopedPermissions(path, permissions, opens_contents))
    return held


@prepared
def _accounts_with(ids: Collection[int]) -> Any:
    from tenants.models import Account

    return Account.objects.filter(pk__in=ids)


@prepared
def _grants_of(accounts: Collection[int], at: datetime) -> Any:
    from tenants.models import Grant

    fields = "scope__path", "scope__kind", "role"
    in_force = Grant.objects.filter(Q(until=None) | Q(until__gt=at))
    direct = in_force.filter(account__in=accounts, account__is_active=True).values_list("account", *fields)
    by_group = in_force.filter(group__members__in=accounts, group__members__is_active=True)
    return direct.union(by_group.values_list("group__members", *fields), all=True)


def _scopes_within(roots: Collection[str]) -> QuerySet["Scope", Any]:
    """One comparison for each length of path, of which there are few, and not one for each root."""
    from tenants.models import Scope

    by_length = defaultdict(list)
    for path in roots:
        by_length[len(path)].append(path)
    matches = [In(Left("path", length), paths) for length, paths in by_length.items()]
    return Scope.objects.filter(Q(*matches, _connector=Q.OR)).values("pk")
