"""Creates a site file's new projects in bulk, since the site is locked for as long as that takes."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.db.models import TextField, Value
from django.db.models.functions import Cast, Concat

from quotas import signals
from quotas.models import Pool, Quota
from quotas.services.branches import Reorganisation, scope_values
from quotas.specs.branches import ProjectSpec, QuotaSpec
from tenants.auth.roles import Permission
from tenants.models import AuditEntry, Scope
from tenants.services import audit
from tenants.services.saving import assign_fields
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from turnwell.errors import errors_under

_BATCH_SIZE = 500


@dataclass(frozen=True)
class _Draft:
    """The unsaved rows of one new project."""

    path: str  # in the input
    project: Scope
    quotas: list[Quota]
    audit_entries: list[AuditEntry]
    changed_columns: list[str]


class NewProjects:
    """A fast path for ordinary new projects. It leaves all others to `Reorganisation.save`, which explains errors."""

    def __init__(self, changes: Reorganisation) -> None:
        self.changes = changes
        self.principal = changes.principal
        departments = Scope.objects.allowing(self.principal, Permission.ORGANISE).departments().open()
        self._departments = {department.name.lower(): department for department in departments}
        self._pools = {pool.name.lower(): pool for pool in Pool.objects.visible_to(self.principal).in_use()}

    def create(self, specs: Mapping[str, ProjectSpec]) -> dict[str, Scope]:
        """Takes specs by their paths in the input, and returns the projects that it has created, by the same paths."""
        taken_names = _names_in_use()
        drafts = []
        for path, spec in specs.items():
            if spec.name.lower() not in taken_names and self._is_ordinary(spec):
                with errors_under(path):
                    drafts.append(self._build_draft(spec, path))
        _insert(drafts)
        for draft in drafts:
            self.changes.paths[draft.project.pk] = f"{draft.path}."
            with errors_under(draft.path):
                self.changes.rules.check_and_record(draft.project, draft.changed_columns, is_new=True)
            for quota in draft.quotas:
                signals.quota_changed.send(Quota, quota=quota, is_removed=False)
        return {draft.path: draft.project for draft in drafts}

    def _is_ordinary(self, spec: ProjectSpec) -> bool:
        department = self._departments.get((spec.department or DEFAULT_DEPARTMENT).lower())
        if not department or spec.namespace or spec.archived:
            return False
        pool_names = [name.lower() for name in spec.quota or {}]
        if len(set(pool_names)) < len(pool_names) or not self._pools.keys() >= set(pool_names):
            return False
        stand_in = Scope(path=f"{department.path}0/")  # for the project, which has no id yet
        quotas = [Quota(scope=stand_in, pool=self._pools[name]) for name in pool_names]
        return not any(self.changes.increases.has_temporary_quota_above(quota) for quota in quotas)

    def _build_draft(self, spec: ProjectSpec, path: str) -> _Draft:
        department = self._departments[(spec.department or DEFAULT_DEPARTMENT).lower()]
        project = Scope(kind=Scope.Kind.PROJECT, name=spec.name)
        _, new = assign_fields(project, scope_values(self.principal, project, spec) | {"parent": department})
        created = audit.build_entry(self.principal, "project.create", project.name, project, new=new)
        draft = _Draft(path, project, quotas=[], audit_entries=[created], changed_columns=list(new))
        for name, quota_spec in (spec.quota or {}).items():
            if quota_spec:
                quota = Quota(scope=project, pool=self._pools[name.lower()])
                _, new = assign_fields(quota, quota_spec.given(*QuotaSpec.model_fields))
                draft.quotas.append(quota)
                created = audit.build_entry(self.principal, "quota.create", quota.name, project, new=new)
                draft.audit_entries.append(created)
        return draft


def _names_in_use() -> set[str]:
    """Projects' names in lower case, with their former names, which a site file may not take either."""
    rows = Scope.objects.projects().values_list("name", "former_names")
    return {name.lower() for present, former in rows for name in (present, *former)}


def _insert(drafts: list[_Draft]) -> None:
    projects = Scope.objects.bulk_create([draft.project for draft in drafts], batch_size=_BATCH_SIZE)
    for department in {project.parent for project in projects if project.parent}:
        own_path = Concat(Value(department.path), Cast("pk", TextField()), Value("/"), output_field=TextField())
        Scope.objects.filter(parent=department, path="").update(path=own_path)
    for draft in drafts:
        assert draft.project.parent
        draft.project.path = f"{draft.project.parent.path}{draft.project.pk}/"
        for audit_entry in draft.audit_entries:
            audit_entry.scope = draft.project  # assigned again, to pick up the project's new id
    Quota.objects.bulk_create([quota for draft in drafts for quota in draft.quotas], batch_size=_BATCH_SIZE)
    audit.record_all(audit_entry for draft in drafts for audit_entry in draft.audit_entries)
