"""Creates many projects with a few statements, since the site is locked meanwhile."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.db.models import TextField, Value
from django.db.models.functions import Cast, Concat

from quotas import signals
from quotas.models import Pool, Quota
from quotas.services.branches import Reorganisation
from quotas.specs.branches import ProjectSpec, QuotaSpec
from tenants.auth.roles import Permission
from tenants.models import AuditEntry, Scope
from tenants.services import audit
from tenants.services.ownership import run_as_change
from tenants.services.saving import assign_fields
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from turnwell.errors import errors_under

_BATCH = 500


@dataclass(frozen=True)
class _Draft:
    path: str
    project: Scope
    quotas: list[Quota]
    records: list[AuditEntry]
    changed: list[str]


class NewProjects(Reorganisation):
    """A short way for the usual new project. It leaves all others to `save`, which also says what is wrong with one."""

    def __init__(self, changes: Reorganisation) -> None:
        super().__init__(changes.principal)
        self.paths = changes.paths
        self.rules = changes.rules
        self.raises = changes.raises
        departments = Scope.objects.allowing(self.principal, Permission.ORGANISE).departments().filter(archived=False)
        self._departments = {department.name.lower(): department for department in departments}
        pools = Pool.objects.visible_to(self.principal).filter(archived=False)
        self._pools = {pool.name.lower(): pool for pool in pools}

    def create(self, entries: Mapping[str, ProjectSpec]) -> dict[str, Scope]:
        """Takes entries by their paths in the input, and returns the projects that it has made, by the same."""
        taken = _names_in_use()
        drafts = []
        for path, entry in entries.items():
            if entry.name.lower() not in taken and self._is_usual(entry):
                with errors_under(path):
                    drafts.append(self._draft(entry, path))
        _insert(drafts)
        for draft in drafts:
            self.paths[draft.project.pk] = f"{draft.path}."
            with errors_under(draft.path):
                self.rules.note(draft.project, draft.changed, is_new=True)
            for quota in draft.quotas:
                signals.quota_changed.send(Quota, quota=quota, is_removed=False)
        return {draft.path: draft.project for draft in drafts}

    def _is_usual(self, entry: ProjectSpec) -> bool:
        department = self._departments.get((entry.department or DEFAULT_DEPARTMENT).lower())
        names = [name.lower() for name in entry.quota or {}]
        if not department or entry.namespace or entry.archived:
            return False
        if len(set(names)) < len(names) or not self._pools.keys() >= set(names):
            return False
        inside = Scope(path=f"{department.path}0/")  # stands for the project, which has no id yet
        quotas = [Quota(scope=inside, pool=self._pools[name]) for name in names]
        return not any(self.raises.has_temporary_quota_above(quota) for quota in quotas)

    def _draft(self, entry: ProjectSpec, path: str) -> _Draft:
        department = self._departments[(entry.department or DEFAULT_DEPARTMENT).lower()]
        project = Scope(kind=Scope.Kind.PROJECT, name=entry.name)
        values = self._values(entry) | run_as_change(self.principal, {}, entry) | {"parent": department}
        new = assign_fields(project, values)[1]
        draft = _Draft(path, project, [], [], list(new))
        draft.records.append(audit.build_entry(self.principal, "project.create", project.name, project, new=new))
        for name, asked in (entry.quota or {}).items():
            if asked:
                quota = Quota(scope=project, pool=self._pools[name.lower()])
                new = assign_fields(quota, asked.given(*QuotaSpec.model_fields))[1]
                draft.quotas.append(quota)
                draft.records.append(audit.build_entry(self.principal, "quota.create", quota.name, project, new=new))
        return draft


def _names_in_use() -> set[str]:
    """With former names, which a site file may not take either."""
    rows = Scope.objects.projects().values_list("name", "former_names")
    return {name.lower() for present, former in rows for name in (present, *former)}


def _insert(drafts: list[_Draft]) -> None:
    projects = Scope.objects.bulk_create([draft.project for draft in drafts], batch_size=_BATCH)
    for department in {project.parent for project in projects if project.parent}:
        own_path = Concat(Value(department.path), Cast("pk", TextField()), Value("/"), output_field=TextField())
        Scope.objects.filter(parent=department, path="").update(path=own_path)
    for draft in drafts:
        assert draft.project.parent
        draft.project.path = f"{draft.project.parent.path}{draft.project.pk}/"
        for record in draft.records:
            record.scope = draft.project  # which has its id now
    Quota.objects.bulk_create([quota for draft in drafts for quota in draft.quotas], batch_size=_BATCH)
    audit.record_all(record for draft in drafts for record in draft.records)
