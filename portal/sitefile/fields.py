"""Reads and sets an entry's fields by dotted path, such as `policy.max_time_limit` or `quota.h100.limit`.

The fields come from the specs, so a new one needs nothing here. A list or a mapping that is replaced whole is one
field. A quota is also a field itself, such as `quota.h100`, whose value says whether it exists.
"""

from collections.abc import Mapping
from typing import Any

from events.specs.outbound import OutboundSpec
from portal.sitefile.entries import SCOPED_SECTIONS
from portal.sitefile.export import NESTED_SPECS
from portal.sitefile.specs import SiteFile
from quotas.specs.branches import PolicySpec
from tenants.specs.accounts import AccessSpec
from turnwell.schema import Spec

_SITE_SETTINGS: dict[str, type[Spec]] = {"access": AccessSpec, "outbound": OutboundSpec, "policy": PolicySpec}
_NOT_FIELDS = frozenset({"name", "email", "personal", "members", "roles"})  # they name the row, or list its roles


def given_fields(section: str, spec: Spec) -> dict[str, Any]:
    """The fields that the entry gives, nulls included. Pools' names are in lower case."""
    names = spec.model_fields_set - _NOT_FIELDS
    if section in SCOPED_SECTIONS or section == "roles":
        names -= {"project", "department"}
    nested_specs = _nested_specs_of(spec)
    fields: dict[str, Any] = {}
    for name in sorted(names):
        value = getattr(spec, name)
        if name == "quota":
            for pool, quota in (value or {}).items():
                fields[f"quota.{pool.lower()}"] = True if quota else None
                for field in sorted(quota.model_fields_set) if quota else ():
                    fields[f"quota.{pool.lower()}.{field}"] = getattr(quota, field)
        elif name in nested_specs:
            for field in sorted(value.model_fields_set if value else nested_specs[name].model_fields):
                fields[f"{name}.{field}"] = getattr(value, field, None)
        else:
            fields[name] = value
    return fields


def quota_of(field: str) -> str:
    """The quota that the field is, or is in. It is empty for any other field."""
    return ".".join(field.split(".")[:2]) if field.startswith("quota.") else ""


def value_at(document: Mapping[str, Any], field: str) -> Any:
    """The field's value in an entry that is written as JSON, or None if that leaves it out."""
    value: Any = document
    for part in field.split("."):
        if not isinstance(value, Mapping):
            return None
        value = value[part] if part in value else {key.lower(): item for key, item in value.items()}.get(part)
    return True if value is not None and field == quota_of(field) else value


def as_document(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nests values that are given by dotted path."""
    document: dict[str, Any] = {}
    for field, value in values.items():
        *parents, name = field.split(".")
        mapping = document
        for parent in parents:
            mapping = mapping.setdefault(parent, {})
        mapping[name] = value
    return document


def overlaid(spec: Spec, overlay: Spec) -> Any:
    """The spec, with those fields of the overlay that it does not give itself."""
    update = {}
    for name in overlay.model_fields_set:
        own = getattr(spec, name)
        added = getattr(overlay, name)
        if name not in spec.model_fields_set:
            update[name] = added
        elif own is not None and name == "quota":
            update[name] = _overlaid_quotas(own, added)
        elif own is not None and name in _nested_specs_of(spec):
            update[name] = overlaid(own, added)
    return spec.model_copy(update=update)


def _nested_specs_of(spec: Spec) -> Mapping[str, type[Spec]]:
    """The fields whose own fields are saved one by one."""
    return _SITE_SETTINGS if isinstance(spec, SiteFile) else NESTED_SPECS


def _overlaid_quotas(own: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    """The pools of `added` are in lower case."""
    quotas = {}
    remaining = dict(added)
    for pool, quota in own.items():
        overlay = remaining.pop(pool.lower(), None)
        quotas[pool] = overlaid(quota, overlay) if quota and overlay else quota
    return quotas | remaining
