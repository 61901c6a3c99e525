"""Forms only gather text into the document that the API would take. Entries and services do the checking."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from html import escape
from typing import Any

from django import forms
from django.db import transaction
from django.forms.utils import flatatt
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import format_html
from django.utils.safestring import SafeString

from core.http.key_values import read_pairs, write_pairs
from tenants.auth.callers import note_refusal
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.documents import PASTED, read_document, read_json, write_document
from turnwell.errors import Invalid, Refusal, quoted
from turnwell.secret_text import as_secret


class Text(forms.CharField):
    """`path` is its dotted place in the document, where that is not its name."""

    def __init__(
        self, label: str, help_text: str = "", *, path: str = "", example: str = "", code: bool = False, **options: Any
    ) -> None:
        super().__init__(label=label, help_text=help_text, **{"required": False, **options})
        self.path = path
        self.widget.attrs |= {"placeholder": example} if example else {}
        self.widget.attrs |= {"class": "code", "spellcheck": "false", "autocapitalize": "off"} if code else {}

    def place(self, document: dict[str, Any], path: str, value: Any) -> None:
        *parents, name = path.split(".")
        for parent in parents:
            document = document.setdefault(parent, {})
        document[name] = value or None


class Select(forms.Select):
    """Django's renders a template for each option, which is too slow for a thousand projects."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        attributes = flatatt({"name": name, **self.build_attrs(self.attrs, attrs)})
        return format_html("<select{}>{}</select>", attributes, options(self.choices, value))


def options(choices: Iterable[Any], chosen: object) -> SafeString:
    """A choice is a value with its label, or one text for both, or a group's label with its choices."""
    parts = []
    for value, label in ((each, each) if isinstance(each, str) else each for each in choices):
        if isinstance(label, list):
            parts.append(f'<optgroup label="{escape(value)}">{options(label, chosen)}</optgroup>')
        else:
            parts.append(f'<option value="{escape(value)}"{" selected" * (value == chosen)}>{escape(label)}</option>')
    return SafeString("".join(parts))


class Choice(Text):
    def __init__(
        self, label: str, help_text: str = "", choices: Iterable[tuple[str, str]] = (), **options: Any
    ) -> None:
        super().__init__(label, help_text, widget=Select(choices=list(choices)), **options)


class Lines(Text):
    def __init__(self, label: str, help_text: str = "", rows: int = 3, **options: Any) -> None:
        super().__init__(label, help_text, widget=forms.Textarea({"rows": rows}), code=True, **options)

    def to_python(self, value: Any) -> Any:
        return str(super().to_python(value)).replace("\r\n", "\n")


class Words(Lines):
    """A list, as words with spaces, commas or line breaks between."""

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) if isinstance(value, list) else value


class Several(Text):
    """A list, as ticked boxes."""

    def to_python(self, value: Any) -> Any:
        return list(value or [])


class YesNo(Choice):
    def __init__(self, label: str, help_text: str = "", **options: Any) -> None:
        super().__init__(label, help_text, [("false", "No"), ("true", "Yes")], **options)

    def prepare_value(self, value: Any) -> Any:
        return "true" if value in (True, "true") else "false"


class When(Text):
    def __init__(self, label: str, help_text: str = "", **options: Any) -> None:
        super().__init__(f"{label}, in UTC", help_text, widget=forms.TextInput({"type": "datetime-local"}), **options)


