"""Who can do what in a department or project, and through which roles."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import Prefetch

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Grant, Scope


@dataclass(frozen=True)
class RoleHolder:
    account: Account
    grants: list[Grant]
    permissions: frozenset[Permission]

    @property
    def note(self) -> str:
        account = self.account
        if not account.is_active:
            return "Deactivated."
        if account.answers_to:
            return f"It counts as {account.answers_to.name}, and can do no more than they can."
        if account.kind == Account.Kind.PERSON and not account.last_login:
            return "Has not signed in yet."
        return ""


def role_holders_in(principal: Principal, scope: Scope, name_contains: str = "") -> list[RoleHolder]:
    """Roles above the scope count, since they hold here too. A group's members are as of their last sign-in."""
    principal.require(Permission.VIEW, scope)
    grants = (
        Grant.objects.in_force()
        .filter(scope__in=scope.lineage)
        .with_related()
        .select_related("account__answers_to")
        .prefetch_related(Prefetch("group__members", Account.objects.select_related("answers_to")))
        .order_by("-scope__path", "pk")
    )
    grants_by_account = defaultdict(list)
    for grant in grants:
        accounts = grant.group.members.all() if grant.group else [grant.account]
        for account in accounts:
            if account and name_contains.lower() in account.name.lower():
                grants_by_account[account].append(grant)
    principals = Principal.of_all(grants_by_account.keys())
    holders = []
    for account in sorted(grants_by_account, key=lambda account: account.name.lower()):
        can = principals[account.pk].can
        permissions = frozenset(permission for permission in Permission if can(permission, scope))
        holders.append(RoleHolder(account, grants_by_account[account], permissions))
    return holders
