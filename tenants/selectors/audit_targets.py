"""The names and pages of what audit entries are about. Every app registers its own kinds when it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from tenants.auth.principal import Principal
from tenants.models import AuditEntry

# With a subquery in the condition, the log is read from its end. That is quick only if many entries match.
_MAX_KEYS_LISTED = 100

_KEYED_MODELS: dict[str, Any] = {}
_NAMED_MODELS: dict[str, Any] = {}


@dataclass(frozen=True)
class AuditTarget:
    name: str
    url: str = ""  # empty if the target is gone, or the reader may not see it


def register_keyed_target(noun: str, model: Any) -> None:
    """For actions like `NOUN.verb` whose target is a row's `key`. The row has a `name`, a `url` and `deleted_at`."""
    _KEYED_MODELS[noun] = model


def register_named_target(noun: str, model: Any) -> None:
    """For actions whose target is a row's `name`, which is unique in the site. The row has a `url`."""
    _NAMED_MODELS[noun] = model


def target_name_contains(text: str) -> Q:
    condition = Q(target__icontains=text)
    for model in _KEYED_MODELS.values():
        named = model.objects.filter(name__icontains=text).values_list("key", flat=True)
        keys = list(named[: _MAX_KEYS_LISTED + 1])
        if len(keys) > _MAX_KEYS_LISTED:
            condition |= Q(target__in=named)
            continue
        for key in keys:
            condition |= Q(target__icontains=key, target=key)  # the first half is what the index can answer
    return condition


def targets_of(principal: Principal, entries: Sequence[AuditEntry]) -> dict[int, AuditTarget]:
    """By the entry's id. Whoever may read an entry may see the project that a keyed target is in."""
    targets = {entry.target for entry in entries}
    found: dict[tuple[str, str], AuditTarget] = {}
    for noun, model in _KEYED_MODELS.items():
        for row in model.objects.filter(key__in=targets).only("key", "name", "deleted_at"):
            found[noun, row.key] = AuditTarget(row.name, "" if row.deleted_at else row.url)
    for noun, model in _NAMED_MODELS.items():
        for row in model.objects.visible_to(principal).filter(name__in=targets):
            found[noun, row.name] = AuditTarget(row.name, row.url)
    return {entry.pk: found.get((entry.noun, entry.target)) or _plain_target(entry) for entry in entries}


def _plain_target(entry: AuditEntry) -> AuditTarget:
    is_the_scope_itself = entry.noun == entry.scope.kind
    return AuditTarget(entry.target, entry.scope.url if is_the_scope_itself else "")
