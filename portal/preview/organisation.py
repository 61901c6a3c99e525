"""Finds what a change deletes, archives or ends, and what a department or project loses by being moved."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

from django.db.models import Max
from django.utils import timezone

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import AuditEntry, Scope
from tenants.models.scopes import lineage_of
from tenants.selectors.effects import Effect, EffectKind, summarize_labels
from turnwell.quantities import format_count
from workloads.models import Credential, DataSource, Environment, Preset, Template, Workload

_INHERITED_MODELS: tuple[Any, ...] = DataSource, Credential, Environment, Preset, Template
# Removals that no other watcher shows. Maps an audit action to the noun for its target and the effect's message.
_AUDITED_REMOVALS = {
    "credential.delete": ("credential", "This deletes {} for good."),
    "service-account.delete": ("service account", "This deletes {} for good."),
    "webhook.delete": ("webhook", "This deletes {} for good."),
    "workload.delete": ("workload", "This deletes {} for good, with any home folder."),
    "experiment.cancel": ("experiment", "This cancels {}."),
    "quota-request.cancel": ("quota request", "This withdraws {}."),
}


@dataclass(frozen=True)
class _RowSnapshot:
    label: str
    is_archived: bool
    parent_id: int | None = None
    path: str = ""
    earliest_end: date | None = None


class OrganisationWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._before = _take_snapshot()
        self._last_audit_id = AuditEntry.objects.aggregate(last=Max("pk", default=0))["last"]

    def effects(self) -> Iterator[Effect]:
        after = _take_snapshot()
        archived = []
        for key, old in self._before.items():
            new = after.get(key)
            if not new:
                yield Effect(EffectKind.REMOVAL, f"This deletes {old.label} for good. It has no history.")
            elif new.is_archived and not old.is_archived:
                archived.append(new.label)
            elif new.parent_id != old.parent_id:
                yield from self._describe_lost_inheritance(old, new)
        if archived:
            explanation = (
                "What is archived takes no work, and can be restored. Its history and its usage stay readable."
            )
            yield Effect(EffectKind.REMOVAL, f"This archives {summarize_labels(archived)}. {explanation}")
        yield from self._describe_earlier_ends(after)
        yield from self._describe_audited_removals()

    def _describe_earlier_ends(self, after: dict[tuple[type, int], _RowSnapshot]) -> Iterator[Effect]:
        today = timezone.now().date()
        labels_by_end: dict[date, dict[int, str]] = defaultdict(dict)
        for key, old in self._before.items():
            end = after[key].earliest_end if key in after else None
            old_end = old.earliest_end or date.max
            if end and end < old_end and old_end > today:
                labels_by_end[end][key[1]] = old.label
        for end, labels in sorted(labels_by_end.items()):
            when = "at once" if end <= today else f"at {end} 00:00 UTC"
            detail = f"This ends {summarize_labels(list(labels.values()))} {when}."
            count = Workload.objects.unfinished().without_tasks().filter(project__in=labels).count()
            stops_work = count > 0 and end <= today
            if stops_work:
                detail += f" That pauses {format_count(count, 'unfinished workload')}."
            else:
                detail += " Work that is unfinished then is paused."
            subjects = frozenset((pk, end) for pk in labels)
            yield Effect(EffectKind.STOP, f"{detail} Nothing stored is lost.", subjects, stops_work=stops_work)

    def _describe_audited_removals(self) -> Iterator[Effect]:
        entries = AuditEntry.objects.filter(pk__gt=self._last_audit_id, request_id=self.principal.request_id)
        removals = list(entries.filter(action__in=_AUDITED_REMOVALS).order_by("pk").values_list("action", "target"))
        for action, (noun, message) in _AUDITED_REMOVALS.items():
            labels = [f"{noun} {target}" for audited_action, target in removals if audited_action == action]
            if labels:
                yield Effect(EffectKind.REMOVAL, message.format(summarize_labels(labels)), frozenset(labels))

    def _describe_lost_inheritance(self, old: _RowSnapshot, new: _RowSnapshot) -> Iterator[Effect]:
        former_ancestor_ids = set(lineage_of(old.path)) - set(lineage_of(new.path))
        lost = [
            f"{item._meta.verbose_name} {item.name}"
            for model in _INHERITED_MODELS
            for item in model.objects.visible_to(self.principal).filter(scope__in=former_ancestor_ids).order_by("name")
        ]
        if lost:
            yield Effect(EffectKind.ACCESS, f"After the move, {new.label} can no longer use {summarize_labels(lost)}.")


def _take_snapshot() -> dict[tuple[type, int], _RowSnapshot]:
    rows: dict[tuple[type, int], _RowSnapshot] = {}
    for pk, name, archived in Pool.objects.values_list("pk", "name", "archived"):
        rows[Pool, pk] = _RowSnapshot(f"pool {name}", is_archived=archived)
    scopes = Scope.objects.order_by("path").values_list(
        "pk", "kind", "name", "archived", "parent", "path", "earliest_end"
    )
    for pk, kind, name, archived, parent_id, path, earliest_end in scopes:
        rows[Scope, pk] = _RowSnapshot(f"{kind} {name}", archived, parent_id, path, earliest_end)
    return rows
