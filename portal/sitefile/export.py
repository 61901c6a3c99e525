"""Writes what somebody administers as a site file, which `apply_site` reads back with no change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cache, cached_property
from typing import Any

from django.db.models import Field, Model, Prefetch, Q, QuerySet, prefetch_related_objects
from django.db.models.functions import Lower

from events.models import Webhook
from events.specs.outbound import OutboundSpec
from quotas.models import Cluster, Pool, Quota
from quotas.specs.branches import ApprovalSpec, BudgetSpec, DepartmentSpec, PolicySpec, ProjectSpec, QuotaSpec
from quotas.specs.clusters import ClusterSpec, PrometheusSpec
from quotas.specs.pools import CpuAndMemory, HomeSpec, IdleGpusSpec, NodeSpec, PoolSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, CustomRole, Grant, Installation, Provider, Scope
from tenants.services.members import members_of, until_field
from tenants.services.roles import may_define
from tenants.specs.accounts import AccessSpec, CustomRoleSpec, ProviderSpec
from turnwell.schema import Spec
from workloads.models import Credential, DataSource, Environment, Preset, Template
from workloads.services.data import FIELDS_BY_SORT, sort_of
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec

Entry = dict[str, Any]  # a part of a site file, as JSON

_COLUMN_NAMES = {"nodes": "node_count"}  # every other column is named as its field is
# The fields whose value is a mapping. A model has a column for each of its keys, such as `node_cpu`.
NESTED_SPECS: dict[str, type[Spec]] = {
    "approval": ApprovalSpec,
    "budget": BudgetSpec,
    "home": HomeSpec,
    "idle_gpus": IdleGpusSpec,
    "node": NodeSpec,
    "policy": PolicySpec,
    "prometheus": PrometheusSpec,
    "uncharged": CpuAndMemory,
}
CATALOG_MODELS: dict[str, Any] = {
    "environments": Environment,
    "presets": Preset,
    "data_sources": DataSource,
    "templates": Template,
}
_CATALOG_SPECS: dict[type[Model], type[Spec]] = {
    Environment: EnvironmentSpec,
    Preset: PresetSpec,
    Template: TemplateSpec,
}


def export_site(principal: Principal, *, full: bool = False) -> dict[str, Any]:
    """Without `full`, fields that are at their default are left out."""
    require_something_to_manage(principal)
    exporter = SiteExporter(principal, full=full)
    site = exporter.export_site_settings() if principal.is_administrator else {"roles": exporter.export_roles()}
    site |= exporter.export_organisation()
    if principal.is_administrator:
        site |= exporter.export_role_holders()
    for section, model in CATALOG_MODELS.items():
        site[section] = exporter.export_catalog_items(model.objects.all())
    site["webhooks"] = exporter.export_webhooks()
    return {section: value for section, value in site.items() if value}


def require_something_to_manage(principal: Principal) -> None:
    if not principal.can_somewhere(Permission.MANAGE_MEMBERS):
        principal.require_somewhere(Permission.MANAGE_CATALOG)


def managed_scopes_filter(principal: Principal) -> Q:
    return principal.where(Permission.ORGANISE) | principal.where(Permission.MANAGE_MEMBERS)


class SiteExporter:
    """Turns rows into the entries of a site file. With `full`, fields at their default are written too."""

    def __init__(self, principal: Principal, *, full: bool) -> None:
        self.principal = principal
        self.full = full

    def export_site_settings(self) -> Entry:
        installation = Installation.objects.get()
        return {
            "access": self._export_fields(installation, AccessSpec.model_fields),
            "outbound": self._export_fields(installation, OutboundSpec.model_fields, prefix="outbound_"),
            "policy": self._export_fields(Scope.objects.site(), PolicySpec.model_fields, prefix="policy_"),
            **self._export_fields(installation, ["currency"]),
            "providers": self._export_rows(Provider.objects.select_related("client_secret"), ProviderSpec),
            "roles": self.export_roles(),
            "clusters": self.export_clusters(),
            "pools": self.export_pools(Pool.objects.all()),
        }

    def export_roles(self) -> list[Entry]:
        """The custom roles that the principal may change."""
        roles = CustomRole.objects.visible_to(self.principal).select_related("scope").order_by("pk")
        return [
            self._export_row(role, CustomRoleSpec, {"department": role.scope and role.scope.name})
            for role in roles
            if may_define(self.principal, role)
        ]

    def export_clusters(self) -> list[Entry]:
        return self._export_rows(Cluster.objects.select_related("prometheus_token"), ClusterSpec)

    def export_pools(self, pools: QuerySet[Pool]) -> list[Entry]:
        """The oldest pool must come first, since it keeps a node that several pools select."""
        return self._export_rows(pools.select_related("cluster"), PoolSpec)

    def export_organisation(self) -> dict[str, list[Entry]]:
        """A site administrator's file has all roles under `people` and `groups`. Anybody else's has `members`."""
        managed = Scope.objects.filter(managed_scopes_filter(self.principal))
        scopes = list(managed.exclude(kind=Scope.Kind.SITE).select_related("parent").in_tree_order())
        entries = self.export_branches([scope for scope in scopes if self.principal.can(Permission.ORGANISE, scope)])
        members = {} if self.principal.is_administrator else self._export_members(scopes)
        sections: dict[str, list[Entry]] = {"departments": [], "projects": []}
        for scope in scopes:
            entry = entries.get(scope, {"name": scope.name})
            if members.get(scope.pk) or (self.full and scope.pk in members):
                entry["members"] = members[scope.pk]
            sections[f"{scope.kind}s"].append(entry)
        return sections

    def export_branches(self, scopes: Sequence[Scope]) -> dict[Scope, Entry]:
        """The entries of departments and projects, without their members."""
        quotas_by_scope: dict[int, Entry] = defaultdict(dict)
        quotas = Quota.objects.standing().filter(scope__in=[scope.pk for scope in scopes])
        for quota in quotas.prefetch_related("pool").order_by("pool"):
            quotas_by_scope[quota.scope_id][quota.pool.name] = self._export_fields(quota, QuotaSpec.model_fields)
        entries = {}
        for scope in scopes:
            parent = scope.parent and scope.parent.name_if(Scope.Kind.DEPARTMENT)
            quota_entry = quotas_by_scope[scope.pk]
            if scope.kind == Scope.Kind.PROJECT:
                entries[scope] = self._export_row(scope, ProjectSpec, {"department": parent, "quota": quota_entry})
            else:
                entries[scope] = self._export_row(scope, DepartmentSpec, {"parent": parent, "quota": quota_entry})
        return entries

    def export_role_holders(self) -> dict[str, list[Entry]]:
        """Deactivated people are left out, since a site file cannot say that somebody is deactivated."""
        roles_by_holder: dict[Any, list[Entry]] = defaultdict(list)
        for grant in Grant.objects.in_force().with_related().order_by("pk"):
            role = {"role": grant.role, **_scope_field(grant.scope), **until_field(grant)}
            roles_by_holder[grant.account or grant.group].append(role)
        people = []
        for person in Account.objects.people().filter(is_active=True).order_by("name"):
            roles = roles_by_holder.get(person, [])
            if roles or person.run_as:
                fields = self._export_fields(person, ["title", "run_as"])
                people.append({"email": person.name, **fields, "roles": roles})
        groups = [holder for holder in roles_by_holder if not isinstance(holder, Account)]
        return {
            "people": people,
            "groups": [
                {"name": group.name, "provider": group.provider.name, "roles": roles_by_holder[group]}
                for group in sorted(groups, key=lambda group: group.pk)
            ],
        }

    def export_catalog_items(self, rows: Any) -> list[Entry]:
        """`rows` is a queryset of one of `CATALOG_MODELS`. Only the rows that the principal manages are written."""
        rows = rows.shared().visible_to(self.principal).filter(self.principal.where(Permission.MANAGE_CATALOG, "scope"))
        rows = rows.select_related("scope").order_by("pk")
        if rows.model is DataSource:
            sources = rows.select_related("cluster", "credential__scope")
            return [self._export_data_source(source) for source in sources if self._may_define(source)]
        no_scope = {"project": None, "department": None}
        entries = []
        for row in rows:
            computed: dict[str, Any] = no_scope | _scope_field(row.scope)
            if isinstance(row, Preset):
                computed["gpus"] = row.named_gpus
            entries.append(self._export_row(row, _CATALOG_SPECS[rows.model], computed))
        return entries

    def export_webhooks(self) -> list[Entry]:
        """An address may hold a secret, so it is written masked. This portal reads a masked address as unchanged."""
        entries = []
        for webhook in Webhook.objects.visible_to(self.principal).with_related().order_by("pk"):
            address = {"url": webhook.address_masked} if webhook.address_masked else {}
            names = "title", "url_secret", "signing_secret", "events", "format", "active"
            fields = self._export_fields(webhook, names)
            entries.append({"name": webhook.name, **_scope_field(webhook.scope), **address, **fields})
        return entries

    def _export_members(self, scopes: Sequence[Scope]) -> dict[int, list[Entry]]:
        managed = [scope for scope in scopes if self.principal.can(Permission.MANAGE_MEMBERS, scope)]
        prefetch_related_objects(managed, Prefetch("grants", Grant.objects.with_related()))
        return {scope.pk: members_of(scope) for scope in managed}

    def _may_define(self, source: DataSource) -> bool:
        return self.principal.is_administrator or not (source.claim or source.kind == DataSource.Kind.NFS)

    def _export_data_source(self, source: DataSource) -> Entry:
        required, optional = FIELDS_BY_SORT[sort_of(source)]
        fields = self._export_fields(source, ["title", "read_only", *required, *optional])
        credential = source.credential
        if credential:
            is_shadowed = self._is_shadowed(credential, seen_from=source.scope)
            fields["credential"] = credential.exact_name if is_shadowed else credential.name
        return {"name": source.name, "kind": source.kind, **_scope_field(source.scope), **fields}

    def _is_shadowed(self, credential: Credential, seen_from: Scope) -> bool:
        """Whether a nearer scope has a credential of the same name, which the bare name would then mean."""
        nearer_scope_ids = seen_from.lineage[len(credential.scope.lineage) :]
        return any((scope_id, credential.name.lower()) in self._shared_credentials for scope_id in nearer_scope_ids)

    @cached_property
    def _shared_credentials(self) -> set[tuple[int, str]]:
        return set(Credential.objects.filter(owner=None).values_list("scope", Lower("name")))

    def _export_rows(self, rows: QuerySet[Any], spec_class: type[Spec]) -> list[Entry]:
        return [self._export_row(row, spec_class, computed={}) for row in rows.order_by("pk")]

    def _export_row(self, row: Any, spec_class: type[Spec], computed: Mapping[str, Any]) -> Entry:
        """`computed` has the fields that are not columns of the row. They are written after the name and the title."""
        names = [name for name in spec_class.model_fields if name not in (*computed, "name", "members", "personal")]
        fields = self._export_fields(row, names)
        entry = {"name": row.name}
        if "title" in fields:
            entry["title"] = fields.pop("title")
        entry |= {name: value for name, value in computed.items() if value or self.full}
        return entry | fields

    def _export_fields(self, row: Model, names: Iterable[str], prefix: str = "") -> Entry:
        columns = _columns_by_name(type(row))
        fields = {}
        for name in names:
            column = columns.get(prefix + _COLUMN_NAMES.get(name, name))
            if column:
                value = getattr(row, column.name)
                if self.full or value != column.get_default():
                    fields[name] = _format_value(column, value)
            else:
                nested = self._export_fields(row, NESTED_SPECS[name].model_fields, prefix=f"{name}_")
                if nested:
                    fields[name] = nested
        return fields


@cache
def _columns_by_name(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {column.name: column for column in model._meta.concrete_fields}


def _format_value(column: "Field[Any, Any]", value: Any) -> Any:
    if value is None or value == "":
        return None
    if isinstance(value, date):
        return value.isoformat()
    if column.is_relation:
        return value.name
    return column.format_quantity(value) if hasattr(column, "format_quantity") else value


def _scope_field(scope: Scope) -> dict[str, str]:
    """The `project` or `department` of an entry. An entry of the whole site has neither."""
    return {} if scope.kind == Scope.Kind.SITE else {scope.kind: scope.name}
