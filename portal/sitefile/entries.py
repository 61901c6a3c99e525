"""The entries of a site file, the rows that they mean, and what those rows hold now."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.db.models.functions import Lower

from events.models import Webhook
from portal.sitefile.export import CATALOG_MODELS, SiteExporter
from portal.sitefile.specs import SINGLE_VALUE_SECTIONS, SiteFile, scoped_key
from quotas.models import Cluster, Pool
from tenants.auth.permission_scopes import BranchSet
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, CustomRole, Grant, Provider, Scope
from tenants.models.scopes import lineage_of
from workloads.models import DataSource

GRANTS = "grants"  # stands for a section, although roles are written under `people`, `groups` and `members`
BRANCH_SECTIONS = "departments", "projects"
SCOPED_SECTIONS = *CATALOG_MODELS, "webhooks"  # a name is unique only within its project or department
MODELS: dict[str, Any] = {
    **dict.fromkeys(SINGLE_VALUE_SECTIONS, Scope),  # the site's own row stands for each of its settings
    "providers": Provider,
    "roles": CustomRole,
    "clusters": Cluster,
    "pools": Pool,
    "departments": Scope,
    "projects": Scope,
    "people": Account,
    **CATALOG_MODELS,
    "webhooks": Webhook,
    GRANTS: Grant,
}
_MANAGING = frozenset({Permission.ORGANISE, Permission.MANAGE_MEMBERS, Permission.MANAGE_CATALOG})


class Entry(NamedTuple):
    section: str
    path: str  # such as projects.3, or access
    spec: Any  # for one of the site's settings, a `SiteFile` with that section alone

    @property
    def name(self) -> str:
        return str(self.spec.email if self.section == "people" else self.spec.name)

    @property
    def label(self) -> str:
        if self.section in SINGLE_VALUE_SECTIONS:
            return "the site"
        label = f"{_noun(self.section)} {self.name}"
        if self.section in SCOPED_SECTIONS and (self.spec.project or self.spec.department):
            kind = "project" if self.spec.project else "department"
            return f"{label} in {kind} {self.spec.project or self.spec.department}"
        return label


class ManagedBranches:
    """The branches that the caller administers or, for a caller who administers none, sees."""

    def __init__(self, principal: Principal) -> None:
        scoped = principal.scoped_permissions
        managed = [branch for branch in scoped if branch.permissions & _MANAGING]
        branches = BranchSet(branch.path for branch in managed or scoped)
        self.is_whole_site = branches.covers_the_site
        self.site = Scope.objects.site()
        self.root_ids = {self.site.pk} if self.is_whole_site else {lineage_of(path)[-1] for path in branches.roots}

    def root_above(self, scope_path: str) -> int | None:
        return next((scope_id for scope_id in lineage_of(scope_path) if scope_id in self.root_ids), None)

    def scope_of(self, row: Any) -> Scope:
        return row if isinstance(row, Scope) else getattr(row, "scope", None) or self.site

    def hold(self, row: Any) -> bool:
        return self.root_above(self.scope_of(row).path) is not None


def entries_of(site: SiteFile) -> list[Entry]:
    """Leaves out `groups`, whose entries hold nothing but roles."""
    entries = []
    for section in MODELS:
        value = getattr(site, section, None)
        if value and section in SINGLE_VALUE_SECTIONS:
            entries.append(Entry(section, section, SiteFile().model_copy(update={section: value})))
        elif value:
            entries += [Entry(section, f"{section}.{index}", spec) for index, spec in enumerate(value)]
    return entries


def rows_of(section: str) -> QuerySet[Any]:
    """All the rows that an entry of this section can mean."""
    rows: Any = MODELS[section].objects.all()
    if section in SINGLE_VALUE_SECTIONS:
        rows = rows.filter(kind=Scope.Kind.SITE)
    elif section in BRANCH_SECTIONS:
        rows = rows.filter(kind=_noun(section)).prefetch_related("parent")
    elif section == "people":
        rows = rows.people().only("name", "title", "run_as")
    elif section == GRANTS:
        rows = rows.in_force().with_related()
    elif section == "data_sources":
        rows = rows.shared().exclude(state=DataSource.State.REMOVING).select_related("scope")
    elif section in CATALOG_MODELS:
        rows = rows.shared().select_related("scope")
    elif section in ("roles", "webhooks"):
        rows = rows.select_related("scope")
    return rows


def find_rows(entries: Iterable[Entry], branches: ManagedBranches) -> dict[str, Any]:
    """By the entries' paths, the rows that exist. It makes a query or two for each section."""
    entries_by_section = defaultdict(list)
    for entry in entries:
        entries_by_section[entry.section].append(entry)
    found = {}
    for section, in_section in entries_by_section.items():
        if section in SINGLE_VALUE_SECTIONS:
            found[section] = branches.site
            continue
        names = {entry.name.lower() for entry in in_section}
        rows_by_name = defaultdict(list)
        for row in rows_of(section).alias(folded=Lower("name")).filter(folded__in=names):
            rows_by_name[row.name.lower()].append(row)
        for entry in in_section:
            namesakes = rows_by_name[entry.name.lower()]
            if section in SCOPED_SECTIONS:
                namesakes = _in_scope_of(entry.spec, namesakes, branches)
            if namesakes:
                found[entry.path] = namesakes[0]
    return found


