"""Saving and deleting data sources.

A save checks whatever it can against the cluster or the bucket, so that a mistake is refused at once. Creating and
removing the storage is left to `execution.data_sources`.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

from django.db import transaction
from django.utils import timezone

from core.db import locks
from core.db.remote_checks import atomic_with_remote_checks, remote_result
from core.outbound.ssrf import AddressNotAllowed
from core.storage.addressing import addressing_problem, request_origin
from core.tasks.enqueueing import RECONCILE_DATA_SOURCE, enqueue
from quotas.models import Cluster
from quotas.models.clusters import DEFAULT_CLUSTER
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services import audit
from tenants.services.dependents import require_no_dependents
from tenants.services.outbound import outbound_guard
from tenants.services.saving import SaveMode, save_changes
from turnwell.errors import Conflict, FieldErrors, Forbidden, Invalid, Refusal
from turnwell.quantities import format_memory
from workloads.backends.plans import READ_ONLY_MANY, VolumePlan
from workloads.backends.protocol import Rejected, VolumeManager, VolumeStatus
from workloads.lifecycle.dispatch import installation_key, namespace_of
from workloads.models import Credential, DataSource
from workloads.selectors.dependents import StoredFiles
from workloads.services.catalog import find_item_and_scope, protecting_item
from workloads.services.own_volumes import find_own_volume
from workloads.services.storage_checks import may_keep_claim, require_room_for_volume
from workloads.specs.data import DataSourceSpec
from workloads.storage.files.buckets import Bucket
from workloads.storage.volume_plans import fields_from_status, translate_backend_errors, volume_manager_for, volume_plan

Kind = DataSource.Kind

BUCKET_TIMEOUT_SECONDS = 8
# A data source's sort is its kind, except for a volume that is an existing claim, whose sort is this.
ADOPTED = "claim"
# For each sort: the required fields, and the optional ones.
FIELDS_BY_SORT: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Kind.VOLUME: (("size",), ("storage_class", "access", "region", "labels", "path", "cluster")),
    ADOPTED: (("claim",), ("namespace", "path", "cluster")),
    Kind.NFS: (("server", "export"), ("path", "cluster")),
    Kind.BUCKET: (("bucket",), ("prefix", "endpoint", "addressing", "region", "credential", "create")),
    Kind.GIT: (("repository",), ("revision", "credential", "path")),
}
# These say where a claim's data is, and so never change.
FIXED_FIELDS = "cluster", "claim", "namespace", "storage_class", "access", "region", "server", "export"
_FIELDS_THAT_DEPENDENTS_NEED = "scope", "read_only", "endpoint", "bucket", "prefix", "repository"
_SORT_SPECIFIC_FIELDS = list(
    dict.fromkeys(field for needed, optional in FIELDS_BY_SORT.values() for field in (*needed, *optional))
)


def sort_of(source: DataSource) -> str:
    return ADOPTED if source.claim else source.kind


@atomic_with_remote_checks
def save_data_source(
    principal: Principal, spec: DataSourceSpec, mode: SaveMode, row: DataSource | None = None
) -> DataSource:
    own = find_own_volume(principal, spec, mode, row)
    if own:
        source, spec = own
        scope = source.scope
    else:
        source, scope = _find_managed_source(principal, spec, mode, row)
    if source.home_of_id:
        raise Conflict("A home folder goes with its workspace, and cannot be changed.")
    is_new = source.pk is None
    if not is_new and spec.kind not in (None, source.kind):
        raise Invalid.at("kind", "A data source's kind never changes. Make another.")
    kind = source.kind or spec.kind or Kind.VOLUME.value
    claim = spec.claim if is_new else source.claim
    sort = ADOPTED if claim and kind == Kind.VOLUME else kind
    if sort in (ADOPTED, Kind.NFS):
        principal.require_administrator("adopt a claim" if sort == ADOPTED else "define an NFS share")
    values = _validated_values(spec, source, scope, sort) | {"kind": kind, "scope": scope}
    if sort == Kind.VOLUME:
        require_room_for_volume(principal, source, scope, spec.size or source.size or 0)
    old_endpoint = source.endpoint, source.addressing_style
    old_location = source.location
    with protecting_item(principal, source, values, fields=_FIELDS_THAT_DEPENDENTS_NEED):
        has_changed = save_changes(principal, source, values, scope)
    if not has_changed:
        return source
    observed = _check_claim(source) if source.is_claim else _check_bucket_or_repository(principal, source, old_endpoint)
    if not is_new and observed.get("is_for_pods_only"):
        refusal = f"Data source {source.name} cannot do without keys, which the portal needs for the files stored there"
        require_no_dependents(principal, StoredFiles(source), refusal=refusal)
    elif not is_new and source.location != old_location:
        _require_files_at_new_location(principal, source)
    _save_and_enqueue(source, **observed)
    return source


def _find_managed_source(
    principal: Principal, spec: DataSourceSpec, mode: SaveMode, row: DataSource | None
) -> tuple[DataSource, Scope]:
    try:
        return find_item_and_scope(principal, DataSource.objects.all(), spec, mode, row)
    except Forbidden as refusal:
        if row or not spec.size or not principal.can_somewhere(Permission.SUBMIT):
            raise
        advice = "Researchers make their own volumes only in a project that is under a storage limit."
        raise Forbidden(f"{refusal.detail} {advice}", place=refusal.place, permission=refusal.permission) from None


def _check_bucket_or_repository(
    principal: Principal, source: DataSource, old_endpoint: tuple[str, str]
) -> dict[str, Any]:
    """Returns the fields to save. `old_endpoint` has the addressing style too, which decides what host is called."""
    observed: dict[str, Any] = {}
    if source.kind == Kind.BUCKET:
        problem = addressing_problem(source.endpoint, source.bucket, source.addressing)
        if problem:
            raise Invalid.at("addressing", problem)
        if (source.endpoint, source.addressing_style) != old_endpoint:
            source.is_vouched_for = _is_vouched_for(principal, source)  # set at once, since the next check calls it
            observed["is_vouched_for"] = source.is_vouched_for
        observed["is_for_pods_only"] = _is_for_pods_only(source)
        if observed["is_for_pods_only"]:
            return observed | {"state": DataSource.State.READY}
    observed["state"] = DataSource.State.READY if check_credential(source) else DataSource.State.PENDING
    return observed


def _is_for_pods_only(source: DataSource) -> bool:
    """Whether a bucket without keys is left to pods' cloud identities. The portal never tries its own on it."""
    if source.credential or source.create:
        return False
    projects = Scope.objects.projects().filter(path__startswith=source.scope.path)
    if not projects.exclude(kubernetes_service_account={}).exists():
        return False
    try:
        exists = _bucket_exists(source)
    except Forbidden:
        return True
    except Refusal as refusal:
        raise Invalid.at("", refusal.detail) from None
    if not exists:
        raise Invalid.at("bucket", f"There is no bucket {source.bucket} there.")
    return not source.read_only


