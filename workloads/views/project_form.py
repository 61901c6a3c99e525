"""The base of the forms that start work in a project: their choices and their code follow the chosen project."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from core.http.form_fields import SelectField, TextField
from quotas.rules.policies import Policy
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.views.forms import SpecForm
from turnwell.references import bare_name
from workloads.accounting.personal_budgets import PersonalBudget, own_budgets
from workloads.models import CodeArchive, Workload
from workloads.storage.code_listing import code_paths
from workloads.views.project_choices import Choices, ProjectChoices

# The id of the element that asks for `render_project_parts`, whenever the project or the code has changed.
_REFRESHING_ELEMENT = "project-parts"
# A message names a field of the file either in backticks, or by a dotted path.
_FIELD_PATH = re.compile(r"`([a-z_.]+)`|\b(resources\.[a-z_]+)\b")


class ProjectForm(SpecForm):
    project = SelectField("Project")
    code = TextField("Code", widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, initial: Mapping[str, Any] | None = None) -> None:
        self.principal = principal_of(request)
        self.principal.require_somewhere(Permission.SUBMIT)
        super().__init__(request, initial)
        self.wants_project_parts = request.headers.get("HX-Trigger") == _REFRESHING_ELEMENT
        self._fields_of_project: list[str] = []

        projects = Scope.objects.allowing(self.principal, Permission.SUBMIT).projects().open()
        names = list(projects.order_by("name").values_list("name", flat=True))
        self.has_projects = bool(names)
        if names and not self.initial.get("project"):
            own_workloads = Workload.objects.filter(requester=self.principal.account).order_by("-pk")
            last_used = own_workloads.values_list("project__name", flat=True).first()
            self.initial["project"] = last_used if last_used in names else names[0]
        self.set_choices("project", [(name, name) for name in names])
        # What the whole site shares is all that can be offered for a project that takes no work from this person.
        self.scope = projects.called(self.printable_value("project")).first() or Scope.objects.site()
        self.choices = ProjectChoices(self.principal, self.scope)

        key = self.printable_value("code")
        self.archive = CodeArchive.objects.filter(project=self.scope, key=key).first() if key else None
        shows_code = self.wants_project_parts or "HX-Request" not in request.headers
        self.code_paths = code_paths(self.archive) if self.archive and shows_code else []

    @cached_property
    def policy(self) -> Policy:
        return Policy.for_scope(self.scope)

    def own_budgets(self) -> list[PersonalBudget]:
        return own_budgets(self.principal, self.policy.scopes)

    def offer(self, choices_by_field: Mapping[str, Choices]) -> None:
        """Sets the choices of the fields that depend on the project."""
        self._fields_of_project = list(choices_by_field)
        for name, offered in choices_by_field.items():
            self.set_choices(name, offered)

    def printable_value(self, name: str) -> str:
        """A field's value, for a query before the form has been validated."""
        value = str(self.data.get(name, "") if self.is_bound else self.initial.get(name) or "")
        return value if value.isprintable() else ""

    def render_project_parts(self) -> HttpResponse:
        fields = [self[name] for name in self._fields_of_project]
        return render(self.request, "workloads/project_parts.html", {"form": self, "fields": fields})

    def word_error(self, message: str, name: str | None, path: str) -> str:
        """Where a message names another field as a file does, the form calls that field by its label."""
        labels = {field.path or field_name: field.label for field_name, field in self.fields.items()}

        def label_for(match: re.Match[str]) -> str:
            label = labels.get(match[1] or match[2])
            return f"“{label}”" if label else match[0]

        return super().word_error(_FIELD_PATH.sub(label_for, message), name, path)

    def set_choices(self, name: str, offered: Choices) -> None:
        """A value that the field has is always offered, because a browser would silently send another in its place."""
        labels = dict(offered)
        spellings = {value.lower(): value for value in labels}
        initial = self.initial.get(name) or []
        values = [spellings.get(value.lower(), value) for value in ([initial] if isinstance(initial, str) else initial)]
        sent = self.request.POST.getlist(name)
        if isinstance(self.fields[name].widget, forms.CheckboxSelectMultiple):
            self.initial[name] = values or None
            # Browsers send ticked boxes in the page's order, and the order of buckets and credentials matters.
            labels = {value: _label_for_ticked(value, labels) for value in (*sent, *values)} | labels
        else:
            self.initial[name] = next(iter(values), None)
            labels |= {value: _label_for_other(value, labels) for value in (*values, *sent) if value not in labels}
        self.fields[name].widget.choices = list(labels.items())


def _label_for_other(value: str, offered: Collection[str]) -> str:
    """The label of a value that is not among the offered choices as it is written."""
    if ", " in value:  # several pools
        return value
    if not any(bare_name(name).lower() == bare_name(value).lower() for name in offered):
        return f"{value} (not available)"
    return value if "." in value else f"{value} (the project's nearest)"


def _label_for_ticked(value: str, offered: Collection[str]) -> str:
    is_mount_with_options = ":" in value
    return value if is_mount_with_options else _label_for_other(value, offered)
