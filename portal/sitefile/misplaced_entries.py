"""Catches the entries of a site file whose `project` was probably forgotten."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from events.models import Webhook
from portal.sitefile.changes import filter_by_names
from portal.sitefile.export import CATALOG_MODELS
from portal.sitefile.specs import SiteFile, scoped_key
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.effects import summarize_labels
from turnwell.errors import FieldErrors


def refuse_accidental_site_copies(principal: Principal, site: SiteFile) -> None:
    """Refuses an entry without `project` or `department` whose name exists only in a project or department.

    Such an entry belongs to the whole site, so saving it would show a copy of that project's item to everybody.
    """
    if not principal.can_everywhere(Permission.MANAGE_CATALOG):
        return
    errors = FieldErrors()
    for section, model in CATALOG_MODELS.items():
        _check_section(errors, section, model.objects.shared(), getattr(site, section))
    _check_section(errors, "webhooks", Webhook.objects.all(), site.webhooks)
    errors.raise_if_any()


def _check_section(errors: FieldErrors, section: str, rows: Any, specs: Sequence[Any]) -> None:
    unscoped = {index: spec for index, spec in enumerate(specs) if not spec.given("project", "department")}
    if not unscoped:
        return
    scopes_by_name: dict[str, list[Scope]] = defaultdict(list)
    for row in filter_by_names(rows, unscoped.values()).select_related("scope"):
        scopes_by_name[row.name.lower()].append(row.scope)
    keys_in_file = {scoped_key(dict(spec)) for spec in specs}
    for index, spec in unscoped.items():
        scopes = scopes_by_name[spec.name.lower()]
        if any(scope.kind == Scope.Kind.SITE for scope in scopes):
            continue
        # If the file lists the project's item too, the entry without a project is a deliberate copy.
        others = [
            scope for scope in scopes if scoped_key({scope.kind: scope.name, "name": spec.name}) not in keys_in_file
        ]
        if others:
            first = others[0]
            errors.add(
                f"{section}.{index}.project",
                f"The site has no {rows.model._meta.verbose_name} '{spec.name}', but there is one in "
                f"{summarize_labels([scope.label for scope in others])}. Add `{first.kind}: {first.name}` "
                "to change that, or `project: null` to make one for the whole site, which everybody can read.",
            )
