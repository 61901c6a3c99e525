"""What a change deletes or archives, and what a department or project that it moves can no longer use."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Max

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import AuditEntry, Scope
from tenants.models.scopes import lineage_of
from tenants.selectors.effects import Effect, EffectKind, summarize_labels
from workloads.models import Credential, DataSource, Environment, Preset, Template

_INHERITED: tuple[Any, ...] = DataSource, Credential, Environment, Preset, Template
# By the action of an audit entry: what no comparison of work or keys shows.
_ENDINGS = {
    "credential.delete": ("credential", "This deletes {} for good."),
    "service-account.delete": ("service account", "This deletes {} for good."),
    "webhook.delete": ("webhook", "This deletes {} for good."),
    "workload.delete": ("workload", "This deletes {} for good, with any home folder."),
    "experiment.cancel": ("experiment", "This cancels {}."),
    "quota-request.cancel": ("quota request", "This withdraws {}."),
}


@dataclass(frozen=True)
class _Row:
    label: str
    is_archived: bool
    parent_id: int | None = None
    path: str = ""


class OrganisationWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._before = _read()
        self._last_audit_entry = AuditEntry.objects.aggregate(last=Max("pk", default=0))["last"]

    def effects(self) -> Iterator[Effect]:
        after = _read()
        archived = []
        for key, was in self._before.items():
            now = after.get(key)
            if not now:
                yield Effect(EffectKind.REMOVAL, f"This deletes {was.label} for good. It has no history.")
            elif now.is_archived and not was.is_archived:
                archived.append(now.label)
            elif now.parent_id != was.parent_id:
                yield from self._losses(was, now)
        if archived:
            kept = "What is archived takes no work, and can be restored. Its history and its usage stay readable."
            yield Effect(EffectKind.REMOVAL, f"This archives {summarize_labels(archived)}. {kept}")
        yield from self._endings()

    def _endings(self) -> Iterator[Effect]:
        entries = AuditEntry.objects.filter(pk__gt=self._last_audit_entry, request_id=self.principal.request_id)
        ended = list(entries.filter(action__in=_ENDINGS).order_by("pk").values_list("action", "target"))
        for action, (noun, wording) in _ENDINGS.items():
            labels = [f"{noun} {target}" for done, target in ended if done == action]
            if labels:
                yield Effect(EffectKind.REMOVAL, wording.format(summarize_labels(labels)), frozenset(labels))

    def _losses(self, was: _Row, now: _Row) -> Iterator[Effect]:
        left = set(lineage_of(was.path)) - set(lineage_of(now.path))
        lost = [
            f"{thing._meta.verbose_name} {thing.name}"
            for model in _INHERITED
            for thing in model.objects.visible_to(self.principal).filter(scope__in=left).order_by("name")
        ]
        if lost:
            yield Effect(EffectKind.ACCESS, f"After the move, {now.label} can no longer use {summarize_labels(lost)}.")


def _read() -> dict[tuple[type, int], _Row]:
    rows: dict[tuple[type, int], _Row] = {}
    for pk, name, archived in Pool.objects.values_list("pk", "name", "archived"):
        rows[Pool, pk] = _Row(f"pool {name}", archived)
    scopes = Scope.objects.order_by("path").values_list("pk", "kind", "name", "archived", "parent", "path")
    for pk, kind, name, archived, parent_id, path in scopes:
        rows[Scope, pk] = _Row(f"{kind} {name}", archived, parent_id, path)
    return rows
