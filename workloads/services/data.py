"""Saving and deleting data sources. What can be tried is tried here; `running.settling` makes the changes."""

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
from turnwell.errors import Conflict, FieldErrors, Invalid, Refusal
from turnwell.quantities import format_memory
from workloads.backends.plans import READ_ONLY_MANY, VolumePlan
from workloads.backends.protocol import Rejected, VolumeManager, VolumeStatus
from workloads.lifecycle.dispatch import installation_key, namespace_of
from workloads.models import Credential, DataSource
from workloads.selectors.dependents import StoredFiles
from workloads.services.catalog import find_item_and_scope, protecting_item
from workloads.specs.data import DataSourceSpec
from workloads.storage.files.buckets import Bucket
from workloads.storage.volume_plans import fields_from_status, translate_backend_errors, volume_manager_for, volume_plan

Kind = DataSource.Kind

BUCKET_TIMEOUT = 8  # seconds
ADOPTED = "claim"  # a volume that is a claim of somebody else's
# For each sort: the fields that it needs, and those that it may have.
FIELDS_BY_SORT: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Kind.VOLUME: (("size",), ("storage_class", "access", "region", "labels", "path", "cluster")),
    ADOPTED: (("claim",), ("namespace", "path", "cluster")),
    Kind.NFS: (("server", "export"), ("path", "cluster")),
    Kind.BUCKET: (("bucket",), ("prefix", "endpoint", "region", "credential", "create")),
    Kind.GIT: (("repository",), ("revision", "credential", "path")),
}
# What says where a claim's data is.
FIXED_FIELDS = "cluster", "claim", "namespace", "storage_class", "access", "region", "server", "export"
_RELIED_ON = "scope", "read_only", "endpoint", "bucket", "prefix", "repository"
_OF_SOME_SORT = list(
    dict.fromkeys(field for needed, optional in FIELDS_BY_SORT.values() for field in (*needed, *optional))
)


def sort_of(source: DataSource) -> str:
    return ADOPTED if source.claim else source.kind


@atomic_with_remote_checks
def save_data_source(
    principal: Principal, entry: DataSourceSpec, saving: SaveMode, row: DataSource | None = None
) -> DataSource:
    source, scope = find_item_and_scope(principal, DataSource.objects.all(), entry, saving, row)
    if source.home_of_id:
        raise Conflict("A home folder goes with its workspace, and cannot be changed.")
    is_new = source.pk is None
    if not is_new and entry.kind not in (None, source.kind):
        raise Invalid.at("kind", "A data source's kind never changes. Make another.")
    kind = source.kind or entry.kind or Kind.VOLUME.value
    sort = (ADOPTED if entry.claim and kind == Kind.VOLUME else kind) if is_new else sort_of(source)
    if sort in (ADOPTED, Kind.NFS):
        principal.require_administrator("adopt a claim" if sort == ADOPTED else "define an NFS share")
    values = _values(entry, source, scope, sort) | {"kind": kind, "scope": scope}
    endpoint, location = source.endpoint, source.location
    with protecting_item(principal, source, values, fields=_RELIED_ON):
        has_changed = save_changes(principal, source, values, scope)
    if not has_changed:
        return source
    learnt: dict[str, Any] = {"state": DataSource.State.READY}
    if source.is_claim:
        learnt = _try_claim(source)
    elif source.kind == Kind.BUCKET and source.endpoint != endpoint:
        learnt["is_vouched_for"] = source.is_vouched_for = _is_vouched_for(principal, source)
    if not source.is_claim and not check_credential(source):
        learnt["state"] = DataSource.State.PENDING
    if not is_new and source.location != location:
        _require_files_came_along(principal, source)
    _settle_soon(source, **learnt)
    return source


def _require_files_came_along(principal: Principal, source: DataSource) -> None:
    """A bucket can get a new address, as long as the stored files that are still needed are found there."""

    bucket = cache(partial(Bucket, source, timeout=BUCKET_TIMEOUT))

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
    """All that decides what the store answers."""
    keys = source.credential.reveal() if source.credential else {}
    return source.location, source.region, source.is_vouched_for, tuple(sorted(keys.items()))


@transaction.atomic
def delete_data_source(principal: Principal, source: DataSource, *, erase: bool = False) -> None:
    """Without `erase`, its data stays where it is."""
    if source.home_of_id:
        raise Conflict("A home folder goes with its workspace. Delete that.")
    principal.require(Permission.MANAGE_CATALOG, source.scope)
    if sort_of(source) in (ADOPTED, Kind.NFS):
        principal.require_administrator("delete what only they can define")
    if erase and not source.is_erasable:
        raise Invalid.at("erase", "Turnwell erases only the volumes that it has made.")
    locks.lock(locks.SITE)
    refusal = f"Data source {source.name} cannot be deleted"
    require_no_dependents(principal, source, StoredFiles(source), refusal=refusal)
    audit.record(principal, "data-source.delete", source.name, source.scope, new={"erase": erase})
    remove_data_source(source, erase=erase)


def remove_data_source(source: DataSource, *, erase: bool) -> None:
    if source.is_claim:  # its name is free at once, though the cluster may take a while
        _settle_soon(source, state=DataSource.State.REMOVING, erase=erase, name=f"-{source.key}")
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
        raise Invalid.at("credential", "Name the S3 keys. Only a public bucket that is read-only can do without.")
    try:
        question = "exists", _bucket_access(source)
        exists = remote_result(question, lambda: Bucket(source, timeout=BUCKET_TIMEOUT).exists, hoped_for=True)
    except Refusal as refusal:
        raise Invalid.at("", refusal.detail) from None
    if not exists and not source.create:
        raise Invalid.at("bucket", f"There is no bucket {source.bucket} there. To have it made, set `create`.")
    return exists


