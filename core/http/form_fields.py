"""Form fields that only gather text into a document such as the API takes. Specs and services do the validation."""

from collections.abc import Iterable
from html import escape
from typing import Any

from django import forms
from django.forms.utils import flatatt
from django.utils.html import format_html
from django.utils.safestring import SafeString

from core.http.key_values import read_pairs, write_pairs
from turnwell.documents import SERVER_LIMITS, read_document, write_document
from turnwell.errors import Invalid
from turnwell.secret_text import normalize_secret


class TextField(forms.CharField):
    """The base of all fields. `path` is the value's dotted place in the document, if that is not the field's name."""

    def __init__(
        self, label: str, help_text: str = "", *, path: str = "", example: str = "", code: bool = False, **options: Any
    ) -> None:
        options.setdefault("required", False)
        super().__init__(label=label, help_text=help_text, **options)
        self.path = path
        if example:
            self.widget.attrs["placeholder"] = example
        if code:
            self.widget.attrs |= {"class": "code", "spellcheck": "false", "autocapitalize": "off"}

    def place(self, document: dict[str, Any], path: str, value: Any) -> None:
        """Writes the cleaned value into the document. An empty value becomes null, which asks for the default."""
        *parents, name = path.split(".")
        for parent in parents:
            document = document.setdefault(parent, {})
        document[name] = value or None


class FastSelect(forms.Select):
    """Django's widget renders a template for every option, which is too slow for a thousand projects."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        attributes = flatatt({"name": name, **self.build_attrs(self.attrs, attrs)})
        return format_html("<select{}>{}</select>", attributes, render_options(self.choices, value))


def render_options(choices: Iterable[Any], chosen: object) -> SafeString:
    """A choice is a value with its label, or one text for both, or a group's label with a list of its choices."""
    parts = []
    for choice in choices:
        value, label = (choice, choice) if isinstance(choice, str) else choice
        if isinstance(label, list):
            parts.append(f'<optgroup label="{escape(value)}">{render_options(label, chosen)}</optgroup>')
        else:
            selected = " selected" if value == chosen else ""
            parts.append(f'<option value="{escape(value)}"{selected}>{escape(label)}</option>')
    return SafeString("".join(parts))


class SelectField(TextField):
    def __init__(
        self, label: str, help_text: str = "", choices: Iterable[tuple[str, str]] = (), **options: Any
    ) -> None:
        super().__init__(label, help_text, widget=FastSelect(choices=list(choices)), **options)


class YesNoField(SelectField):
    def __init__(self, label: str, help_text: str = "", **options: Any) -> None:
        super().__init__(label, help_text, [("false", "No"), ("true", "Yes")], **options)

    def prepare_value(self, value: Any) -> str:
        return "true" if value in (True, "true") else "false"


class CheckboxListField(TextField):
    def to_python(self, value: Any) -> Any:
        return list(value or [])


class UtcTimeField(TextField):
    def __init__(self, label: str, help_text: str = "", **options: Any) -> None:
        super().__init__(f"{label}, in UTC", help_text, widget=forms.TextInput({"type": "datetime-local"}), **options)


class MultilineField(TextField):
    def __init__(self, label: str, help_text: str = "", rows: int = 3, **options: Any) -> None:
        super().__init__(label, help_text, widget=forms.Textarea({"rows": rows}), code=True, **options)

    def to_python(self, value: Any) -> Any:
        return str(super().to_python(value)).replace("\r\n", "\n")


class WordListField(MultilineField):
    """A list, as words with spaces, commas or line breaks between them."""

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) if isinstance(value, list) else value


class KeyValueField(MultilineField):
    """A mapping, as one NAME=value to a line."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.setdefault("strip", False)
        super().__init__(*arguments, **options)

    def prepare_value(self, value: Any) -> Any:
        return write_pairs(value) if isinstance(value, dict) else value

    def to_python(self, value: Any) -> Any:
        return read_pairs(super().to_python(value))


class YamlField(MultilineField):
    """A list or a mapping, as a file would have it."""

    def __init__(self, *arguments: Any, typed: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options, strip=False)  # a block of text at the end keeps its last line break
        self.typed = typed

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, list | dict):
            return value
        return write_document(value) if value else ""

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        if not text.strip():
            return None
        try:
            return read_document(text.encode(), typed=self.typed, limits=SERVER_LIMITS)
        except Invalid as invalid:
            raise forms.ValidationError(invalid.detail) from None


class SecretField(TextField):
    """Its value is never shown again, not even in a form that comes back with errors."""

    def __init__(self, label: str, help_text: str = "", **options: Any) -> None:
        super().__init__(label, help_text, widget=forms.PasswordInput({"autocomplete": "off"}), **options)


class _BlankTextarea(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class MultilineSecretField(TextField):
    """Like `SecretField`, for a value such as a PEM key, whose line breaks a password input would drop."""

    def __init__(self, label: str, help_text: str = "") -> None:
        widget = _BlankTextarea({"rows": 3, "autocomplete": "off", "data-secret": True})
        super().__init__(label, help_text, widget=widget, code=True, strip=False)

    def to_python(self, value: Any) -> Any:
        return normalize_secret(str(super().to_python(value)).replace("\r\n", "\n"))
