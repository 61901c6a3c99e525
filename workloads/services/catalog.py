from collections.abc import Mapping
from typing import Any, TypeVar

from django.conf import settings
from django.db import transaction

from tenants import locks
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services import audit
from tenants.services.saving import Saving, existing, save_changes
from tenants.services.scopes import scope_of
from turnwell.errors import Invalid
from workloads.entries import EnvironmentEntry, PresetEntry
from workloads.models import Environment, Preset

Item = TypeVar("Item", Environment, Preset)


@transaction.atomic
def save_environment(principal: Principal, entry: EnvironmentEntry, saving: Saving) -> Environment:
    values = entry.given("title", "image", "command", "env", "working_dir", "port", "use")
    environment = _save(principal, Environment, entry, values, saving)
    if not environment.image and not settings.LOCAL_BACKEND:
        raise Invalid.at("image", "An environment needs an image, such as nvcr.io/nvidia/nemo:25.02.")
    return environment


@transaction.atomic
def save_preset(principal: Principal, entry: PresetEntry, saving: Saving) -> Preset:
    return _save(principal, Preset, entry, entry.given("title", "gpus", "cpu", "memory"), saving)


@transaction.atomic
def delete_item(principal: Principal, item: Environment | Preset) -> None:
    """Workloads hold copies, so none is affected."""
    principal.require(Permission.MANAGE_CATALOG, item.scope)
    if item.delete()[0]:
        audit.record(principal, f"{item.noun}.delete", item.name, item.scope)


def _save(
    principal: Principal,
    model: type[Item],
    entry: EnvironmentEntry | PresetEntry,
    values: Mapping[str, Any],
    saving: Saving,
) -> Item:
    principal.require_somewhere(Permission.MANAGE_CATALOG)
    locks.lock(locks.SITE)
    item = existing(principal, model.objects.all(), entry.name, saving, str(model._meta.verbose_name))
    if item:
        principal.require(Permission.MANAGE_CATALOG, item.scope)
    scope = item.scope if item and not entry.given("project", "department") else scope_of(principal, entry)
    principal.require(Permission.MANAGE_CATALOG, scope)
    item = item or model(name=entry.name)
    save_changes(principal, item, {**values, "scope": scope}, scope)
    return item
