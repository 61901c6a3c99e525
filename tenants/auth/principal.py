"""The principal: who is calling, and what their roles allow. Every service takes one, and checks it."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.db.models.lookups import In
from django.utils import timezone

from core.db.sql import fetch_by_ids, fetch_related, fetch_rows, placeholders
from tenants.auth.permission_scopes import BranchSet, ScopedPermissions, intersection
from tenants.auth.roles import PERMISSIONS_THAT_READ_CONTENTS, ROLES, Permission
from turnwell.errors import Forbidden

if TYPE_CHECKING:
    from tenants.models import Account, Scope, Token

# A query names up to this many branches one by one. More are looked up in one subquery.
_MAX_INLINE_BRANCHES = 4

# The roles in force of some active accounts, held directly or through a group. Every request runs this.
_GRANTS_SQL = """
    SELECT account.id, scope.path, scope.kind, held.role
    FROM (
        SELECT account_id, scope_id, role, until FROM tenants_grant WHERE account_id IN ({ids})
        UNION ALL
        SELECT member.account_id, scope_id, role, until
        FROM tenants_grant JOIN tenants_account_groups member USING (group_id)
        WHERE member.account_id IN ({ids})
    ) held
    JOIN tenants_account account ON account.id = held.account_id
    JOIN tenants_scope scope ON scope.id = held.scope_id
    WHERE account.is_active AND (held.until IS NULL OR held.until > %s)
"""


@dataclass(frozen=True)
class Principal:
    account: "Account | None"  # None for Turnwell itself
    scoped_permissions: tuple[ScopedPermissions, ...]
    address: str | None = None
    via: str = ""  # in the demo, the name of the administrator who is acting as this account
    request_id: str = field(default_factory=lambda: secrets.token_hex(8))
    token_id: int | None = None
    signed_in_with: str = ""  # such as "token ci". It is recorded on the credentials that the caller makes
    has_untrusted_proxy: bool = False  # if so, `address` is that proxy's
    is_limited: bool = False  # whether the caller's token is limited to a role or a scope
    scim_provider: str = ""  # the name of the identity provider that is calling SCIM. It has no account

    @classmethod
    def of(cls, account: "Account", address: str | None = None, via: str = "") -> "Principal":
        return replace(cls.of_all([account])[account.pk], address=address, via=via)

    @classmethod
    def of_all(cls, accounts: Collection["Account"], at: datetime | None = None) -> dict[int, "Principal"]:
        """By account id."""
        principals = cls.of_loaded(with_sponsors(accounts), at or timezone.now())
        return {account.pk: principals[account.pk] for account in accounts}

    @classmethod
    def of_loaded(cls, accounts_by_id: Mapping[int, "Account"], at: datetime) -> dict[int, "Principal"]:
        """By account id, for accounts that come with their sponsors, as `with_sponsors` returns them.

        A service account can do no more than its sponsor can, and nothing once the sponsor may no longer manage it.
        """
        granted = _granted_permissions(accounts_by_id.keys(), at)
        principals: dict[int, Principal] = {}

        def effective_permissions(account: "Account") -> tuple[ScopedPermissions, ...]:
            own = tuple(granted[account.pk])
            if not account.rests_on_id or (account.is_in_grace(at) and not account.answers_to_id):
                return own
            sponsor = principal_for(account.rests_on_id)
            if account.is_in_grace(at) or sponsor.may_sponsor(account):
                return intersection(own, sponsor.scoped_permissions)
            return ()

        def principal_for(account_id: int) -> Principal:
            if account_id not in principals:
                account = accounts_by_id[account_id]
                principals[account_id] = cls(account, effective_permissions(account))
            return principals[account_id]

        return {account_id: principal_for(account_id) for account_id in accounts_by_id}

    @classmethod
    def system(cls) -> "Principal":
        """Turnwell itself, or whoever runs a server command."""
        return cls(None, (ScopedPermissions("/", frozenset(Permission), opens_contents=True),))

    def limited_by_token(self, token: "Token") -> "Principal":
        """This principal, with no more than the token's sponsor, role and scope allow."""
        from tenants.models import CustomRole

        allowed = self.scoped_permissions
        if token.sponsor and not token.is_in_grace(timezone.now()):
            allowed = intersection(allowed, Principal.of(token.sponsor).scoped_permissions)
        is_limited = bool(token.role or token.scope)
        if is_limited:
            permissions = frozenset(Permission)
            if token.role:
                permissions = CustomRole.objects.with_built_in([token.role])[token.role].permissions
            # Within its scope, a token reads the contents that its account may read.
            limit = ScopedPermissions(token.scope.path if token.scope else "/", permissions, opens_contents=True)
            allowed = intersection(allowed, [limit])
        return replace(
            self,
            scoped_permissions=allowed,
            token_id=token.pk,
            is_limited=is_limited,
            signed_in_with=f"token {token.name}",
        )

    @property
    def name(self) -> str:
        if self.scim_provider:
            return f"scim:{self.scim_provider}"
        return self.account.name if self.account else "turnwell"

    @property
    def is_administrator(self) -> bool:
        return self.can_everywhere(Permission.MANAGE_SITE)

    def can(self, permission: Permission, scope: "Scope") -> bool:
        return self._branches(permission).covers(scope.path)

    def can_above(self, permission: Permission, scope: "Scope") -> bool:
        """On the scope's parent."""
        return self._branches(permission).covers_parent_of(scope.path)

    def can_within(self, permission: Permission, scope: "Scope") -> bool:
        """On the scope, or on anything below it."""
        return self._branches(permission).overlaps(scope.path)

    def can_somewhere(self, permission: Permission) -> bool:
        return bool(self._branches(permission))

    def can_everywhere(self, permission: Permission) -> bool:
        return self._branches(permission).covers_the_site

    def can_read_contents(self, scope: "Scope") -> bool:
        """Logs and variables' values. What a department or the site shares is open to all who work inside it."""
        return self._branches_with_open_contents.overlaps(scope.path)

    def may_sponsor(self, service_account: "Account") -> bool:
        """Whether this principal has the right that it takes to make that account, or a token for it."""
        if self.is_administrator:
            return True
        answers_to_caller = self.account is not None and service_account.answers_to_id == self.account.responsible_id
        return answers_to_caller and self.can(Permission.MANAGE_MEMBERS, service_account.home)

    def require(self, permission: Permission, scope: "Scope") -> None:
        if not self.can(permission, scope):
            detail = f"You may not {permission} in {scope.label}. {self._advice(permission)}"
            raise Forbidden(detail, place=scope, permission=permission)

    def require_somewhere(self, permission: Permission) -> None:
        if not self.can_somewhere(permission):
            raise Forbidden(f"You may not {permission}. {self._advice(permission)}", permission=permission)

    def require_administrator(self, action: str) -> None:
        if not self.is_administrator:
            raise Forbidden(f"Only a site administrator may {action}.", permission=Permission.MANAGE_SITE)

    def where(self, permission: Permission, scope_field: str = "") -> Q:
        """Selects the rows in whose scope this principal has the permission. Without a field, the rows are scopes."""
        if self.can_everywhere(permission):
            return Q(pk__isnull=False)
        roots = self._branches(permission).roots
        if len(roots) > _MAX_INLINE_BRANCHES:
            return Q((f"{scope_field or 'pk'}__in", _scopes_within(roots)))
        lookup = f"{scope_field}__path__startswith" if scope_field else "path__startswith"
        nothing = Q(pk__in=[])  # an empty Q would select every row
        return Q(nothing, *((lookup, path) for path in roots), _connector=Q.OR)

    def where_or_above(self, scope_field: str = "") -> Q:
        """Selects the rows in the scopes that this principal sees, and in those above, whose rules bind the caller."""
        roots = self._branches(Permission.VIEW).roots
        ancestor_ids = {int(part) for path in roots for part in path.split("/")[1:-2]}
        return self.where(Permission.VIEW, scope_field) | Q((f"{scope_field or 'pk'}__in", ancestor_ids))

    def _branches(self, permission: Permission) -> BranchSet:
        if permission not in self._branches_by_permission:
            paths = (scoped.path for scoped in self.scoped_permissions if permission in scoped.permissions)
            self._branches_by_permission[permission] = BranchSet(paths)
        return self._branches_by_permission[permission]

    @cached_property
    def _branches_by_permission(self) -> dict[Permission, BranchSet]:
        return {}

    @cached_property
    def _branches_with_open_contents(self) -> BranchSet:
        return BranchSet(scoped.path for scoped in self.scoped_permissions if scoped.opens_contents)

    def _advice(self, permission: Permission) -> str:
        lowest_role = [role.name for role in ROLES.values() if permission in role.permissions][-1]
        token_advice = ", and a token whose scope allows it" if self.is_limited else ""
        return f"That takes the role {lowest_role} or above{token_advice}."


