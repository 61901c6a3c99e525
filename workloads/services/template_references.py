"""Keeps the OWNER.NAME references in templates true when their owner is renamed."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from tenants.models import Scope
from turnwell.references import PERSONAL, SHARED, SITE, Reference, split_credential_reference
from workloads.models import Credential, DataSource, Environment, Preset, Template


def rename_owner(scope: Scope, old_name: str) -> None:
    """Call it once the department or project has its new name, in the same transaction."""
    templates = Template.objects.filter(scope__path__startswith=scope.path) | Template.objects.filter(
        scope__in=scope.lineage
    )
    renaming = _Renaming(scope, old_name)
    for template in templates.order_by("pk"):
        renamed = renaming.in_workload(template.workload)
        if renamed != template.workload:
            Template.objects.filter(pk=template.pk).update(workload=renamed)


class _Renaming:
    def __init__(self, scope: Scope, old_name: str) -> None:
        self.scope = scope
        self.old_name = old_name.lower()

    def in_workload(self, stored: dict[str, Any]) -> dict[str, Any]:
        workload = deepcopy(stored)
        for program in workload, workload.get("launcher", {}):
            self._in_field(program, "environment", Environment)
            self._in_field(program.get("resources", {}), "preset", Preset)
        for mount in workload.get("data", []):
            self._in_field(mount, "source", DataSource)
        self._in_field(workload, "checkpoints", DataSource)
        for index, written in enumerate(workload.get("credentials", [])):
            sort, rest = split_credential_reference(written)
            workload["credentials"][index] = ".".join(filter(None, [sort, self._renamed(rest, Credential)]))
        return workload

    def _in_field(self, mapping: dict[str, Any], field: str, model: Any) -> None:
        if field in mapping:
            mapping[field] = self._renamed(mapping[field], model)

    def _renamed(self, written: str, model: Any) -> str:
        reference = Reference.parse(written)
        if reference.owner.lower() != self.old_name or reference.kind not in ("", self.scope.kind):
            return written
        # A department and a project can have one name, and then the reference may mean the other.
        if not model.objects.filter(scope=self.scope).called(reference.name).exists():
            return written
        needs_kind = self.scope.name.lower() in (SITE, PERSONAL, SHARED)
        return str(replace(reference, owner=self.scope.name, kind=self.scope.kind if needs_kind else reference.kind))
