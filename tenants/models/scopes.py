"""The organisation's tree: the site at the root, departments nested below it, and projects as the leaves."""

from typing import Self

from django.db import models

from tenants.models.named import Named, NamedQuerySet, unique_name
from tenants.principal import Principal
from tenants.roles import Permission


class ScopeQuerySet(NamedQuerySet["Scope"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where_or_above())

    def allowing(self, principal: Principal, permission: Permission) -> Self:
        return self.filter(principal.where(permission))

    def departments(self) -> Self:
        return self.filter(kind=Scope.Kind.DEPARTMENT)

    def projects(self) -> Self:
        return self.filter(kind=Scope.Kind.PROJECT)

    def in_tree_order(self) -> list["Scope"]:
        """Each parent before its children, and siblings by name."""
        scopes = {scope.pk: scope for scope in self}

        def names(scope: Scope) -> list[tuple[str, str]]:
            return [(scopes[pk].kind, scopes[pk].name.lower()) for pk in scope.lineage if pk in scopes]

        return sorted(scopes.values(), key=names)

    def site(self) -> "Scope":
        return self.get(kind=Scope.Kind.SITE)


class Scope(Named):
    class Kind(models.TextChoices):
        SITE = "site"
        DEPARTMENT = "department"
        PROJECT = "project"

    kind = models.CharField(max_length=10, choices=Kind)
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children")
    # The ids from the root down to this scope, as "/1/4/9/", so that a branch is one prefix.
    path = models.TextField(db_index=True)
    approval_above_gpus = models.PositiveIntegerField(null=True, default=None)
    # A namespace that existed before the project. Where empty, the portal makes one.
    namespace = models.CharField(max_length=63, blank=True, default="")

    objects = ScopeQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("scope", "kind")]

    @property
    def noun(self) -> str:
        return self.kind

    @property
    def label(self) -> str:
        return "the site" if self.kind == self.Kind.SITE else f"{self.kind} {self.name}"

    @property
    def lineage(self) -> list[int]:
        """Ids from the site down to this scope."""
        return [int(part) for part in self.path.split("/") if part]

    @property
    def depth(self) -> int:
        """0 for a department at the top."""
        return len(self.lineage) - 2

    @property
    def url(self) -> str:
        return "/organisation/" if self.kind == self.Kind.SITE else f"/{self.kind}s/{self.name}/"

    def name_if(self, kind: str) -> str | None:
        return self.name if self.kind == kind else None