def _bucket_exists(source: DataSource) -> bool:
    question = "exists", _bucket_access(source)
    return remote_result(question, lambda: Bucket(source, timeout=BUCKET_TIMEOUT_SECONDS).exists, hoped_for=True)


def _require_files_at_new_location(principal: Principal, source: DataSource) -> None:
    """A bucket can get a new address, as long as the stored files that are still needed are found there."""
    bucket = cache(partial(Bucket, source, timeout=BUCKET_TIMEOUT_SECONDS))

    def is_missing(folder: str) -> bool:
        question = "lacks", _bucket_access(source), folder
        return remote_result(question, lambda: partial(_lacks_folder, bucket(), folder), hoped_for=False)

    refusal = f"Data source {source.name} cannot be pointed to where its turnwell/ folder has not been copied"
    require_no_dependents(principal, StoredFiles(source, is_missing), refusal=refusal)


def _lacks_folder(bucket: Bucket, folder: str) -> bool:
    try:
        return not bucket.list(folder, "").results
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        return True


def _bucket_access(source: DataSource) -> Hashable:
    """Everything that decides what the store answers, as the key of a remote check."""
    keys = source.credential.reveal() if source.credential else {}
    return source.location, source.addressing, source.region, source.is_vouched_for, tuple(sorted(keys.items()))


