"""The folders and buckets: whether a file can be written, read and deleted, and whether what was stored is there."""

import os
import posixpath
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, Storage, default_storage

from portal.doctor.findings import Finding, failure, ok, warning
from turnwell.quantities import GIB, format_file_size
from workloads import logs
from workloads.models import Checkpoint, CodeArchive, Log, Run

LITTLE_ROOM = GIB


def check_folders() -> Iterator[Finding]:
    files = settings.DATA_DIR / "files"
    yield _check_folder(Path(tempfile.gettempdir()), "TMPDIR")
    if not (settings.FILES_BUCKET and settings.CHECKPOINT_BUCKET):
        yield _check_folder(files, "TURNWELL_DATA_DIR")
    elif any(names for _, _, names in os.walk(files)):
        yield warning(
            f"{files} still holds files from before the buckets, which are read from there.",
            "Keep that volume mounted. Copy its logs/ and code/ to TURNWELL_FILES_BUCKET; runs/ has to stay.",
        )


def _check_folder(folder: Path, variable: str) -> Finding:
    # None is made: it would be this user's, who may not be the portal's.
    folder = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(each))
    try:
        _try(FileSystemStorage(folder))
    except OSError as error:
        fix = f"Mount a volume there that user {os.getuid()} may write to, or change {variable}."
        return failure(f"No file can be kept in {folder}: {(error.strerror or 'it is not a folder').lower()}.", fix)
    free = shutil.disk_usage(folder).free
    detail = f"A file was written, read and deleted in {folder}, which has {format_file_size(free)} free."
    return ok(detail) if free >= LITTLE_ROOM else warning(detail, f"Give {variable} more room.")


def check_bucket(variable: str, where: dict[str, str]) -> Iterator[Finding]:
    from workloads.storage.portal_bucket import BucketStorage

    prefix = posixpath.normpath(f"/{where['prefix']}").strip("/")
    try:
        bucket = BucketStorage(where | {"prefix": prefix}, {"location": settings.DATA_DIR / "files"})
        bucket.listdir("doctor")
        _try(bucket)
    except OSError as error:
        fix = f"Mend {variable}. Its bucket must exist, and its keys must be allowed to list, read, write and delete."
        yield failure(f"At {where['endpoint']}, {error.strerror}.", fix)
    else:
        yield ok(f"A file was written, read and deleted in bucket {where['bucket']}.")


def _try(storage: Storage) -> None:
    name = storage.save(f"doctor-{secrets.token_hex(8)}", ContentFile(content := secrets.token_bytes(1024)))
    try:
        with storage.open(name) as file:
            if file.read() != content:
                raise OSError(0, "a file came back changed")
    finally:
        storage.delete(name)


def check_stored() -> Iterator[Finding]:
    """By the oldest and the newest of each kind. They show a volume that is not shared, and a move that left files."""
    lost = set()
    codes = CodeArchive.objects.order_by("pk")
    long_logs = Log.objects.filter(size__gte=logs.PART_BYTES).select_related("attempt").order_by("pk")
    try:
        if not all(default_storage.exists(code.file) for code in (codes.first(), codes.last()) if code):
            lost.add("code")
        for log in filter(None, (long_logs.first(), long_logs.last())):
            next(logs.read_excerpt(log.attempt, log.worker).chunks)
    except FileNotFoundError:
        lost.add("logs")
    except OSError:
        return  # the check of its folder or bucket says why
    kept = Checkpoint.objects.kept().filter(is_complete=True, size__gt=0)
    if not (settings.DATA_DIR / "files" / "runs").is_dir() and kept.filter(run__place=Run.Place.FOLDER).exists():
        lost.add("checkpoints")
    if lost:
        yield failure(
            f"The database knows of files that are not in the storage: {', '.join(sorted(lost))}.",
            "Mount the same TURNWELL_DATA_DIR in every process. After a move, copy the files along.",
        )
    if not settings.CHECKPOINT_BUCKET and kept.filter(run__place=Run.Place.BUCKET).exists():
        yield failure("Some checkpoints are in a bucket, and none is set.", "Set TURNWELL_CHECKPOINT_BUCKET again.")
