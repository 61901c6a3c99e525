"""The lists and forms of environments, presets and templates."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from rest_framework.serializers import BaseSerializer

from core.http.form_fields import CheckboxListField, KeyValueField, TextField, YamlField
from core.http.pagination import NAME_AND_SCOPE_SORTS, apply_search, sorted_page
from tenants.auth.callers import principal_of
from tenants.auth.contents import require_contents
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models.personal import SharedOrPersonal
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import ScopeField, SpecForm
from tenants.views.refusals import reporting_outcome
from turnwell.schema import Spec
from workloads.api.serializers import EnvironmentSerializer, PresetSerializer, TemplateSerializer
from workloads.models import Environment, Preset, Template, Workload
from workloads.models.catalog import PRESET_GPUS, CatalogItem, Use, every_use
from workloads.selectors.catalog import may_start_from
from workloads.selectors.earlier_requests import EarlierRequest
from workloads.services.catalog import delete_item, save_environment, save_preset, save_template
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec
from workloads.views.fields import CommandLineField, EntrypointField

_PERSONAL = "personal:"  # the choice of scope for a personal row, in `ScopeField`'s format


class CatalogForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    name = TextField(
        "Name", "Letters, digits, - and _. It never changes. Other teams can have the same one.", required=True
    )
    title = TextField("Title")
    scope = ScopeField("Available in")


class PersonalOrSharedForm(CatalogForm):
    def offer_scopes(self, row: SharedOrPersonal | None, personal_label: str) -> None:
        """A new row can be personal if there is a label for that. A row stays personal, or shared."""
        principal = principal_of(self.request)
        self.is_personal = row.is_personal if row else None
        if self.is_personal:
            del self.fields["scope"]
            return
        field = self.fields["scope"]
        field.offer(principal, Permission.MANAGE_CATALOG)
        if not row and personal_label and principal.can_somewhere(Permission.SUBMIT):
            scopes = [(value, label) for value, label in field.widget.choices if value]
            field.widget.choices = [(_PERSONAL, personal_label), *scopes]

    def document(self) -> dict[str, Any]:
        is_personal = self.cleaned_data["scope"] == _PERSONAL if self.is_personal is None else self.is_personal
        return super().document() | {"personal": is_personal}


class EnvironmentForm(PersonalOrSharedForm):
    image = TextField("Image", example="nvcr.io/nvidia/nemo:25.02", code=True)
    command = CommandLineField("Default command", "Runs where a workload gives none. Empty: the image's own.", rows=2)
    keep_entrypoint = EntrypointField("Image's entrypoint", default="Automatic")
    env = KeyValueField(
        "Variables",
        "Not for secrets: whoever can use the environment, or read a workload that uses it, can read them.",
        example="NCCL_DEBUG=INFO",
    )
    working_dir = TextField("Working folder", example="/workspace", code=True)
    port = TextField("Port", "Where its web tool listens, if it has one.", example="8888")
    use = CheckboxListField(
        "For", widget=forms.CheckboxSelectMultiple(choices=Use.choices), initial=every_use, required=True
    )


class PresetForm(PersonalOrSharedForm):
    gpus = TextField("GPUs", "A whole number, or a part of one such as 0.25.", example="0")
    gpu_memory = TextField(
        "GPU memory", "The least for each GPU. Without GPUs, it takes as little of one as has that much.", example="any"
    )
    cpu = TextField("CPUs", "Empty: its GPUs' part of a node.", example="4")
    memory = TextField("Memory", "Empty: its GPUs' part of a node.", example="16Gi")
    disk = TextField("Local disk", "Empty: none is set aside.", example="100Gi")


class TemplateForm(PersonalOrSharedForm):
    workload = YamlField(
        "Workload",
        "Part or all of a workload file. People start from it, and can change any field.",
        rows=14,
        example="environment: nemo\nframework: torch\nworkers: 2\nresources: h100-8g",
    )


class _CatalogKind(NamedTuple):
    model: type[Environment | Preset | Template]
    serializer: type[BaseSerializer[Any]]
    form: type[PersonalOrSharedForm]
    spec: type[Spec]
    save: Callable[..., object]


_KINDS = {
    "environment": _CatalogKind(Environment, EnvironmentSerializer, EnvironmentForm, EnvironmentSpec, save_environment),
    "preset": _CatalogKind(Preset, PresetSerializer, PresetForm, PresetSpec, save_preset),
    "template": _CatalogKind(Template, TemplateSerializer, TemplateForm, TemplateSpec, save_template),
}


def item_list(request: HttpRequest, kind: str) -> HttpResponse:
    principal = principal_of(request)
    items = _KINDS[kind].model.objects.visible_to(principal).select_related("scope")
    sorts = NAME_AND_SCOPE_SORTS | ({"gpus": [PRESET_GPUS.asc()]} if kind == "preset" else {})
    page = sorted_page(request, apply_search(request, items, "name", "title"), sorts, "name")
    may_share = principal.can_somewhere(Permission.MANAGE_CATALOG)
    context = page | {
        "rows": [
            (item, isinstance(item, Template) and may_start_from(principal, item), _may_edit(principal, item))
            for item in page["rows"]
        ],
        "kind": kind,
        "may_share": may_share,
        "may_add": may_share or principal.can_somewhere(Permission.SUBMIT),
    }
    return render(request, "workloads/catalog.html", context)


def _may_edit(principal: Principal, item: CatalogItem) -> bool:
    if item.is_personal:
        return principal.can_somewhere(Permission.SUBMIT)
    return principal.can(Permission.MANAGE_CATALOG, item.scope)


def edit_item(request: HttpRequest, kind: str, name: str = "") -> HttpResponse:
    """Without a name, creates an item. A new template can be filled in from a workload."""
    catalog = _KINDS[kind]
    principal = principal_of(request)
    item = None
    initial = {}
    if name:
        item = catalog.model.objects.visible_to(principal).fetch(name)
        if not item.is_personal:
            principal.require(Permission.MANAGE_CATALOG, item.scope)
        initial = {**catalog.serializer(item).data, "scope": ScopeField.value_for(item.scope)}
    elif kind == "template" and request.GET.get("from"):
        workload = Workload.objects.visible_to(principal).fetch(request.GET["from"])
        require_contents(principal, workload.project)
        initial = {"workload": EarlierRequest(workload).as_template()}
        if principal.can(Permission.MANAGE_CATALOG, workload.project):
            initial["scope"] = ScopeField.value_for(workload.project)
    if not principal.can_somewhere(Permission.MANAGE_CATALOG):
        principal.require_somewhere(Permission.SUBMIT)
    form = catalog.form(request, initial)
    form.offer_scopes(item, personal_label="Only for you, in all your projects")
    back = reverse("catalog", args=[kind])
    return handle_edit_form(request, form, item, noun=kind, spec_class=catalog.spec, save=catalog.save, back=back)


@require_POST
def delete_catalog_item(request: HttpRequest, kind: str, name: str) -> HttpResponse:
    principal = principal_of(request)
    item = _KINDS[kind].model.objects.visible_to(principal).fetch(name)
    with reporting_outcome(request, f"{kind.capitalize()} {item.name} is deleted."):
        delete_item(principal, item)
    return redirect("catalog", kind)