@transaction.atomic
def delete_data_source(principal: Principal, source: DataSource, *, erase: bool = False) -> None:
    """Without `erase`, the data stays where it is."""
    if source.home_of_id:
        raise Conflict("A home folder goes with its workspace. Delete that.")
    require_management(principal, source)
    if not (erase or may_keep_claim(principal, source)):
        cause = "A kept claim would take room that no limit counts, so only whoever sets the limits may keep one."
        raise Invalid.at("erase", f"{cause} Download what you need, and then give `erase`, or --erase.")
    if sort_of(source) in (ADOPTED, Kind.NFS):
        principal.require_administrator("delete what only they can define")
    if erase and not source.is_erasable:
        raise Invalid.at("erase", "Turnwell erases only the volumes that it has made.")
    locks.lock(locks.SITE)
    refusal = f"Data source {source.name} cannot be deleted"
    require_no_dependents(principal, source, StoredFiles(source), refusal=refusal)
    audit.record(principal, "data-source.delete", source.name, source.scope, new={"erase": erase})
    remove_data_source(source, erase=erase)


def require_management(principal: Principal, source: DataSource) -> None:
    if not source.is_managed_by(principal):
        principal.require(Permission.MANAGE_CATALOG, source.scope)


def remove_data_source(source: DataSource, *, erase: bool) -> None:
    if source.is_claim:  # the new name frees the old one at once, though the cluster may take a while
        _save_and_enqueue(source, state=DataSource.State.REMOVING, erase=erase, name=f"-{source.key}")
    else:
        source.delete()


def check_credential(source: DataSource) -> bool:
    """Tries a bucket's keys. Returns False for a bucket that has yet to be made."""
    credential = source.credential
    if credential and credential.scope_id not in source.scope.lineage:
        raise Invalid.at("credential", f"{credential.name} is not available in all of {source.scope.label}.")
    if source.kind == Kind.GIT:
        if credential and urlsplit(source.repository).netloc.lower() != credential.server:
            raise Invalid.at("credential", f"{credential.name} is for {credential.server}, and is sent nowhere else.")
        return True
    if not credential and (source.create or not source.read_only):
        raise Invalid.at(
            "credential",
            "Name the S3 keys. A bucket that exists can do without if it is public and read-only, or if a site "
            "administrator has given the project a Kubernetes service account.",
        )
    try:
        exists = _bucket_exists(source)
    except Refusal as refusal:
        raise Invalid.at("", refusal.detail) from None
    if not exists and not source.create:
        raise Invalid.at("bucket", f"There is no bucket {source.bucket} there. To have it made, set `create`.")
    return exists


def _validated_values(spec: DataSourceSpec, source: DataSource, scope: Scope, sort: str) -> dict[str, Any]:
    """The fields to save, after checking that the spec has those of this sort and no others."""
    errors = FieldErrors()
    needed, optional = FIELDS_BY_SORT[sort]
    is_new = source.pk is None
    values = spec.given("title", "read_only", *needed, *optional)
    for field in _SORT_SPECIFIC_FIELDS:
        if field not in (*needed, *optional) and getattr(spec, field):
            has_no = "An adopted claim has its own" if sort == ADOPTED else f"A data source of kind {sort} has no"
            errors.add(field, f"{has_no} {field}. Leave it out.")
        if field in needed and not values.get(field, getattr(source, field)):
            errors.add(field, "This field is required.")
    if sort == Kind.VOLUME and spec.access == READ_ONLY_MANY:
        errors.add("access", "Nothing could ever be written to it. Choose ReadWriteMany, and set read_only later.")
    errors.raise_if_any()
    if spec.credential:
        values["credential"] = _find_credential(spec.credential, source, scope, sort)
    if sort in (Kind.BUCKET, Kind.GIT):
        return values
    if spec.cluster or is_new:
        values["cluster"] = Cluster.objects.all().resolve(spec.cluster or DEFAULT_CLUSTER, "cluster")
    if is_new:
        return values | _namespace_fields(spec, scope)
    for field in FIXED_FIELDS:
        value = values.pop(field, None)
        if value and value != getattr(source, field):
            errors.add(field, "That never changes, since it says where the data is. Make another data source.")
    if spec.size and source.size and spec.size < source.size:
        errors.add("size", f"A volume can only grow. It has {format_memory(source.size)} now.")
    errors.raise_if_any()
    return values


