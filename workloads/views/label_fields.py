"""The fields for labels, in the forms that start work."""

from typing import Any
from urllib.parse import quote

from django import forms

from core.http.form_fields import FastSelect, KeyValueField, TextField
from quotas.rules.labels import LabelRules
from turnwell.errors import quoted
from turnwell.labels import format_labels, normalize_key
from workloads.views.project_form import ProjectForm


class _LabelField(TextField):
    """One label. Its key can hold dots, so the form places its value, and `path` serves only for errors."""

    def __init__(self, key: str, help_text: str, **options: Any) -> None:
        super().__init__(f"Label: {key}", help_text, **options)
        self.key = key

    def place(self, document: dict[str, Any], path: str, value: Any) -> None:
        """See `LabelledForm.clean`."""


class LabelledForm(ProjectForm):
    """A label that the project's policy requires or limits has a field of its own. The others share `labels`."""

    labels = KeyValueField("Labels", "For search and chargeback. One KEY=value to a line.", example="paper=icml")

    def add_label_fields(self) -> None:
        rules = LabelRules(self.policy.scopes)
        initial = self.initial.get("labels")
        others = dict(initial) if isinstance(initial, dict) else {}
        for key in sorted(rules.required.keys() | rules.allowed.keys()):
            self._add_label_field(key, rules, initial=others.pop(key, ""))
        if isinstance(initial, dict):
            self.initial["labels"] = others

    def label_fields(self) -> list[forms.BoundField]:
        return [field for field in self if isinstance(field.field, _LabelField)]

    def other_default_labels(self) -> str:
        rules = LabelRules(self.policy.scopes)
        with_fields = rules.required.keys() | rules.allowed.keys()
        return format_labels({key: value for key, value in rules.defaults.items() if key not in with_fields})

    def clean(self) -> None:
        super().clean()
        if "labels" not in self.cleaned_data:
            return
        labels = self.cleaned_data["labels"]
        typed_keys = {normalize_key(key): key for key in labels}
        for name, field in self.fields.items():
            value = self.cleaned_data.get(name) if isinstance(field, _LabelField) else ""
            if value and labels.setdefault(typed_keys.get(field.key, field.key), value) != value:
                self.add_error("labels", f"{quoted(field.key)} has a field of its own. Remove its line here.")

    def _add_label_field(self, key: str, rules: LabelRules, initial: str) -> None:
        name = f"label-{quote(key, safe='')}"
        default = rules.defaults.get(key, "")
        is_asked_for = key in rules.required and not default
        help_text = f"The policy of {rules.required[key].label} requires it." if is_asked_for else ""
        path = f"{self.fields['labels'].path or 'labels'}.{key}"
        self.initial.setdefault(name, initial)
        if key not in rules.allowed:
            self.fields[name] = _LabelField(key, help_text, path=path, example=default)
            return
        self.fields[name] = _LabelField(key, help_text, path=path, widget=FastSelect())
        unchosen = f"The default, {default}" if default else "Choose" if is_asked_for else "None"
        self.set_choices(name, [("", unchosen), *((value, value) for value in rules.allowed[key])])
