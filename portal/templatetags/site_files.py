"""The tag that says which site files hold a row, for whoever would change it by hand."""

from typing import Any

from django import template

from portal.models import SiteFileRecord
from portal.sitefile.entries import MODELS
from tenants.models import Scope
from tenants.selectors.effects import summarize_labels

register = template.Library()


@register.simple_tag
def files_holding(row: Any, section: str = "") -> str:
    """Empty if there are none. For one of the site's settings, give its section in place of a row."""
    sections = [section] if section else [name for name, model in MODELS.items() if isinstance(row, model)]
    if getattr(row, "kind", "") == Scope.Kind.SITE:
        sections = ["policy"]  # the only one of the site's settings that its page shows
    records = SiteFileRecord.objects.filter(section__in=sections, is_held=True).order_by("pk")
    if not section:
        records = records.filter(row_id=row.pk)
    labels = list(dict.fromkeys(record.label for record in records))
    return summarize_labels(labels) if labels else ""
