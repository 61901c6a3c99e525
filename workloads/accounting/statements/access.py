"""Decides who may read a statement. It takes a role on the department or above: one in a project is not enough."""

from django.db.models import QuerySet

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from workloads.accounting.reports.readers import UsageReader


def departments_with_statements(principal: Principal) -> QuerySet[Scope]:
    return Scope.objects.departments().filter(principal.where(Permission.VIEW))


def readable_scopes(reader: UsageReader, path: str) -> list[int]:
    """The scopes in whose statements this reader is shown the work that ran under the path."""
    lineage = list(lineage_of(path))
    if reader.sees_everything:
        return lineage
    for index, scope_id in enumerate(lineage):
        if scope_id in reader.department_ids:
            return lineage[index:]
    return []
