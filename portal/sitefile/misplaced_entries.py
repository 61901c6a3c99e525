"""Catches the entries of a site file whose `project` was probably forgotten."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models.functions import Lower

from events.models import Webhook
from portal.sitefile.export import CATALOG
from portal.sitefile.specs import SiteFile, place_and_name
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.effects import summarize_labels
from turnwell.errors import FieldErrors


def refuse_accidental_site_copies(principal: Principal, site: SiteFile) -> None:
    """An entry with no place means the site's. As a copy of a project's own, it would show that to everybody."""
    if not principal.can_everywhere(Permission.MANAGE_CATALOG):
        return
    problems = FieldErrors()
    for section, model in (CATALOG | {"webhooks": Webhook}).items():
        _check_section(problems, section, model, getattr(site, section))
    problems.raise_if_any()


def _check_section(problems: FieldErrors, section: str, model: Any, entries: Sequence[Any]) -> None:
    placeless = {index: entry for index, entry in enumerate(entries) if not entry.given("project", "department")}
    if not placeless:
        return
    names = {entry.name.lower() for entry in placeless.values()}
    owners: dict[str, list[Scope]] = defaultdict(list)
    for row in model.objects.alias(folded=Lower("name")).filter(folded__in=names).select_related("scope"):
        owners[row.name.lower()].append(row.scope)
    defined = {place_and_name(dict(entry)) for entry in entries}
    for index, entry in placeless.items():
        scopes = owners[entry.name.lower()]
        if any(scope.kind == Scope.Kind.SITE for scope in scopes):
            continue
        others = [
            scope for scope in scopes if place_and_name({scope.kind: scope.name, "name": entry.name}) not in defined
        ]
        if others:
            first = others[0]
            problems.add(
                f"{section}.{index}.project",
                f"The site has no {model._meta.verbose_name} '{entry.name}', but there is one in "
                f"{summarize_labels([scope.label for scope in others])}. Add `{first.kind}: {first.name}` "
                "to change that, or `project: null` to make one for the whole site, which everybody can read.",
            )
