"""Whose usage somebody may read. It goes by where work ran, so a move neither shows nor hides any of the past."""

from functools import cached_property
from typing import Any

from django.db.models import Q, QuerySet

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from turnwell.errors import Invalid
from workloads.accounting.ledger import charged_to
from workloads.models import Attempt


class Reader:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self.sees_everything = principal.can_everywhere(Permission.VIEW)
        paths = [reach.path for reach in principal.scoped_permissions if Permission.VIEW in reach.permissions]
        # The departments and projects in which the reader has a role.
        self.scope_ids = set() if self.sees_everything else {lineage_of(path)[-1] for path in paths}
        departments = Scope.objects.departments().filter(pk__in=self.scope_ids)
        self.department_ids = set(departments.values_list("pk", flat=True))

    def attempts(self, rows: QuerySet[Attempt]) -> QuerySet[Attempt]:
        if self.sees_everything:
            return rows
        in_projects = Q(project__in=self.scope_ids - self.department_ids)
        return rows.filter(Q(in_projects, *map(charged_to, self.department_ids), _connector=Q.OR))

    def may_read(self, path: str) -> bool:
        return self.sees_everything or not self.scope_ids.isdisjoint(lineage_of(path))

    def department(self, name: str, field: str = "department") -> Scope:
        found: Scope = self._resolve(Scope.objects.departments(), name, "department", field)
        return found

    def project(self, name: str) -> Scope:
        found: Scope = self._resolve(Scope.objects.projects(), name, "project", "project")
        return found

    def pool(self, name: str) -> Pool:
        found: Pool = self._resolve(Pool.objects.all(), name, "pool", "pool")
        return found

    def row_of(self, path: str, department: Scope | None) -> tuple[int, bool]:
        """The department under which a path is summed, and whether that row has only its own projects.

        Rows are one level below the department that is asked for or, by default, below the reader's only role. With
        roles in several places, each has a row. None of this depends on how the organisation is arranged today.
        """
        above = lineage_of(path)[:-1]
        if department:
            level = above.index(department.pk) + 1
        elif self.sees_everything:
            level = 1
        else:
            level = next((index for index, key in enumerate(above) if key in self.department_ids), len(above))
            level += self._has_one_branch
        return (above[level], False) if level < len(above) else (above[-1], True)

    @cached_property
    def _has_one_branch(self) -> bool:
        paths = [reach.path for reach in self.principal.scoped_permissions if Permission.VIEW in reach.permissions]
        top = min(paths, key=len, default="")
        return all(path.startswith(top) for path in paths)

    def _resolve(self, rows: Any, name: str, noun: str, field: str) -> Any:
        """What the reader no longer sees can still be named, if they may read usage of it."""
        try:
            return rows.visible_to(self.principal).resolve(name, field, noun)
        except Invalid:
            found = rows.called(name).first()
            if not found:
                raise
            condition = charged_to(found.pk) if noun == "department" else Q((noun, found))
            if not self.attempts(Attempt.objects.filter(condition)).exists():
                raise
            return found
