"""The steps that every named thing's save shares, whether it comes from a form, the API or the site file."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import Any, TypeVar

from django.db import models

from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.models.named import NamedQuerySet
from tenants.models.renaming import RenamableQuerySet
from tenants.services import audit
from turnwell.errors import Invalid

M = TypeVar("M", bound=models.Model)


class SaveMode(Enum):
    CREATE = auto()
    UPDATE = auto()
    CREATE_OR_UPDATE = auto()
    EITHER = CREATE_OR_UPDATE  # MOVED


def find_existing(principal: Principal, rows: NamedQuerySet[M], name: str, saving: SaveMode, noun: str) -> M | None:
    """Of something that the principal may not see, they learn only that its name is taken."""
    found = rows.called(name).first()
    if found and (saving is SaveMode.CREATE or not rows.visible_to(principal).filter(pk=found.pk).exists()):
        raise Invalid.at("name", f"The {noun} name '{name}' is taken. Names ignore letter case; choose another.")
    if not found and saving is SaveMode.EITHER and isinstance(rows, RenamableQuerySet):
        _refuse_former_name(rows.visible_to(principal), name, noun)
    if not found and saving is SaveMode.UPDATE:
        raise Invalid.at("name", f"There is no {noun} '{name}' any more.")
    return found


def _refuse_former_name(rows: RenamableQuerySet[Any], name: str, noun: str) -> None:
    """An old site file must not make a second one under the old name."""
    if renamed := rows.formerly(name):
        advice = "Use that name in the file. To make a new one, create it by hand first."
        raise Invalid.at("name", f"The {noun} '{name}' was renamed to {renamed.name}. {advice}")


def assign_fields(row: models.Model, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sets the values, with None for a field's default. Returns the old and new values of what changed."""
    old, new = {}, {}
    for name, value in values.items():
        field: Any = row._meta.get_field(name)
        if value is None:
            value = field.get_default()
        before = None if row._state.adding else getattr(row, name)
        setattr(row, name, value)
        if value != before and (value not in ("", [], {}) or not row._state.adding):
            old[name], new[name] = _only_changed_variables(name, _plain(field, before), _plain(field, value))
    return ({} if row._state.adding else old), new


def save_changes(principal: Principal, row: Any, values: Mapping[str, Any], scope: Scope) -> bool:
    """Saves the row and its audit entry, unless nothing would change. Returns whether it did."""
    creating = row._state.adding
    old, new = assign_fields(row, values)
    if not (creating or new):
        return False
    row.save(update_fields=None if creating else list(new))
    audit.record(principal, f"{row.noun}.{'create' if creating else 'update'}", row.name, scope, old, new)
    return True


def _only_changed_variables(name: str, old: Any, new: Any) -> tuple[Any, Any]:
    """The audit log keeps only the names in an `env`, so those must be the names of what has changed."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old, new
    if name == "env":
        same = {key for key in old.keys() & new.keys() if old[key] == new[key]}
        return _without(old, same), _without(new, same)
    old = dict(old)
    new = dict(new)
    for key in old.keys() & new.keys():
        old[key], new[key] = _only_changed_variables(key, old[key], new[key])
    return old, new


def _without(mapping: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _plain(field: Any, value: Any) -> Any:
    if value is not None and hasattr(field, "format_quantity"):
        return field.format_quantity(value)
    return str(value) if isinstance(value, models.Model) else value


Saving = SaveMode  # MOVED

existing = find_existing  # MOVED

assign = assign_fields  # MOVED
