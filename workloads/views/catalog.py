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
from tenants.auth.roles import Permission
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import ScopeField, SpecForm
from tenants.views.refusals import reporting_outcome
from turnwell.schema import Spec
from workloads.api.serializers import EnvironmentSerializer, PresetSerializer, TemplateSerializer
from workloads.models import Environment, Preset, Template, Workload
from workloads.models.catalog import Use, every_use
from workloads.selectors.earlier_requests import EarlierRequest
from workloads.services.catalog import delete_item, save_environment, save_preset, save_template
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec
from workloads.views.fields import CommandLineField


class CatalogForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    name = TextField(
        "Name", "Letters, digits, - and _. It never changes. Other teams can have the same one.", required=True
    )
    title = TextField("Title")
    scope = ScopeField("Available in")


class EnvironmentForm(CatalogForm):
    image = TextField("Image", example="nvcr.io/nvidia/nemo:25.02", code=True)
    command = CommandLineField("Default command", "Runs where a workload gives none. Empty: the image's own.", rows=2)
    env = KeyValueField("Variables", "Everyone who can use the environment can read them.", example="NCCL_DEBUG=INFO")
    working_dir = TextField("Working folder", example="/workspace", code=True)
    port = TextField("Port", "Where its web tool listens, if it has one.", example="8888")
    use = CheckboxListField(
        "For", widget=forms.CheckboxSelectMultiple(choices=Use.choices), initial=every_use, required=True
    )


class PresetForm(CatalogForm):
    gpus = TextField("GPUs", example="0")
    cpu = TextField("CPUs", "Empty: its GPUs' part of a node.", example="4")
    memory = TextField("Memory", "Empty: its GPUs' part of a node.", example="16Gi")


class TemplateForm(CatalogForm):
    workload = YamlField(
        "Workload",
        "Part or all of a workload file. People start from it, and can change any field.",
        rows=14,
        example="environment: nemo\nframework: torch\nworkers: 2\nresources: h100-8g",
    )


class _CatalogKind(NamedTuple):
    model: type[Environment | Preset | Template]
    serializer: type[BaseSerializer[Any]]
    form: type[CatalogForm]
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
    sorts = NAME_AND_SCOPE_SORTS | ({"gpus": ["gpus"]} if kind == "preset" else {})
    page = sorted_page(request, apply_search(request, items, "name", "title"), sorts, "name")
    rows = [(item, principal.can(Permission.MANAGE_CATALOG, item.scope)) for item in page["rows"]]
    context = page | {"rows": rows, "kind": kind, "may_add": principal.can_somewhere(Permission.MANAGE_CATALOG)}
    return render(request, "workloads/catalog.html", context)


def edit_item(request: HttpRequest, kind: str, name: str = "") -> HttpResponse:
    """Without a name, creates an item. A new template can be filled in from a workload."""
    catalog = _KINDS[kind]
    principal = principal_of(request)
    item = None
    initial = {}
    if name:
        item = catalog.model.objects.visible_to(principal).fetch(name)
        principal.require(Permission.MANAGE_CATALOG, item.scope)
        initial = {**catalog.serializer(item).data, "scope": ScopeField.value_for(item.scope)}
    elif kind == "template" and request.GET.get("from"):
        workload = Workload.objects.visible_to(principal).fetch(request.GET["from"])
        require_contents(principal, workload.project)
        initial = {"scope": ScopeField.value_for(workload.project), "workload": EarlierRequest(workload).as_template()}
    principal.require_somewhere(Permission.MANAGE_CATALOG)
    form = catalog.form(request, initial)
    form.fields["scope"].offer(principal, Permission.MANAGE_CATALOG)
    back = reverse("catalog", args=[kind])
    return handle_edit_form(request, form, item, noun=kind, spec_class=catalog.spec, save=catalog.save, back=back)


@require_POST
def delete_catalog_item(request: HttpRequest, kind: str, name: str) -> HttpResponse:
    principal = principal_of(request)
    item = _KINDS[kind].model.objects.visible_to(principal).fetch(name)
    with reporting_outcome(request, f"{kind.capitalize()} {item.name} is deleted."):
        delete_item(principal, item)
    return redirect("catalog", kind)
