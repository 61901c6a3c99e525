"""Environments, presets and templates, and the first steps of saving anything that belongs to a scope."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from copy import copy
from typing import Any, TypeVar

from django.conf import settings
from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.owned import Owned
from tenants.services import audit
from tenants.services.dependents import lock_for_new_dependents, protecting_dependents, require_no_dependents
from tenants.services.owned import owned_row_and_scope
from tenants.services.saving import SaveMode, assign_fields, save_changes
from turnwell.errors import Forbidden, Invalid
from workloads.models import CodeArchive, Credential, DataSource, Environment, Preset, Template
from workloads.services.personal_catalog import delete_personal_item, save_personal_item
from workloads.specs.data import CredentialSpec, DataSourceSpec
from workloads.specs.gpus import GpuRequest
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec

ItemSpec = EnvironmentSpec | PresetSpec | TemplateSpec | CredentialSpec | DataSourceSpec
Item = TypeVar("Item", Environment, Preset, Template, Credential, DataSource)
CatalogItem = TypeVar("CatalogItem", Environment, Preset, Template)


@transaction.atomic
def save_environment(
    principal: Principal, spec: EnvironmentSpec, mode: SaveMode, row: Environment | None = None
) -> Environment:
    values = spec.given("title", "image", "command", "keep_entrypoint", "env", "working_dir", "port", "use")
    environment = _save(principal, Environment, spec, lambda _: values, mode, row)
    if not environment.image and not settings.LOCAL_BACKEND:
        raise Invalid.at("image", "An environment needs an image, such as nvcr.io/nvidia/nemo:25.02.")
    return environment


@transaction.atomic
def save_preset(principal: Principal, spec: PresetSpec, mode: SaveMode, row: Preset | None = None) -> Preset:
    return _save(principal, Preset, spec, lambda preset: _preset_values(preset, spec), mode, row)


def _preset_values(preset: Preset, spec: PresetSpec) -> dict[str, Any]:
    """`gpus` and `gpu_memory` are stored together, so a change to one needs the present value of the other."""
    present = GpuRequest.of(preset)
    given = spec.given("gpus", "gpu_memory")
    gpus = given.get("gpus", present.named_gpus or None)
    gpu = GpuRequest.from_fields(gpus, given.get("gpu_memory", None if gpus == 0 else present.gpu_memory))
    changed = {name: value for name, value in gpu._asdict().items() if name in given or value != getattr(preset, name)}
    return spec.given("title", "cpu", "memory", "disk") | changed


@transaction.atomic
def save_template(principal: Principal, spec: TemplateSpec, mode: SaveMode, row: Template | None = None) -> Template:
    values = spec.given("title", "workload")
    if spec.workload:
        values["workload"] = spec.workload.model_dump(exclude_unset=True, exclude_none=True)
    template = _save(principal, Template, spec, lambda _: values, mode, row)
    _retain_code(principal, template)
    return template


def _retain_code(principal: Principal, template: Template) -> None:
    """Ties a template to the code that it names, which would otherwise expire once no workload uses it."""
    key = template.workload.get("code")
    project = _project_of_code(principal, template)
    code = CodeArchive.objects.filter(key=key, project=project).first() if key else None
    if key and not code:
        raise Invalid.at(
            "workload.code",
            f"No code {key} was sent for {project.label}, or it has expired. Code stays in its project, so "
            "keep the template in that project, or leave out `code`.",
        )
    template.code = code
    template.save(update_fields=["code"])


def _project_of_code(principal: Principal, template: Template) -> Scope:
    """A personal template is usually for all of its owner's projects, and then its file can name the code's."""
    if not template.is_personal or template.scope.kind == Scope.Kind.PROJECT:
        return template.scope
    projects = Scope.objects.allowing(principal, Permission.SUBMIT).projects()
    return projects.called(template.workload.get("project") or "").first() or template.scope


@transaction.atomic
def delete_item(principal: Principal, item: Environment | Preset | Template) -> None:
    if item.is_personal:
        delete_personal_item(principal, item)
        return
    principal.require(Permission.MANAGE_CATALOG, item.scope)
    lock_catalog(type(item))
    if not isinstance(item, Template):  # what was made from a template is a copy
        require_no_dependents(principal, item, refusal=f"{item.noun.capitalize()} {item.name} cannot be deleted")
    deleted_rows, _ = item.delete()
    if deleted_rows:
        audit.record(principal, f"{item.noun}.delete", item.name, item.scope)


def lock_catalog(model: type[Owned]) -> None:
    """Serializes changes to this kind of row. Scheduling cycles are not held up."""
    locks.lock(locks.SITE, shared=True)
    locks.lock("data" if model in (Credential, DataSource) else "catalog")


def find_item_and_scope(
    principal: Principal, rows: Any, spec: ItemSpec, mode: SaveMode, row: Item | None
) -> tuple[Item, Scope]:
    """The row that the spec means, or a new one, and the scope that it is to have. The principal must manage both."""
    principal.require_somewhere(Permission.MANAGE_CATALOG)
    lock_catalog(rows.model)
    item, scope = owned_row_and_scope(principal, rows, spec, mode, row)
    return item or rows.model(name=spec.name), scope


def _save(
    principal: Principal,
    model: type[CatalogItem],
    spec: EnvironmentSpec | PresetSpec | TemplateSpec,
    values_for: Callable[[CatalogItem], Mapping[str, Any]],
    mode: SaveMode,
    row: CatalogItem | None,
) -> CatalogItem:
    if row and spec.personal not in (None, row.is_personal):
        raise Invalid.at("personal", f"{row.name} stays personal, or shared. Make another {row.noun}.")
    if row.is_personal if row else spec.personal:
        return save_personal_item(principal, model, spec, values_for, mode)
    try:
        principal.require_somewhere(Permission.MANAGE_CATALOG)
    except Forbidden as refusal:
        if row or principal.is_limited or not principal.can_somewhere(Permission.SUBMIT):
            raise
        advice = "To make one for yourself alone, give `personal: true`, or --personal."
        raise Forbidden(f"{refusal.detail} {advice}", permission=refusal.permission) from None
    item, scope = find_item_and_scope(principal, model.objects.shared(), spec, mode, row)
    values = {**values_for(item), "scope": scope}
    with protecting_item(principal, item, values, fields=["scope", "use"]):
        lock_for_new_dependents()
        save_changes(principal, item, values, scope)
    return item


def protecting_item(
    principal: Principal, item: Owned, values: Mapping[str, Any], *, fields: Collection[str]
) -> AbstractContextManager[None]:
    """Goes around saving `values`. `fields` are those by which a change can take something from a dependent."""
    _, changed = assign_fields(copy(item), {field: values[field] for field in fields if field in values})
    verb = "moved" if "scope" in changed else "changed in this way"
    refusal = f"{str(item._meta.verbose_name).capitalize()} {item.name} cannot be {verb}"
    return protecting_dependents(principal, item, refusal, when=bool(item.pk and changed))
