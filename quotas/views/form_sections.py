"""The collapsible sections of a long form, as `sectioned_form.html` shows them."""

from typing import NamedTuple

from django.forms import BoundField


class FormSection(NamedTuple):
    heading: str
    lead: str
    fields: list[BoundField]
    is_open: bool
