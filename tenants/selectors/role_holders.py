"""Who can do what in a department or project, and why."""

from dataclasses import dataclass, field

from django.db.models import Prefetch

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Grant, Scope


@dataclass
class Holder:
    account: Account
    grants: list[Grant] = field(default_factory=list)
    permissions: frozenset[Permission] = frozenset()

    @property
    def note(self) -> str:
        if not self.account.is_active:
            return "Deactivated."
        if creator := self.account.answers_to:
            return f"It counts as {creator.name}, and can do no more than they can."
        return "" if self.account.last_login or self.account.kind == Account.Kind.SERVICE else "Has not signed in yet."


def holders_in(principal: Principal, scope: Scope) -> list[Holder]:
    """Of a group, those who had it when they last signed in. Roles above the scope count, since they hold here."""
    principal.require(Permission.VIEW, scope)
    members = Prefetch("group__members", Account.objects.select_related("answers_to"))
    grants = Grant.objects.in_force().filter(scope__in=scope.lineage).in_full().select_related("account__answers_to")
    holders: dict[int, Holder] = {}
    for grant in grants.prefetch_related(members).order_by("-scope__path", "pk"):
        for account in grant.group.members.all() if grant.group else filter(None, [grant.account]):
            holders.setdefault(account.pk, Holder(account)).grants.append(grant)
    for key, each in Principal.of_all([holder.account for holder in holders.values()]).items():
        holders[key].permissions = frozenset(permission for permission in Permission if each.can(permission, scope))
    return sorted(holders.values(), key=lambda holder: holder.account.name.lower())