class Pairs(Lines):
    """A mapping, as one NAME=value to a line."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{"strip": False, **options})

    def prepare_value(self, value: Any) -> Any:
        return write_pairs(value) if isinstance(value, dict) else value

    def to_python(self, value: Any) -> Any:
        return read_pairs(super().to_python(value))


class Yaml(Lines):
    """A list or a mapping, as a file would have it."""

    def __init__(self, *arguments: Any, typed: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options, strip=False)  # a block of text at the end keeps its last line break
        self.typed = typed

    def prepare_value(self, value: Any) -> Any:
        return (write_document(value) if value else "") if isinstance(value, list | dict) else value

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        try:
            return read_document(text.encode(), typed=self.typed, limits=PASTED) if text.strip() else None
        except Invalid as invalid:
            raise forms.ValidationError(invalid.detail) from None


class Secret(Text):
    """Never shown again, not even in a form that comes back with errors."""

    def __init__(self, label: str, help_text: str = "", **options: Any) -> None:
        super().__init__(label, help_text, widget=forms.PasswordInput({"autocomplete": "off"}), **options)


class _BlankTextarea(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class SecretLines(Text):
    """A `Secret` that can have several lines, such as a PEM key. A password box would drop its line breaks."""

    def __init__(self, label: str, help_text: str = "") -> None:
        box = _BlankTextarea({"rows": 3, "autocomplete": "off", "data-secret": True})
        super().__init__(label, help_text, widget=box, code=True, strip=False)

    def to_python(self, value: Any) -> Any:
        return as_secret(str(super().to_python(value)).replace("\r\n", "\n"))


class Where(Choice):
    """The site, a department or a project."""

    def offer(self, principal: Principal, permission: Permission) -> None:
        scopes = Scope.objects.allowing(principal, permission).filter(archived=False).in_brief().in_tree_order()
        choices = [(self.value_for(scope), scope.label[0].upper() + scope.label[1:]) for scope in scopes]
        # The widest scope comes first, and must not be what a hurried click gives.
        self.widget.choices = [("", "Choose"), *choices] if len(choices) > 1 else choices
        self.required = self.widget.is_required = True

    @staticmethod
    def value_for(scope: Scope) -> str:
        return f"{scope.kind}:{scope.name}"

    def place(self, document: dict[str, Any], path: str, value: Any) -> None:
        kind, _, name = value.partition(":")
        document |= {field: name if field == kind else None for field in ("project", "department")}


def run_as_fields(help_text: str) -> tuple[Text, Text, Words]:
    return (
        Text("UID", help_text, path="run_as.uid"),
        Text("GID", path="run_as.gid", example="the UID"),
        Words("Further GIDs", path="run_as.groups", rows=1),
    )


class SpecForm(forms.Form):
    fields: dict[str, Any]
    # From a path that errors use to the field that should show them, where no field has that path.
    aliases: Mapping[str, str] = {}
    status = 400  # of the page, if it has errors
    seen = ""  # what was saved when the page was made, for it to send back

    def __init__(self, request: HttpRequest, initial: Mapping[str, Any] | None = None) -> None:
        self.request = request
        data = request.POST if request.method == "POST" else None
        super().__init__(data, initial=request.GET.dict() | dict(initial or {}), label_suffix="")
        self._saved, self._clashes = dict(initial or {}), dict[str, str]()

    def keep_others_changes(self) -> None:
        """For a form that edits. What somebody else has saved since it was opened stays, or is asked about."""
        saved = {
            name: _as_sent(field.prepare_value(self._saved.get(name, field.initial)))
            for name, field in self.fields.items()
            if not isinstance(field, Secret | SecretLines)
        }
        self.seen = json.dumps(saved)
        try:
            seen = dict(read_json(self.request.POST.get("seen", "").encode()))
        except (Invalid, ValueError, TypeError):
            return
        self.data = data = self.request.POST.copy()
        for name, now in saved.items():
            typed, before = _as_sent(data.getlist(name)), seen.get(name, [])
            if now != before and typed == before:
                data.setlist(name, now)
            elif now != before and typed != now:
                self._clashes[name] = quoted(", ".join(now)) if now else "nothing"

    def clean(self) -> None:
        for name, now in self._clashes.items():
            self.add_error(
                name, f"Somebody has set this to {now} since you opened the form. Save again to replace that."
            )
            self.status = 409
        for name in self.request.POST.getlist("retype"):
            if name in self.secrets_to_retype and not self.data.get(name):
                self.add_error(name, "Type this secret again. To do without it, open the form afresh.")

    @property
    def secrets_to_retype(self) -> list[str]:
        """The secret fields that were filled in, at this try or an earlier one. Their values are not sent back."""
        earlier = self.request.POST.getlist("retype")
        secrets = [name for name, field in self.fields.items() if isinstance(field, Secret | SecretLines)]
        return [name for name in secrets if self.data.get(name) or name in earlier]

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for name, field in self.fields.items():
            field.place(document, field.path or name, self.cleaned_data[name])
        return document

    def attempt(self, action: Callable[[dict[str, Any]], HttpResponse], *, saves: bool = True) -> HttpResponse | None:
        if not self.is_valid():
            return None
        try:
            with transaction.atomic() if saves else nullcontext():
                return action(self.document())
        except Invalid as invalid:
            for path, messages in invalid.errors.items():
                self.add_error(self._field_at(path), forms.ValidationError(messages))
        except Refusal as refusal:
            if saves:
                note_refusal(self.request, refusal)
            self.add_error(None, refusal.detail)
            self.status = 403 if refusal.status == 403 else 400
        return None

    def _field_at(self, path: str) -> str | None:
        names = {**self.aliases, **{field.path or name: name for name, field in self.fields.items()}}
        while path and path not in names:
            path = path.rpartition(".")[0]
        return names.get(path)


def _as_sent(value: Any) -> list[str]:
    value = value() if callable(value) else value
    texts = (
        str(each).replace("\r\n", "\n").strip()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    )
    return sorted(filter(None, texts))


def form_page(
    request: HttpRequest,
    form: SpecForm,
    action: Callable[[dict[str, Any]], HttpResponse],
    template: str = "form.html",
    **context: Any,
) -> HttpResponse:
    return form.attempt(action) or render(
        request, template, {"form": form, **context}, status=form.status if form.errors else 200
    )
