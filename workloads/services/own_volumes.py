"""Researchers' own volumes. Whoever may submit to a project under a storage limit may make plain volumes there."""

from quotas.models import Cluster
from quotas.models.clusters import DEFAULT_CLUSTER
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.effects import join_words, summarize_labels
from tenants.services.saving import SaveMode
from turnwell.errors import FieldErrors, Forbidden, Invalid, NotFound
from workloads.models import DataSource
from workloads.services.catalog import lock_catalog
from workloads.specs.data import DataSourceSpec

# Anything else could name storage that exists, or mean something to the cluster's own controllers.
OWN_FIELDS = "name", "title", "project", "kind", "size", "access", "storage_class", "path", "read_only", "cluster"


def projects_for_own_volumes(principal: Principal) -> list[Scope]:
    """The projects under a limit in which the principal may submit, but not manage data sources."""
    if not principal.account or principal.can_everywhere(Permission.MANAGE_CATALOG):
        return []
    limited = Scope.objects.visible_to(principal).filter(storage_limit__isnull=False)
    limited_ids = set(limited.values_list("pk", flat=True))
    if not limited_ids:
        return []
    projects = Scope.objects.allowing(principal, Permission.SUBMIT).projects().filter(archived=False)
    return [
        project
        for project in projects.without_rules().order_by("name")
        if limited_ids.intersection(project.lineage) and not principal.can(Permission.MANAGE_CATALOG, project)
    ]


def find_own_volume(
    principal: Principal, spec: DataSourceSpec, mode: SaveMode, row: DataSource | None
) -> tuple[DataSource, DataSourceSpec] | None:
    """The caller's own volume that the spec means, or a new one, with the spec as it is to be saved.

    None if the request is for somebody who manages data sources.
    """
    if principal.can_everywhere(Permission.MANAGE_CATALOG) or not principal.can_somewhere(Permission.SUBMIT):
        return None
    if row:
        if principal.can(Permission.MANAGE_CATALOG, row.scope) or not row.is_managed_by(principal):
            return None
        lock_catalog(DataSource)
        return _checked_change(principal, row, spec)
    if spec.department or spec.claim or spec.kind not in (None, DataSource.Kind.VOLUME):
        return None
    project = _project_meant(principal, spec)
    if not project:
        return None
    lock_catalog(DataSource)
    namesake = DataSource.objects.filter(scope__in=project.lineage).called(spec.name).nearest_first().first()
    if namesake and mode is not SaveMode.CREATE and namesake.is_managed_by(principal):
        return _checked_change(principal, namesake, spec)
    if namesake:  # also one from above: the project's workloads would get the new volume in its place
        raise Invalid.at("name", f"The name '{spec.name}' is taken in {namesake.scope.label}. Choose another.")
    _require_own_fields(spec)
    chosen = {"storage_class": _storage_class(project, spec.storage_class), "cluster": _cluster(project, spec.cluster)}
    return DataSource(name=spec.name, scope=project, owner=principal.account), spec.model_copy(update=chosen)


def _project_meant(principal: Principal, spec: DataSourceSpec) -> Scope | None:
    projects = projects_for_own_volumes(principal)
    if spec.project:
        return next((project for project in projects if project.name.lower() == spec.project.lower()), None)
    if not projects or principal.can_somewhere(Permission.MANAGE_CATALOG):
        return None
    if len(projects) > 1:
        names = summarize_labels([project.name for project in projects])
        raise Invalid.at("project", f"Name the project that the volume is for. You can make one in {names}.")
    return projects[0]


def _checked_change(principal: Principal, row: DataSource, spec: DataSourceSpec) -> tuple[DataSource, DataSourceSpec]:
    volume = DataSource.objects.visible_to(principal).filter(pk=row.pk, scope=row.scope_id).first()
    if not volume:
        raise NotFound(f"Volume {row.name} has been moved or deleted.")
    project = volume.scope
    if spec.given("project", "department") and (
        spec.department or (spec.project or "").lower() != project.name.lower()
    ):
        raise Forbidden(f"Only an administrator of {project.label} may move a volume.", place=project)
    _require_own_fields(spec)
    if spec.size and spec.size > (volume.size or 0) and project not in projects_for_own_volumes(principal):
        detail = f"Only an administrator of {project.label} may grow a volume, since it is under no storage limit."
        raise Forbidden(detail, place=project, permission=Permission.MANAGE_CATALOG)
    return volume, spec


def _require_own_fields(spec: DataSourceSpec) -> None:
    errors = FieldErrors()
    for field in DataSourceSpec.model_fields:
        if field not in OWN_FIELDS and getattr(spec, field):
            errors.add(field, "Only the project's administrators may set this. Leave it out.")
    errors.raise_if_any()


def _storage_class(project: Scope, asked: str | None) -> str | None:
    """None stands for the cluster's default class."""
    allowed = Policy.for_scope(project).storage_classes
    if allowed is None:
        if asked:
            advice = "Leave it out, or ask an administrator to add it to the policy's storage_classes."
            raise Invalid.at("storage_class", f"Your own volumes have the cluster's default class. {advice}")
        return None
    if not allowed:
        raise Invalid.at("storage_class", "The policies here allow no class in common. Ask an administrator.")
    if asked and asked not in allowed:
        raise Invalid.at("storage_class", f"The policy allows only {join_words(allowed, 'or')} for your own volumes.")
    return asked or allowed[0]


def _cluster(project: Scope, asked: str | None) -> str:
    """One in which the project can run work."""
    clusters = Cluster.objects.filter(pk__in=project.quotas.values("pool__cluster")).order_by("pk")
    names = [name.lower() for name in clusters.values_list("name", flat=True)] or [DEFAULT_CLUSTER]
    if asked and asked.lower() not in names:
        raise Invalid.at("cluster", f"Project {project.name} has no quota there. Choose {join_words(names, 'or')}.")
    return asked or (DEFAULT_CLUSTER if DEFAULT_CLUSTER in names else names[0])
