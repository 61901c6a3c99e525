"""Receives an agent's objects. Where the store is a bucket, the portal hands out presigned addresses instead."""

import shutil
from dataclasses import dataclass
from tempfile import TemporaryFile

from django.conf import settings

from core.http.uploads import Upload
from turnwell.errors import Conflict, Invalid, TooLarge
from turnwell.quantities import format_file_size
from workloads.models import Attempt, Run, StoredObject
from workloads.storage.files.buckets import CHUNK_SIZE, Bucket, part_size_for
from workloads.storage.specs import CompletionSpec, PartQuery, UploadsSpec
from workloads.storage.stores import Folder, RunFiles

PART_SIZE = 64 * 2**20
URL_LIFETIME_SECONDS = 3600  # after that the agent asks again, or goes through the portal
_MAX_ADDRESSED_OBJECTS = 16  # in one request


@dataclass(frozen=True)
class UploadAddresses:
    part_size: int
    urls: list[str]  # one for each part. An empty one means the portal's own route


def begin_uploads(attempt: Attempt, run: Run, spec: UploadsSpec) -> list[UploadAddresses]:
    """Safe to repeat: an object that is known already keeps the parts that have arrived."""
    if spec.wants_addresses and len(spec.objects) > _MAX_ADDRESSED_OBJECTS:
        raise Invalid.at("objects", f"Ask for the addresses of at most {_MAX_ADDRESSED_OBJECTS} objects at a time.")
    if any(new.size > max(settings.MAX_UPLOAD_SIZE, PART_SIZE) for new in spec.objects):
        raise TooLarge(f"A file can be {format_file_size(settings.MAX_UPLOAD_SIZE)} at most.")
    rows = [
        StoredObject(
            run=run, attempt=attempt.number, worker=spec.worker, kind=spec.folder, path=new.path, size=new.size
        )
        for new in spec.objects
    ]
    StoredObject.objects.bulk_create(rows, ignore_conflicts=True, batch_size=1000)
    if not spec.wants_addresses:
        return []
    files = RunFiles(run)
    return [_upload_addresses(files, _get_open_object(attempt, run, new.path)) for new in spec.objects]


def receive_part(attempt: Attempt, run: Run, query: PartQuery, upload: Upload) -> str:
    """Returns the part's ETag if the store is a bucket, and else the empty string."""
    stored = _get_open_object(attempt, run, query.path)
    files = RunFiles(run)
    part_size = _part_size(files, stored)
    start = (query.part - 1) * part_size
    if upload.size != min(part_size, stored.size - start):
        raise Invalid.at("part", "The object has no part of this number and size.")
    path = files.store_path(stored.path)
    if isinstance(files.store, Folder):
        files.store.write_range(path, start, upload)
    elif isinstance(files.store, Bucket):
        with TemporaryFile() as copy:  # boto3 reads a body twice, to sign it
            shutil.copyfileobj(upload, copy, CHUNK_SIZE)
            copy.seek(0)
            return files.store.write_part(path, stored.upload_id, query.part, copy)
    else:
        files.store.write(path, upload, overwrite=True)
    return ""


def complete_upload(attempt: Attempt, run: Run, spec: CompletionSpec) -> None:
    stored = _get_open_object(attempt, run, spec.path)
    files = RunFiles(run)
    if stored.upload_id and isinstance(files.store, Bucket):
        files.store.complete_upload(files.store_path(stored.path), stored.upload_id, spec.etags)
        StoredObject.objects.filter(pk=stored.pk).update(upload_id="")


def object_folder(path: str) -> str:
    """The `saves/KEY` or `checkpoints/KEY` that an object's path starts with."""
    return "/".join(path.split("/")[:2])


def _get_open_object(attempt: Attempt, run: Run, path: str) -> StoredObject:
    stored = run.stored_objects.filter(path=path, attempt=attempt.number, is_closed=False).first()
    if not stored:
        raise Conflict("This attempt has no upload of that object under way.")
    return stored


def _part_size(files: RunFiles, stored: StoredObject) -> int:
    if isinstance(files.store, Folder | Bucket):
        return part_size_for(stored.size, minimum=PART_SIZE)
    return max(1, stored.size)  # a volume's helper pod writes only whole files


def _upload_addresses(files: RunFiles, stored: StoredObject) -> UploadAddresses:
    part_size = _part_size(files, stored)
    sizes = [min(part_size, stored.size - start) for start in range(0, stored.size, part_size)] or [0]
    if not isinstance(files.store, Bucket):
        return UploadAddresses(part_size, urls=[""] * len(sizes))
    path = files.store_path(stored.path)
    if len(sizes) > 1 and not stored.upload_id:
        stored.upload_id = files.store.begin_upload(path)
        stored.save(update_fields=["upload_id"])
    urls = [
        files.store.presign_write(path, stored.upload_id, part_number=number, size=size, seconds=URL_LIFETIME_SECONDS)
        for number, size in enumerate(sizes, start=1)
    ]
    return UploadAddresses(part_size, urls)