def _find_credential(name: str, source: DataSource, scope: Scope, sort: str) -> Credential:
    """The nearest of that name, except that a source keeps the one that it has."""
    kind = Credential.Kind.S3 if sort == Kind.BUCKET else Credential.Kind.GIT
    usable = Credential.objects.filter(owner=None, kind=kind, scope__in=scope.lineage).nearest_first()
    current = usable.called(name).filter(pk=source.credential_id).first() if source.credential_id else None
    return current or usable.resolve_nearest(name, "credential", f"{kind} credential")


def _namespace_fields(spec: DataSourceSpec, scope: Scope) -> dict[str, Any]:
    """A project's own claims are in its namespace. The others are in one that runs no workloads."""
    key = installation_key()
    own = namespace_of(scope, key) if scope.kind == Scope.Kind.PROJECT else ""
    if spec.claim and not (spec.namespace or scope.namespace):
        raise Invalid.at("namespace", "Name the namespace that the claim is in.")
    namespace = spec.namespace or own or f"tw-{key}-data"
    projects = (project for project in Scope.objects.projects() if namespace_of(project, key) == namespace)
    return {"namespace": namespace, "made_in": scope if namespace == own else next(projects, None)}


def _check_claim(source: DataSource) -> dict[str, Any]:
    """Checks a volume or an NFS share in its cluster, and returns the fields to save."""
    if source.claim:
        _require_claim_is_unused(source)
    plan = volume_plan(source)
    field = _field_to_blame(source)

    def prepare() -> Callable[[], VolumeStatus]:
        return partial(_check_volume, volume_manager_for(source), plan, field)

    # A new source gets another random key in each round of checks.
    question = "volume", source.cluster_id, source.name, source.scope.name, repr(replace(plan, key=""))
    hoped_for = VolumeStatus(True, "", source.size, source.access, source.storage_class)
    status = remote_result(question, prepare, hoped_for=hoped_for)
    observed = fields_from_status(status)
    if source.claim:
        observed |= {"size": status.size, "read_only": source.read_only or status.access == READ_ONLY_MANY}
    return observed


def _require_claim_is_unused(source: DataSource) -> None:
    neighbours = DataSource.objects.filter(cluster=source.cluster, namespace=source.namespace).exclude(pk=source.pk)
    for other in neighbours.exclude(state=DataSource.State.REMOVING):
        if source.claim in (other.claim, f"tw-{installation_key()}-{other.key}"):
            raise Invalid.at("claim", f"That claim is data source {other.full_name} already.")


def _field_to_blame(source: DataSource) -> str:
    """The field under which the cluster's refusal is shown."""
    if source.kind == Kind.NFS:
        return ""
    if source.claim:
        return "claim"
    return "size" if source.is_bound else "storage_class"


def _check_volume(volumes: VolumeManager, plan: VolumePlan, field: str) -> VolumeStatus:
    with translate_backend_errors("The volume could not be checked in its cluster"):
        try:
            return volumes.check(plan)
        except Rejected as error:
            message = str(error)
            raise Invalid.at(field, f"{message[0].upper()}{message[1:]}.") from None


def _is_vouched_for(principal: Principal, source: DataSource) -> bool:
    """Whether a site administrator has named this endpoint. Any other must pass the SSRF guard, or is refused.

    The portal calls an endpoint from inside the organisation's network.
    """
    if principal.is_administrator or not source.endpoint:
        return principal.is_administrator
    # Virtual-host addressing reaches every host under the endpoint's, so vouching for the path style is not enough.
    vouched = DataSource.objects.filter(endpoint=source.endpoint, is_vouched_for=True).exclude(pk=source.pk)
    if any(other.addressing_style == source.addressing_style for other in vouched):
        return True
    origin = request_origin(source.endpoint, source.bucket, source.addressing)
    try:
        question = "may be called", origin  # which looks the host's name up
        remote_result(question, lambda: partial(outbound_guard().check, origin), hoped_for=None)
    except AddressNotAllowed as refusal:
        called = "" if origin == source.endpoint else f"With virtual-host addressing, the portal calls {origin}. "
        raise Invalid.at("endpoint", f"{called}{refusal.detail} Or they can add a bucket there first.") from None
    return False


def _save_and_enqueue(source: DataSource, **values: Any) -> None:
    now = timezone.now()
    values |= {"changed_at": now, "check_at": now}
    for field, value in values.items():
        setattr(source, field, value)
    source.save(update_fields=list(values))
    transaction.on_commit(lambda: enqueue(RECONCILE_DATA_SOURCE, source.pk))
