"""Decides whose usage a principal may read.

Access follows the path under which work ran, so moving a project neither reveals nor hides any past usage.
"""

from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from turnwell.errors import Invalid
from workloads.accounting.ledger import charged_to
from workloads.models import Attempt


class DepartmentRowKey(NamedTuple):
    department_id: int
    own_projects: bool  # the path is of a project directly in that department


class UsageReader:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self.sees_everything = principal.can_everywhere(Permission.VIEW)
        self._role_paths = [role.path for role in principal.scoped_permissions if Permission.VIEW in role.permissions]
        # The departments and projects in which the reader has a role.
        self.scope_ids = set() if self.sees_everything else {lineage_of(path)[-1] for path in self._role_paths}
        departments = Scope.objects.departments().filter(pk__in=self.scope_ids)
        self.department_ids = set(departments.values_list("pk", flat=True))

    @property
    def readable(self) -> Q:
        if self.sees_everything:
            return Q()
        readable = Q(project__in=self.scope_ids - self.department_ids)
        for department_id in self.department_ids:
            readable |= charged_to(department_id)
        return readable

    def filter_readable(self, rows: QuerySet[Attempt]) -> QuerySet[Attempt]:
        return rows.filter(self.readable)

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

    def row_of(self, path: str, department: Scope | None) -> DepartmentRowKey:
        """The row of a report by department under which a path is summed.

        Rows are one level below the department that is asked for or, by default, below the reader's only role. With
        roles in several places, each has a row. None of this depends on how the organisation is arranged today.
        """
        above = lineage_of(path)[:-1]
        if department:
            level = above.index(department.pk) + 1
        elif self.sees_everything:
            level = 1
        else:
            role_levels = [index for index, scope_id in enumerate(above) if scope_id in self.department_ids]
            level = min(role_levels, default=len(above))
            if self._has_one_branch:
                level += 1
        if level < len(above):
            return DepartmentRowKey(above[level], own_projects=False)
        return DepartmentRowKey(above[-1], own_projects=True)

    @cached_property
    def _has_one_branch(self) -> bool:
        top = min(self._role_paths, key=len, default="")
        return all(path.startswith(top) for path in self._role_paths)

    def _resolve(self, rows: Any, name: str, noun: str, field: str) -> Any:
        """A scope or pool that the reader cannot see today can still be named, if they may read some of its usage."""
        try:
            return rows.visible_to(self.principal).resolve(name, field, noun)
        except Invalid:
            found = rows.called(name).first()
            if not found:
                raise
            condition = charged_to(found.pk) if noun == "department" else Q((noun, found))
            if not self.filter_readable(Attempt.objects.filter(condition)).exists():
                raise
            return found
