"""Writes what somebody administers as a site file, which `apply_site` reads back with no change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from django.db.models import Prefetch, prefetch_related_objects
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
from tenants.specs.accounts import AccessSpec, CustomRoleSpec, ProviderSpec
from turnwell.schema import Spec
from workloads.models import Credential, DataSource, Environment, Preset, Template
from workloads.services.data import FIELDS_BY_SORT, sort_of
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec

_COLUMNS = {"nodes": "node_count"}  # the others are named as their fields are
MAPPINGS: dict[str, type[Spec]] = {
    "approval": ApprovalSpec,
    "budget": BudgetSpec,
    "home": HomeSpec,
    "idle_gpus": IdleGpusSpec,
    "node": NodeSpec,
    "policy": PolicySpec,
    "prometheus": PrometheusSpec,
    "uncharged": CpuAndMemory,
}
CATALOG: dict[str, Any] = {
    "environments": Environment,
    "presets": Preset,
    "data_sources": DataSource,
    "templates": Template,
}
_ENTRIES: dict[Any, type[Spec]] = {Environment: EnvironmentSpec, Preset: PresetSpec, Template: TemplateSpec}


def export_site(principal: Principal, *, full: bool = False) -> dict[str, Any]:
    """Without `full`, fields that are at their default are left out."""
    require_something_to_manage(principal)
    writer = SiteWriter(principal, full=full)
    site = writer.whole_site() if principal.is_administrator else {}
    site |= writer.organisation() | (writer.holders() if principal.is_administrator else {}) | writer.catalog()
    site["webhooks"] = [
        writer.webhook(row) for row in Webhook.objects.visible_to(principal).with_related().order_by("pk")
    ]
    return {section: value for section, value in site.items() if value}


def require_something_to_manage(principal: Principal) -> None:
    if not principal.can_somewhere(Permission.MANAGE_MEMBERS):
        principal.require_somewhere(Permission.MANAGE_CATALOG)


class SiteWriter:
    def __init__(self, principal: Principal, *, full: bool) -> None:
        self.principal = principal
        self.full = full

    def whole_site(self) -> dict[str, Any]:
        installation = Installation.objects.get()
        return {
            "access": self.fields(installation, AccessSpec.model_fields),
            "outbound": self.fields(installation, OutboundSpec.model_fields, "outbound_"),
            "policy": self.fields(Scope.objects.site(), PolicySpec.model_fields, "policy_"),
            **self.fields(installation, ["currency"]),
            "providers": self.each(Provider.objects.select_related("client_secret"), ProviderSpec),
            "roles": self.each(CustomRole.objects.all(), CustomRoleSpec),
            "clusters": self.clusters(),
            # The oldest first, since that one keeps a node which several would take.
            "pools": self.pools(Pool.objects.all()),
        }

    def clusters(self) -> list[dict[str, Any]]:
        return self.each(Cluster.objects.select_related("prometheus_token"), ClusterSpec)

    def pools(self, rows: Any) -> list[dict[str, Any]]:
        return self.each(rows.select_related("cluster"), PoolSpec)

    def organisation(self) -> dict[str, Any]:
        """A site administrator's file has all roles under `people` and `groups`. Anybody else's has `members`."""
        organises = self.principal.where(Permission.ORGANISE)
        managed = Scope.objects.filter(organises | self.principal.where(Permission.MANAGE_MEMBERS))
        scopes = managed.exclude(kind=Scope.Kind.SITE).select_related("parent").in_tree_order()
        written = self.branches([scope for scope in scopes if self.principal.can(Permission.ORGANISE, scope)])
        members = {} if self.principal.is_administrator else self.members(scopes)
        found: dict[str, list[Any]] = {"departments": [], "projects": []}
        for scope in scopes:
            entry = written.get(scope, {"name": scope.name})
            if members.get(scope.pk) or (self.full and scope.pk in members):
                entry["members"] = members[scope.pk]
            found[f"{scope.kind}s"].append(entry)
        return found

    def branches(self, scopes: Sequence[Scope]) -> dict[Scope, dict[str, Any]]:
        """Without their members."""
        quotas: dict[int, dict[str, Any]] = defaultdict(dict)
        rows = Quota.objects.standing().filter(scope__in=[scope.pk for scope in scopes])
        for quota in rows.prefetch_related("pool").order_by("pool"):
            quotas[quota.scope_id][quota.pool.name] = self.fields(quota, QuotaSpec.model_fields)
        written = {}
        for scope in scopes:
            is_project = scope.kind == Scope.Kind.PROJECT
            kind, above = (ProjectSpec, "department") if is_project else (DepartmentSpec, "parent")
            own = {above: scope.parent and scope.parent.name_if(Scope.Kind.DEPARTMENT), "quota": quotas[scope.pk]}
            written[scope] = self.entry(scope, kind, own)
        return written

    def members(self, scopes: Sequence[Scope]) -> dict[int, list[dict[str, Any]]]:
        managed = [scope for scope in scopes if self.principal.can(Permission.MANAGE_MEMBERS, scope)]
        prefetch_related_objects(managed, Prefetch("grants", Grant.objects.with_related()))
        return {scope.pk: members_of(scope) for scope in managed}

    def holders(self) -> dict[str, Any]:
        """People who are deactivated are left out, since a site file cannot say so."""
        roles: dict[Any, list[Any]] = defaultdict(list)
        for grant in Grant.objects.in_force().with_related().order_by("pk"):
            roles[grant.account or grant.group].append(
                {"role": grant.role, **_where(grant.scope), **until_field(grant)}
            )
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
        return {section: self.items(model.objects.all()) for section, model in CATALOG.items()}

    def items(self, rows: Any) -> list[dict[str, Any]]:
        """Those of the environments, presets, templates or data sources that the principal manages."""
        rows = rows.visible_to(self.principal).filter(self.principal.where(Permission.MANAGE_CATALOG, "scope"))
        rows = rows.select_related("scope").order_by("pk")
        if rows.model is not DataSource:
            return [self.scoped(row, _ENTRIES[rows.model]) for row in rows]
        sources = rows.filter(home_of=None).select_related("cluster", "credential__scope")
        return [self.data_source(source) for source in sources if self.may_define(source)]

    def webhook(self, webhook: Webhook) -> dict[str, Any]:
        """An address may hold a secret, so it is written as it is shown. This portal reads that as unchanged."""
        address = {"url": webhook.address_masked} if webhook.address_masked else {}
        fields = self.fields(webhook, ["title", "url_secret", "signing_secret", "events", "format", "active"])
        return {"name": webhook.name, **_where(webhook.scope), **address, **fields}

    def may_define(self, source: DataSource) -> bool:
        return self.principal.is_administrator or not (source.claim or source.kind == DataSource.Kind.NFS)

    def data_source(self, source: DataSource) -> dict[str, Any]:
        needed, optional = FIELDS_BY_SORT[sort_of(source)]
        fields = self.fields(source, ["title", "read_only", *needed, *optional])
        if source.credential:  # a nearer one may have been given its name since
            has_rival = source.credential.scope_id != source.scope_id and self.is_shadowed(source)
            fields["credential"] = source.credential.exact_name if has_rival else source.credential.name
        return {"name": source.name, "kind": source.kind, **_where(source.scope), **fields}

    def is_shadowed(self, source: DataSource) -> bool:
        assert source.credential
        nearer = source.scope.lineage[len(source.credential.scope.lineage) :]
        return any((key, source.credential.name.lower()) in self.shared_credentials for key in nearer)

    @cached_property
    def shared_credentials(self) -> set[tuple[int, str]]:
        return set(Credential.objects.filter(owner=None).values_list("scope", Lower("name")))

    def scoped(self, row: Any, kind: type[Spec]) -> dict[str, Any]:
        return self.entry(row, kind, {"project": None, "department": None} | _where(row.scope))

    def each(self, rows: Any, kind: type[Spec]) -> list[dict[str, Any]]:
        return [self.entry(row, kind, {}) for row in rows.order_by("pk")]

    def entry(self, row: Any, kind: type[Spec], own: Mapping[str, Any]) -> dict[str, Any]:
        """`own` has the fields that are no column of the row."""
        rest = self.fields(row, [name for name in kind.model_fields if name not in (*own, "name", "members")])
        title = {"title": rest.pop("title")} if "title" in rest else {}
        return {"name": row.name, **title, **{name: value for name, value in own.items() if value or self.full}, **rest}

    def fields(self, row: Any, names: Iterable[str], prefix: str = "") -> dict[str, Any]:
        """A field that is a mapping has a column for each of its keys, such as `node_cpu`."""
        columns = _columns_of(row._meta)
        found = {}
        for name in names:
            if column := columns.get(prefix + _COLUMNS.get(name, name)):
                value = getattr(row, column.name)
                if self.full or value != column.get_default():
                    found[name] = _spelt(column, value)
            elif inner := self.fields(row, MAPPINGS[name].model_fields, f"{name}_"):
                found[name] = inner
        return found


@cache
def _columns_of(options: Any) -> dict[str, Any]:
    return {column.name: column for column in options.concrete_fields}


def _spelt(column: Any, value: Any) -> Any:
    if value is None or value == "":
        return None
    if column.is_relation:
        return value.name
    return column.format_quantity(value) if hasattr(column, "format_quantity") else value


def _where(scope: Scope) -> dict[str, str]:
    return {} if scope.kind == Scope.Kind.SITE else {scope.kind: scope.name}