def _values(entry: DataSourceSpec, source: DataSource, scope: Scope, sort: str) -> dict[str, Any]:
    problems, (needed, optional), is_new = FieldErrors(), FIELDS_BY_SORT[sort], source.pk is None
    values = entry.given("title", "read_only", *needed, *optional)
    for field in _OF_SOME_SORT:
        if field not in (*needed, *optional) and getattr(entry, field):
            has_no = "An adopted claim has its own" if sort == ADOPTED else f"A data source of kind {sort} has no"
            problems.add(field, f"{has_no} {field}. Leave it out.")
        if field in needed and not values.get(field, getattr(source, field)):
            problems.add(field, "This field is required.")
    if sort == Kind.VOLUME and entry.access == READ_ONLY_MANY:
        problems.add("access", "Nothing could ever be written to it. Choose ReadWriteMany, and set read_only later.")
    problems.raise_if_any()
    if entry.credential:
        values["credential"] = _credential(entry.credential, source, scope, sort)
    if sort in (Kind.BUCKET, Kind.GIT):
        return values
    if entry.cluster or is_new:
        values["cluster"] = Cluster.objects.all().resolve(entry.cluster or DEFAULT_CLUSTER, "cluster")
    if is_new:
        return values | _namespace_for(entry, scope)
    for field in FIXED_FIELDS:
        if (value := values.pop(field, None)) and value != getattr(source, field):
            problems.add(field, "That never changes, since it says where the data is. Make another data source.")
    if entry.size and source.size and entry.size < source.size:
        problems.add("size", f"A volume can only grow. It has {format_memory(source.size)} now.")
    problems.raise_if_any()
    return values


def _credential(name: str, source: DataSource, scope: Scope, sort: str) -> Credential:
    """The nearest of that name, except that a source keeps the one that it has."""
    kind = Credential.Kind.S3 if sort == Kind.BUCKET else Credential.Kind.GIT
    usable = Credential.objects.filter(owner=None, kind=kind, scope__in=scope.lineage).nearest_first()
    held = usable.called(name).filter(pk=source.credential_id).first() if source.credential_id else None
    return held or usable.resolve_nearest(name, "credential", f"{kind} credential")


def _namespace_for(entry: DataSourceSpec, scope: Scope) -> dict[str, Any]:
    """A project's own claims are in its namespace. The others are in one that runs no workloads."""
    key = installation_key()
    own = namespace_of(scope, key) if scope.kind == Scope.Kind.PROJECT else ""
    if entry.claim and not (entry.namespace or scope.namespace):
        raise Invalid.at("namespace", "Name the namespace that the claim is in.")
    namespace = entry.namespace or own or f"tw-{key}-data"
    projects = (each for each in Scope.objects.projects() if namespace_of(each, key) == namespace)
    return {"namespace": namespace, "made_in": scope if namespace == own else next(projects, None)}


def _try_claim(source: DataSource) -> dict[str, Any]:
    same = DataSource.objects.filter(cluster=source.cluster, namespace=source.namespace).exclude(pk=source.pk)
    for other in same if source.claim else ():
        if (
            source.claim in (other.claim, f"tw-{installation_key()}-{other.key}")
            and other.state != other.State.REMOVING
        ):
            raise Invalid.at("claim", f"That claim is data source {other.full_name} already.")
    plan = volume_plan(source)
    field = "claim" if source.claim else "size" if source.is_bound else "storage_class"
    if source.kind == Kind.NFS:
        field = ""

    def prepare() -> Callable[[], VolumeStatus]:
        return partial(_check_volume, volume_manager_for(source), plan, field)

    # A new source gets another random key in each round of checks.
    question = "volume", source.cluster_id, source.name, source.scope.name, repr(replace(plan, key=""))
    hoped_for = VolumeStatus(True, "", source.size, source.access, source.storage_class)
    status = remote_result(question, prepare, hoped_for=hoped_for)
    adopted = {"size": status.size, "read_only": source.read_only or status.access == READ_ONLY_MANY}
    return fields_from_status(status) | (adopted if source.claim else {})


def _check_volume(volumes: VolumeManager, plan: VolumePlan, field: str) -> VolumeStatus:
    with translate_backend_errors("The volume could not be checked in its cluster"):
        try:
            return volumes.check(plan)
        except Rejected as error:
            raise Invalid.at(field, f"{str(error)[0].upper()}{str(error)[1:]}.") from None


def _is_vouched_for(principal: Principal, source: DataSource) -> bool:
    """The portal calls an endpoint from inside the organisation's network."""
    if principal.is_administrator or not source.endpoint:
        return principal.is_administrator
    if DataSource.objects.filter(endpoint=source.endpoint, is_vouched_for=True).exclude(pk=source.pk).exists():
        return True
    try:
        question = "may be called", source.endpoint  # which looks the host's name up
        remote_result(question, lambda: partial(outbound_guard().check, source.endpoint), hoped_for=None)
    except AddressNotAllowed as refusal:
        raise Invalid.at("endpoint", f"{refusal.detail} Or they can add a bucket there first.") from None
    return False


def _settle_soon(source: DataSource, **values: Any) -> None:
    now = timezone.now()
    for field, value in (values := values | {"changed_at": now, "check_at": now}).items():
        setattr(source, field, value)
    source.save(update_fields=list(values))
    transaction.on_commit(lambda: enqueue(RECONCILE_DATA_SOURCE, source.pk))
