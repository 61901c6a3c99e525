"""Writes what somebody administers as a site file, which `apply_site` reads back with no change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from events.entries import OutboundEntry
from events.models import Webhook
from quotas import entries
from quotas.entries import ClusterEntry, DepartmentEntry, PolicyEntry, PoolEntry, ProjectEntry, QuotaEntry
from quotas.models import Cluster, Pool, Quota
from tenants.entries import AccessEntry, CustomRoleEntry, ProviderEntry
from tenants.models import Account, CustomRole, Grant, Installation, Provider, Scope
from tenants.principal import Principal
from tenants.roles import Permission
from turnwell.schema import Entry
from workloads.entries import EnvironmentEntry, PresetEntry, TemplateEntry
from workloads.models import DataSource, Environment, Preset, Template
from workloads.services.data import FIELDS, sort_of

_COLUMNS = {"nodes": "node_count"}  # the others are named as their fields are
_MAPPINGS: dict[str, type[Entry]] = {
    "approval": entries.ApprovalEntry,
    "budget": entries.BudgetEntry,
    "home": entries.HomeEntry,
    "idle_gpus": entries.IdleGpusEntry,
    "node": entries.NodeEntry,
    "policy": PolicyEntry,
    "prometheus": entries.PrometheusEntry,
    "uncharged": entries.CpuAndMemory,
}


def export_site(principal: Principal, *, full: bool = False) -> dict[str, Any]:
    """Without `full`, fields that are at their default are left out."""
    principal.require_somewhere(Permission.MANAGE_CATALOG)
    writer = _Writer(principal, full)
    site = writer.whole_site() if principal.is_administrator else {}
    site |= writer.branches() | (writer.holders() if principal.is_administrator else {}) | writer.catalog()
    site["webhooks"] = [writer.webhook(row) for row in Webhook.objects.visible_to(principal).in_full().order_by("pk")]
    return {section: value for section, value in site.items() if value}


class _Writer:
    def __init__(self, principal: Principal, full: bool) -> None:
        self.principal, self.full = principal, full

    def whole_site(self) -> dict[str, Any]:
        installation = Installation.objects.get()
        return {
            "access": self.fields(installation, AccessEntry.model_fields),
            "outbound": self.fields(installation, OutboundEntry.model_fields, "outbound_"),
            "policy": self.fields(Scope.objects.site(), PolicyEntry.model_fields, "policy_"),
            **self.fields(installation, ["currency"]),
            "providers": self.each(Provider.objects.select_related("client_secret"), ProviderEntry),
            "roles": self.each(CustomRole.objects.all(), CustomRoleEntry),
            "clusters": self.each(Cluster.objects.select_related("prometheus_token"), ClusterEntry),
            # The oldest first, since that one keeps a node which several would take.
            "pools": self.each(Pool.objects.select_related("cluster"), PoolEntry),
        }

    def branches(self) -> dict[str, Any]:
        scopes = Scope.objects.allowing(self.principal, Permission.ORGANISE).exclude(kind=Scope.Kind.SITE)
        quotas: dict[int, dict[str, Any]] = defaultdict(dict)
        for quota in Quota.objects.filter(scope__in=scopes).select_related("pool").order_by("pool"):
            quotas[quota.scope_id][quota.pool.name] = self.fields(quota, QuotaEntry.model_fields)
        found: dict[str, list[Any]] = {"departments": [], "projects": []}
        for scope in scopes.select_related("parent").in_tree_order():
            is_project = scope.kind == Scope.Kind.PROJECT
            kind, above = (ProjectEntry, "department") if is_project else (DepartmentEntry, "parent")
            own = {above: scope.parent and scope.parent.name_if(Scope.Kind.DEPARTMENT), "quota": quotas[scope.pk]}
            found[f"{scope.kind}s"].append(self.entry(scope, kind, own))
        return found

    def holders(self) -> dict[str, Any]:
        """People who are deactivated are left out, since a site file cannot say so."""
        roles: dict[Any, list[Any]] = defaultdict(list)
        for grant in Grant.objects.in_full().order_by("pk"):
            roles[grant.account or grant.group].append({"role": grant.role, **_where(grant.scope)})
        people = Account.objects.people().filter(is_active=True).order_by("name")
        groups = sorted((each for each in roles if not isinstance(each, Account)), key=lambda group: group.pk)
        return {
            "people": [
                {"email": each.name, **self.fields(each, ["title", "run_as"]), "roles": roles.get(each, [])}
                for each in people
                if each in roles or each.run_as
            ],
            "groups": [{"name": each.name, "provider": each.provider.name, "roles": roles[each]} for each in groups],
        }

    def catalog(self) -> dict[str, Any]:
        sources = self.managed(DataSource).filter(home_of=None).select_related("cluster", "credential")
        return {
            "environments": [self.scoped(row, EnvironmentEntry) for row in self.managed(Environment)],
            "presets": [self.scoped(row, PresetEntry) for row in self.managed(Preset)],
            "data_sources": [self.data_source(row) for row in sources if self.may_define(row)],
            "templates": [self.scoped(row, TemplateEntry) for row in self.managed(Template)],
        }

    def webhook(self, webhook: Webhook) -> dict[str, Any]:
        """An address may hold a secret, so it is written as it is shown. This portal reads that as unchanged."""
        address = {"url": webhook.address_masked} if webhook.address_masked else {}
        fields = self.fields(webhook, ["title", "url_secret", "signing_secret", "events", "format", "active"])
        return {"name": webhook.name, **_where(webhook.scope), **address, **fields}

    def managed(self, model: Any) -> Any:
        scopes = Scope.objects.allowing(self.principal, Permission.MANAGE_CATALOG)
        return model.objects.visible_to(self.principal).filter(scope__in=scopes).select_related("scope").order_by("pk")

    def may_define(self, source: DataSource) -> bool:
        return self.principal.is_administrator or not (source.claim or source.kind == DataSource.Kind.NFS)

    def data_source(self, source: DataSource) -> dict[str, Any]:
        needed, optional = FIELDS[sort_of(source)]
        fields = self.fields(source, ["title", "read_only", *needed, *optional])
        return {"name": source.name, "kind": source.kind, **_where(source.scope), **fields}

    def scoped(self, row: Any, kind: type[Entry]) -> dict[str, Any]:
        return self.entry(row, kind, {"project": None, "department": None} | _where(row.scope))

    def each(self, rows: Any, kind: type[Entry]) -> list[dict[str, Any]]:
        return [self.entry(row, kind, {}) for row in rows.order_by("pk")]

    def entry(self, row: Any, kind: type[Entry], own: Mapping[str, Any]) -> dict[str, Any]:
        """`own` has the fields that are no column of the row."""
        rest = self.fields(row, [name for name in kind.model_fields if name not in own and name != "name"])
        title = {"title": rest.pop("title")} if "title" in rest else {}
        return {"name": row.name, **title, **{name: value for name, value in own.items() if value or self.full}, **rest}

    def fields(self, row: Any, names: Iterable[str], prefix: str = "") -> dict[str, Any]:
        """A field that is a mapping has a column for each of its keys, such as `node_cpu`."""
        columns = {column.name: column for column in row._meta.concrete_fields}
        found = {}
        for name in names:
            if column := columns.get(prefix + _COLUMNS.get(name, name)):
                value = getattr(row, column.name)
                if self.full or value != column.get_default():
                    found[name] = _spelt(column, value)
            elif inner := self.fields(row, _MAPPINGS[name].model_fields, f"{name}_"):
                found[name] = inner
        return found


def _spelt(column: Any, value: Any) -> Any:
    if value is None or value == "":
        return None
    if column.is_relation:
        return value.name
    return column.spell(value) if hasattr(column, "spell") else value


def _where(scope: Scope) -> dict[str, str]:
    return {} if scope.kind == Scope.Kind.SITE else {scope.kind: scope.name}