def saved_entries(section: str, rows: Sequence[Any], *, full: bool) -> dict[int, Mapping[str, Any]]:
    """By id, what an export would write for these rows. The caller decides who may see that."""
    exporter = SiteExporter(Principal.system(), full=full)
    if section in SINGLE_VALUE_SECTIONS:
        return {row.pk: exporter.export_site_settings() for row in rows}
    if section in BRANCH_SECTIONS:
        return {scope.pk: entry for scope, entry in exporter.export_branches(rows).items()}
    if section == "people":
        return {row.pk: {"email": row.name, "title": row.title or None, "run_as": row.run_as or None} for row in rows}
    if section in CATALOG_MODELS:
        exported = exporter.export_catalog_items(MODELS[section].objects.filter(pk__in=[row.pk for row in rows]))
    elif section == "webhooks":
        exported = exporter.export_webhooks()
    else:
        exported = exporter.export_site_settings()[section]
    by_key = {scoped_key(entry): entry for entry in exported}
    return {row.pk: by_key.get(scoped_key(identity_of(section, row)), {}) for row in rows}


def identity_of(section: str, row: Any) -> dict[str, Any]:
    """The fields by which an entry means this row."""
    if section in SINGLE_VALUE_SECTIONS:
        return {}
    if section == "people":
        return {"email": row.name}
    if section == "roles" and row.scope:
        return {"name": row.name, "department": row.scope.name}
    if section in SCOPED_SECTIONS:
        is_site_wide = row.scope.kind == Scope.Kind.SITE
        return (
            {"name": row.name, "project": None} if is_site_wide else {"name": row.name, row.scope.kind: row.scope.name}
        )
    return {"name": row.name}


def label_of(section: str, row: Any) -> str:
    if section == GRANTS:
        return f"role {row.role} of {row.holder} on {row.scope.label}"
    if section in SINGLE_VALUE_SECTIONS:
        return "the site"
    label = f"{_noun(section)} {row.name}"
    is_owned = section in SCOPED_SECTIONS and row.scope.kind != Scope.Kind.SITE
    return f"{label} in {row.scope.label}" if is_owned else label


def _noun(section: str) -> str:
    return "person" if section == "people" else section.removesuffix("s").replace("_", " ")


def _in_scope_of(spec: Any, namesakes: Sequence[Any], branches: ManagedBranches) -> list[Any]:
    """An entry without a scope means the site's row. From somebody who manages less, it means their own."""
    if not (spec.given("project", "department") or branches.is_whole_site):
        return [row for row in namesakes if branches.hold(row)]
    key = scoped_key(dict(spec))
    return [row for row in namesakes if scoped_key({"name": row.name, row.scope.kind: row.scope.name}) == key]