def with_sponsors(accounts: Collection["Account"]) -> dict[int, "Account"]:
    """By id: these accounts, their sponsors, and those sponsors' in turn. A sponsored one has its `made_in` loaded."""
    from tenants.models import Account

    known = {account.pk: account for account in accounts}
    while missing := {account.rests_on_id for account in known.values() if account.rests_on_id} - known.keys():
        known |= {sponsor.pk: sponsor for sponsor in fetch_by_ids(Account, missing)}
    fetch_related([account for account in known.values() if account.rests_on_id], "made_in")
    return known


def _granted_permissions(account_ids: Collection[int], at: datetime) -> defaultdict[int, list[ScopedPermissions]]:
    from tenants.models import CustomRole

    granted: defaultdict[int, list[ScopedPermissions]] = defaultdict(list)
    if not account_ids:
        return granted
    grants = fetch_rows(_GRANTS_SQL.format(ids=placeholders(account_ids)), *account_ids, *account_ids, at)
    roles = CustomRole.objects.with_built_in(role_name for *_, role_name in grants)
    for account_id, path, scope_kind, role_name in grants:
        permissions = roles[role_name].permissions
        opens_contents = scope_kind == "project" or not permissions.isdisjoint(PERMISSIONS_THAT_READ_CONTENTS)
        granted[account_id].append(ScopedPermissions(path, permissions, opens_contents))
    return granted


def _scopes_within(roots: Collection[str]) -> QuerySet["Scope", Any]:
    """Makes one comparison for every length of path, of which there are few, and not one for every root."""
    from tenants.models import Scope

    roots_by_length = defaultdict(list)
    for path in roots:
        roots_by_length[len(path)].append(path)
    matches = [In(Left("path", length), paths) for length, paths in roots_by_length.items()]
    return Scope.objects.filter(Q(*matches, _connector=Q.OR)).values("pk")
