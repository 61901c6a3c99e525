"""What people do to the files of a volume or a bucket. Each change is in the audit log."""

import posixpath
from collections.abc import Iterator

from django.conf import settings
from django.db import transaction

from core.http.uploads import Upload
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.services import audit
from tenants.services.dependents import require_no_dependents
from tenants.services.ownership import run_as_within
from turnwell.errors import Conflict, Forbidden, Invalid, TooLarge, quoted
from turnwell.file_names import name_for_os
from turnwell.quantities import format_file_size
from workloads.models import DataSource, Run
from workloads.selectors.dependents import StoredFiles
from workloads.selectors.storage_limits import limits_over, require_not_full
from workloads.storage.files.archives import tar_chunks
from workloads.storage.files.protocol import FileListing, FileStore
from workloads.storage.files.sources import open_store


def may_open(principal: Principal, source: DataSource) -> bool:
    """A data source opens to whoever could mount it in a workload, and to whoever manages it."""
    manages = not source.home_of_id and principal.can(Permission.MANAGE_CATALOG, source.scope)
    return manages or principal.can_within(Permission.SUBMIT, source.scope)


def list_files(principal: Principal, source: DataSource, path: str, cursor: str = "") -> FileListing:
    return _open(principal, source).list(path, cursor)


def read_file(
    principal: Principal, source: DataSource, path: str, limit: int | None = None
) -> tuple[int, Iterator[bytes]]:
    """The file's size, and its contents."""
    return _open(principal, source).read(_require_path(path), limit)


def read_archive(principal: Principal, source: DataSource, path: str) -> tuple[str, Iterator[bytes]]:
    """A folder as a tar: a name for that file, and its contents. The top folder is named after the data source."""
    name = posixpath.basename(path) or source.name
    return f"{name}.tar", tar_chunks(name_for_os(name), _open(principal, source).read_folder(path))


def write_file(principal: Principal, source: DataSource, path: str, upload: Upload, *, overwrite: bool) -> None:
    store = open_for_upload(principal, source, path, upload.size, overwrite=overwrite)
    require_room_for_upload(principal, source)
    store.write(path, upload, overwrite=overwrite)
    record_upload(principal, source, path, upload.size)


def open_for_upload(principal: Principal, source: DataSource, path: str, size: int, *, overwrite: bool) -> FileStore:
    store = _open(principal, source, to_change=True)
    if size > settings.MAX_UPLOAD_SIZE:
        raise TooLarge(
            f"An upload can be {format_file_size(settings.MAX_UPLOAD_SIZE)} at most. Fetch it from a workload."
        )
    _require_path(path)
    if overwrite:
        _require_unneeded(principal, source, path, "written over")
    return store


def require_room_for_upload(principal: Principal, source: DataSource) -> None:
    """Only a volume that Turnwell has made is under a storage limit. An upload that has begun may finish."""
    if source.is_erasable:
        require_not_full(principal, limits_over(source.scope), "uploads")


def record_upload(principal: Principal, source: DataSource, path: str, size: int) -> None:
    _record_audit(principal, source, "upload", path=path, size=size)


def make_folder(principal: Principal, source: DataSource, path: str) -> None:
    _open(principal, source, to_change=True).make_folder(_require_path(path))
    _record_audit(principal, source, "make-folder", path=path)


def rename_file(principal: Principal, source: DataSource, path: str, to: str) -> None:
    store = _open(principal, source, to_change=True)
    _require_unneeded(principal, source, _require_path(path), "renamed")
    store.rename(path, _require_path(to, "to"))
    _record_audit(principal, source, "rename", path=path, to=to)


def delete_file(principal: Principal, source: DataSource, path: str, *, recursive: bool) -> None:
    store = _open(principal, source, to_change=True)
    _require_unneeded(principal, source, _require_path(path), "deleted")
    store.delete(path, recursive=recursive)
    _record_audit(principal, source, "delete", path=path)


@transaction.atomic
def _require_unneeded(principal: Principal, source: DataSource, path: str, verb: str) -> None:
    """The path must neither hold nor lie in the folder of a run whose files are still needed."""

    def overlaps(folder: str) -> bool:
        return f"{folder}/".startswith(f"{path}/") or path.startswith(f"{folder}/")

    if Run.objects.filter(source=source).exists():
        require_no_dependents(principal, StoredFiles(source, overlaps), refusal=f"{quoted(path)} cannot be {verb}")


def _open(principal: Principal, source: DataSource, *, to_change: bool = False) -> FileStore:
    if not may_open(principal, source):
        raise Forbidden(f"Only those who may submit workloads with {source.name} may open it.", place=source.scope)
    if source.kind == DataSource.Kind.GIT:
        raise Conflict(f"{source.name} is a Git repository. Its files are at {source.repository}.")
    if source.is_for_pods_only:
        raise Conflict(
            f"{source.name} has no keys, so only workloads can reach it. To browse it, give it a credential."
        )
    if to_change and source.read_only:
        raise Forbidden(f"{source.name} is read-only.", place=source.scope)
    if source.state == DataSource.State.FAILED:
        raise Conflict(f"{source.name} cannot be used: {source.note}.")
    return open_store(source, run_as_within(principal, source.scope))


def _require_path(path: str, field: str = "path") -> str:
    if not path:
        raise Invalid.at(field, "Name a file or a folder.")
    return path


@transaction.atomic
def _record_audit(principal: Principal, source: DataSource, action: str, **details: object) -> None:
    audit.record(principal, f"file.{action}", source.name, source.scope, new=details)
