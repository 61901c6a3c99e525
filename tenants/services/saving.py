"""The steps that every save of a named resource shares, whether it comes from a form, the API or the site file."""

from collections.abc import Collection, Mapping
from datetime import date
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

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
    CREATE_OR_UPDATE = auto()  # as applying a site file does


class FieldChanges(NamedTuple):
    """The fields that changed, with their values as the audit log shows them. `old` is empty for a new row."""

    old: dict[str, Any]
    new: dict[str, Any]


def find_existing(principal: Principal, rows: NamedQuerySet[M], name: str, mode: SaveMode, noun: str) -> M | None:
    """The row to update, or None to create one. Of a row that the principal may not see, they learn only its name."""
    row = rows.called(name).first()
    if row:
        if mode is SaveMode.CREATE or not rows.visible_to(principal).filter(pk=row.pk).exists():
            raise Invalid.at("name", f"The {noun} name '{name}' is taken. Names ignore letter case; choose another.")
    elif mode is SaveMode.UPDATE:
        raise Invalid.at("name", f"There is no {noun} '{name}' any more.")
    elif mode is SaveMode.CREATE_OR_UPDATE and isinstance(rows, RenamableQuerySet):
        _refuse_former_name(rows.visible_to(principal), name, noun)
    return row


def assign_fields(row: models.Model, values: Mapping[str, Any]) -> FieldChanges:
    """Sets the values without saving. None stands for a field's default."""
    is_new = row._state.adding
    old = {}
    new = {}
    for name, value in values.items():
        field: Any = row._meta.get_field(name)
        if value is None:
            value = field.get_default()
        before = None if is_new else getattr(row, name)
        setattr(row, name, value)
        if value == before or (is_new and value in ("", [], {})):
            continue
        old[name], new[name] = _only_changed_variables(name, _for_audit(field, before), _for_audit(field, value))
    return FieldChanges({} if is_new else old, new)


def save_changes(principal: Principal, row: Any, values: Mapping[str, Any], scope: Scope) -> bool:
    """Saves the row and its audit entry, unless nothing would change. Returns whether it saved."""
    is_new = row._state.adding
    old, new = assign_fields(row, values)
    if not is_new and not new:
        return False
    row.save(update_fields=None if is_new else list(new))
    audit.record(principal, f"{row.noun}.{'create' if is_new else 'update'}", row.name, scope, old, new)
    return True


def _refuse_former_name(rows: RenamableQuerySet[Any], name: str, noun: str) -> None:
    """An old site file must not create a second row under the name that the first has given up."""
    renamed = rows.formerly_called(name)
    if renamed:
        advice = "Use that name in the file. To make a new one, create it by hand first."
        raise Invalid.at("name", f"The {noun} '{name}' was renamed to {renamed.name}. {advice}")


def _only_changed_variables(name: str, old: Any, new: Any) -> tuple[Any, Any]:
    """Drops the unchanged variables from any `env`. The audit log keeps only names, which must show what changed."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old, new
    if name == "env":
        unchanged = {key for key in old.keys() & new.keys() if old[key] == new[key]}
        return _without(old, unchanged), _without(new, unchanged)
    old = dict(old)
    new = dict(new)
    for key in old.keys() & new.keys():
        old[key], new[key] = _only_changed_variables(key, old[key], new[key])
    return old, new


def _without(mapping: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _for_audit(field: object, value: object) -> object:
    if value is not None and hasattr(field, "format_quantity"):
        return field.format_quantity(value)
    return str(value) if isinstance(value, models.Model | date) else value
