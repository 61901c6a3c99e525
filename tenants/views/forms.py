"""The base of all forms.

A form only gathers its fields into the document that the API would take. Specs and services validate that document,
and the form shows their errors beside the fields that they name.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.text import capfirst

from core.http.form_fields import MultilineSecretField, SecretField, SelectField, TextField, WordListField, YamlField
from tenants.auth.callers import audit_refusal
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.views.refusals import detail_for_page
from turnwell.documents import read_json
from turnwell.errors import Invalid, Refusal, quoted

FormAction = Callable[[dict[str, Any]], HttpResponse]


class ScopeField(SelectField):
    """Chooses the site, a department or a project, and writes `project` and `department` into the document."""

    def offer(self, principal: Principal, permission: Permission) -> None:
        """Sets the choices to the scopes in which the principal has the permission."""
        scopes = Scope.objects.allowing(principal, permission).filter(archived=False).without_rules().in_tree_order()
        choices = [(self.value_for(scope), capfirst(scope.label)) for scope in scopes]
        # The widest scope comes first, and a hurried click must not choose it.
        self.widget.choices = [("", "Choose"), *choices] if len(choices) > 1 else choices
        self.required = True
        self.widget.is_required = True

    @staticmethod
    def value_for(scope: Scope) -> str:
        return f"{scope.kind}:{scope.name}"

    def place(self, document: dict[str, Any], path: str, value: Any) -> None:
        kind, _, name = value.partition(":")
        document |= {field: name if field == kind else None for field in ("project", "department")}


def run_as_fields(help_text: str) -> tuple[TextField, TextField, WordListField]:
    """The fields `uid`, `gid` and `groups`."""
    return (
        TextField("UID", help_text, path="run_as.uid"),
        TextField("GID", path="run_as.gid", example="the UID"),
        WordListField("Further GIDs", path="run_as.groups", rows=1),
    )


class SpecForm(forms.Form):
    fields: dict[str, Any]
    # Maps the path of an error to the field that shows it, for paths that no field has.
    aliases: Mapping[str, str] = {}
    status = 400  # of the response, if the form has errors
    seen = ""  # the saved values as JSON, which the page sends back so that a concurrent edit can be noticed

    def __init__(self, request: HttpRequest, initial: Mapping[str, Any] | None = None) -> None:
        self.request = request
        self._saved_values = dict(initial or {})
        self._conflicts: dict[str, str] = {}  # by field, the value that somebody else has saved, in words
        data = request.POST if request.method == "POST" else None
        super().__init__(data, initial=request.GET.dict() | self._saved_values, label_suffix="")

    def merge_concurrent_edits(self) -> None:
        """Call on a form that edits a row, so that it does not undo what somebody saved after it was opened.

        The other person's value stays in a field that this user left alone. A field that both changed is an error.
        """
        current = {
            name: _as_submitted(field.prepare_value(self._saved_values.get(name, field.initial)))
            for name, field in self.fields.items()
            if not _is_secret(field)
        }
        self.seen = json.dumps(current)
        try:
            when_opened = dict(read_json(self.request.POST.get("seen", "").encode()))
        except (Invalid, ValueError, TypeError):
            return
        data = self.request.POST.copy()
        self.data = data
        for name, saved in current.items():
            original = when_opened.get(name, [])
            if saved == original:
                continue
            typed = _as_submitted(data.getlist(name))
            if typed == original:
                data.setlist(name, saved)
            elif typed != saved:
                self._conflicts[name] = quoted(", ".join(saved)) if saved else "nothing"

    def clean(self) -> None:
        for name, saved in self._conflicts.items():
            self.add_error(
                name, f"Somebody has set this to {saved} since you opened the form. Save again to replace that."
            )
            self.status = 409
        for name in self.request.POST.getlist("retype"):
            if name in self.secrets_to_retype and not self.data.get(name):
                self.add_error(name, "Type this secret again. To do without it, open the form afresh.")

    @property
    def secrets_to_retype(self) -> list[str]:
        """The secret fields that were filled in at this or an earlier submission. Their values are not sent back."""
        filled_earlier = self.request.POST.getlist("retype")
        secrets = [name for name, field in self.fields.items() if _is_secret(field)]
        return [name for name in secrets if self.data.get(name) or name in filled_earlier]

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for name, field in self.fields.items():
            field.place(document, field.path or name, self.cleaned_data[name])
        return document

    def run_action(self, action: FormAction, *, saves: bool = True) -> HttpResponse | None:
        """Passes a valid form's document to `action`. A refusal becomes the form's errors, and None is returned."""
        if not self.is_valid():
            return None
        try:
            with transaction.atomic() if saves else nullcontext():
                return action(self.document())
        except Invalid as invalid:
            for path, messages in invalid.errors.items():
                name = self._field_at(path)
                worded = [self.word_error(message, name, path) for message in messages]
                self.add_error(name, forms.ValidationError(worded))
        except Refusal as refusal:
            if saves:
                audit_refusal(self.request, refusal)
            self.add_error(None, detail_for_page(self.request, refusal))
            self.status = 403 if refusal.status == 403 else 400
        return None

    def word_error(self, message: str, name: str | None, path: str) -> str:
        """The text that the field `name` shows for an error at `path`. A YAML field adds the place within it."""
        field = self.fields.get(name or "")
        if not isinstance(field, YamlField):
            return message
        inner_path = path.removeprefix(field.path or name or "").lstrip(".")
        return f"{describe_path(inner_path)}: {message}" if inner_path else message

    def _field_at(self, path: str) -> str | None:
        """The name of the field for this path, or for its nearest parent that has one."""
        names = {**self.aliases, **{field.path or name: name for name, field in self.fields.items()}}
        while path and path not in names:
            path = path.rpartition(".")[0]
        return names.get(path)


def handle_form(
    request: HttpRequest, form: SpecForm, action: FormAction, template: str = "form.html", **context: Any
) -> HttpResponse:
    """Returns the action's response to a valid POST. Otherwise renders the form, with any errors."""
    response = form.run_action(action)
    if response:
        return response
    return render(request, template, {"form": form, **context}, status=form.status if form.errors else 200)


def describe_path(path: str) -> str:
    """A place in a file, with the entries of lists counted as people count them: `data.0` is "data, entry 1"."""
    return re.sub(r"\.([0-9]{1,6})(\.|$)", lambda match: f", entry {int(match[1]) + 1}{match[2] and ', '}", path)


def _is_secret(field: forms.Field) -> bool:
    return isinstance(field, SecretField | MultilineSecretField)


def _as_submitted(value: Any) -> list[str]:
    """A value as the sorted texts that a browser would send for it, so that saved and typed values can be compared."""
    if callable(value):
        value = value()
    items = value if isinstance(value, list) else [value]
    texts = [str(item).replace("\r\n", "\n").strip() for item in items if item is not None]
    return sorted(text for text in texts if text)
