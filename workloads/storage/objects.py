"""Takes an agent's objects. Where the store is a bucket, the portal hands out presigned addresses and no bytes."""

import shutil
from dataclasses import dataclass
from tempfile import TemporaryFile

from django.conf import settings

from core.http.uploads import Upload
from turnwell.errors import Conflict, Invalid, TooLarge
from turnwell.quantities import format_file_size
from workloads.models import Attempt, Run, StoredObject
from workloads.storage.files.buckets import CHUNK, MAX_PARTS, Bucket
from workloads.storage.specs import CompletionSpec, PartQuery, UploadsSpec
from workloads.storage.stores import Folder, RunFiles

PART_SIZE = 64 * 2**20
ADDRESS_LIFETIME = 3600  # seconds. After that the agent asks again, or goes through the portal
_MAX_ADDRESSED = 16  # objects in one request


@dataclass(frozen=True)
class Addresses:
    part_size: int
    urls: list[str]  # one for each part. An empty one means the portal's own route


def begin_uploads(attempt: Attempt, run: Run, spec: UploadsSpec) -> list[Addresses]:
    """Safe to repeat: an object that is known already keeps the parts that have arrived."""
    if spec.wants_addresses and len(spec.objects) > _MAX_ADDRESSED:
        raise Invalid.at("objects", f"Ask for the addresses of at most {_MAX_ADDRESSED} objects at a time.")
    if any(new.size > max(settings.MAX_UPLOAD_SIZE, PART_SIZE) for new in spec.objects):
        raise TooLarge(f"A file can be {format_file_size(settings.MAX_UPLOAD_SIZE)} at most.")
    owner = {"run": run, "attempt": attempt.number, "worker": spec.worker, "kind": spec.folder}
    rows = [StoredObject(path=new.path, size=new.size, **owner) for new in spec.objects]
    StoredObject.objects.bulk_create(rows, ignore_conflicts=True, batch_size=1000)
    if not spec.wants_addresses:
        return []
    files = RunFiles(run)
    return [_addresses(files, _awaited(attempt, run, new.path)) for new in spec.objects]


def receive_part(attempt: Attempt, run: Run, query: PartQuery, upload: Upload) -> str:
    """Returns the bucket's ETag, if the store is one."""
    stored, files = _awaited(attempt, run, query.path), RunFiles(run)
    part_size = _part_size(files, stored)
    start = (query.part - 1) * part_size
    if upload.size != min(part_size, stored.size - start):
        raise Invalid.at("part", "No part of this number and size is awaited.")
    place = files.place_of(stored.path)
    if isinstance(files.store, Folder):
        files.store.write_range(place, start, upload)
    elif isinstance(files.store, Bucket):
        with TemporaryFile() as copy:  # boto3 reads a body twice, to sign it
            shutil.copyfileobj(upload, copy, CHUNK)
            copy.seek(0)
            return files.store.write_part(place, stored.upload_id, query.part, copy)
    else:
        files.store.write(place, upload, overwrite=True)
    return ""


def complete_upload(attempt: Attempt, run: Run, spec: CompletionSpec) -> None:
    stored, files = _awaited(attempt, run, spec.path), RunFiles(run)
    if stored.upload_id and isinstance(files.store, Bucket):
        files.store.complete_upload(files.place_of(stored.path), stored.upload_id, spec.etags)
        StoredObject.objects.filter(pk=stored.pk).update(upload_id="")


def _awaited(attempt: Attempt, run: Run, path: str) -> StoredObject:
    if found := run.stored_objects.filter(path=path, attempt=attempt.number, is_closed=False).first():
        return found
    raise Conflict("No such object is awaited from this attempt.")


def _part_size(files: RunFiles, stored: StoredObject) -> int:
    """A volume's helper pod writes only whole files."""
    if isinstance(files.store, Folder | Bucket):
        return max(PART_SIZE, -(-stored.size // MAX_PARTS))
    return max(1, stored.size)


def _addresses(files: RunFiles, stored: StoredObject) -> Addresses:
    part_size, bucket = _part_size(files, stored), files.store
    sizes = [min(part_size, stored.size - start) for start in range(0, stored.size, part_size)] or [0]
    if not isinstance(bucket, Bucket):
        return Addresses(part_size, [""] * len(sizes))
    place = files.place_of(stored.path)
    if len(sizes) > 1 and not stored.upload_id:
        stored.upload_id = bucket.begin_upload(place)
        stored.save(update_fields=["upload_id"])
    urls = [
        bucket.presign_write(place, stored.upload_id, number, size, ADDRESS_LIFETIME)
        for number, size in enumerate(sizes, start=1)
    ]
    return Addresses(part_size, urls)
