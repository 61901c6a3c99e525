"""Keeps the OWNER.NAME references in templates true when their owner is renamed."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from django.db.models import Q

from tenants.models import Scope
from turnwell.references import PERSONAL, SHARED, SITE, Reference, split_ownership
from workloads.models import Credential, DataSource, Environment, Preset, Template

_OwnedModel = type[Credential | DataSource | Environment | Preset]


def rename_owner(scope: Scope, old_name: str) -> None:
    """Runs after the department or project has got its new name, in the same transaction."""
    templates = Template.objects.filter(Q(scope__path__startswith=scope.path) | Q(scope__in=scope.lineage))
    rewriter = _ReferenceRewriter(scope, old_name)
    for template in templates.order_by("pk"):
        renamed = rewriter.rewrite(template.workload)
        if renamed != template.workload:
            Template.objects.filter(pk=template.pk).update(workload=renamed)


class _ReferenceRewriter:
    def __init__(self, scope: Scope, old_name: str) -> None:
        self.scope = scope
        self.old_name = old_name.lower()

    def rewrite(self, stored: dict[str, Any]) -> dict[str, Any]:
        workload = deepcopy(stored)
        for program in workload, workload.get("launcher", {}):
            self._rewrite_field(program, "environment", Environment)
            self._rewrite_field(program.get("resources", {}), "preset", Preset)
        for mount in workload.get("data", []):
            self._rewrite_field(mount, "source", DataSource)
        self._rewrite_field(workload, "checkpoints", DataSource)
        for index, written in enumerate(workload.get("credentials", [])):
            ownership, rest = split_ownership(written)
            renamed = self._renamed(rest, Credential)
            workload["credentials"][index] = f"{ownership}.{renamed}" if ownership else renamed
        return workload

    def _rewrite_field(self, mapping: dict[str, Any], field: str, model: _OwnedModel) -> None:
        if field in mapping:
            mapping[field] = self._renamed(mapping[field], model)

    def _renamed(self, written: str, model: _OwnedModel) -> str:
        reference = Reference.parse(written)
        if reference.owner.lower() != self.old_name or reference.kind not in ("", self.scope.kind):
            return written
        # A department and a project can have one name, and then the reference may mean the other.
        if not model.objects.filter(scope=self.scope).called(reference.name).exists():
            return written
        # These words mean something else at the start of a reference.
        needs_kind = self.scope.name.lower() in (SITE, PERSONAL, SHARED)
        return str(replace(reference, owner=self.scope.name, kind=self.scope.kind if needs_kind else reference.kind))
