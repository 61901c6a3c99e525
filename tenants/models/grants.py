"""Who holds which role, and where."""

from collections.abc import Collection, Iterable
from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import ROLES, Permission, Role, custom_role
from tenants.models.named import Named, NamedQuerySet, unique_name
from tenants.models.providers import Group
from tenants.models.scopes import Scope
from turnwell.errors import NotFound


class CustomRoleQuerySet(NamedQuerySet["CustomRole"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(Q(scope=None) | principal.where_or_above("scope"))

    def of_the_site(self) -> Self:
        return self.filter(scope=None)

    def fetch(self, name: str, noun: str = "") -> "CustomRole":
        if name.lower() in ROLES:
            raise NotFound(f"{name.lower()} is built in, and only a custom role can be changed or deleted.")
        return super().fetch(name, noun)

    def with_built_in(self, needed: Iterable[str] | None = None) -> dict[str, Role]:
        """By name, in lower case. If the `needed` names are all built in, only those are returned, with no query."""
        if needed is not None and ROLES.keys() >= set(needed):
            return ROLES
        return ROLES | {row.name.lower(): row.role for row in self.select_related("scope").order_by("name")}


class CustomRole(Named):
    permissions = models.JSONField(default=list)
    # The department that defined the role, inside which alone it can be held. Null for a role of the whole site.
    scope = models.ForeignKey(Scope, models.PROTECT, null=True, related_name="+")

    objects = CustomRoleQuerySet.as_manager()

    class Meta:
        verbose_name = "role"
        constraints = [unique_name("role")]

    @property
    def role(self) -> Role:
        if self.scope:
            return custom_role(self.name, self.permissions, self.scope.name, self.scope.path)
        return custom_role(self.name, self.permissions)


class GrantQuerySet(models.QuerySet["Grant"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.in_force().filter(principal.where(Permission.VIEW, "scope"))

    def in_force(self) -> Self:
        """A role ends exactly at its `until`, though its row is removed a little later."""
        return self.filter(Q(until=None) | Q(until__gt=timezone.now()))

    def held_by(self, account_ids: Collection[int]) -> Self:
        """The grants in force that these accounts hold, directly or through a group."""
        groups = Group.objects.filter(members__in=account_ids).values("pk")
        return self.in_force().filter(Q(account__in=account_ids) | Q(group__in=groups))

    def with_related(self) -> Self:
        return self.select_related("account", "group__provider", "scope")


class Grant(models.Model):
    """A role that one account or one group holds on a scope, and so on everything inside that scope."""

    account = models.ForeignKey("Account", models.CASCADE, null=True, related_name="grants")
    group = models.ForeignKey(Group, models.CASCADE, null=True, related_name="grants")
    role = models.CharField(max_length=63)  # in lower case
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="grants")
    until = models.DateTimeField(null=True, default=None)

    objects = GrantQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["account", "role", "scope"], name="grant_is_unique"),
            models.UniqueConstraint(fields=["group", "role", "scope"], name="group_grant_is_unique"),
            models.CheckConstraint(condition=Q(account=None) ^ Q(group=None), name="grant_has_one_holder"),
        ]

    @property
    def holder(self) -> str:
        if self.group:
            return self.group.label
        return self.account.name if self.account else ""
