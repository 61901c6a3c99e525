"""Erases the parts that no checkpoint or output needs any more, and the objects that only those referred to."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from django.db import transaction
from django.db.models import Q

from core.db.backup_lock import may_erase
from turnwell.errors import Unavailable
from workloads.models import Part, Run, StoredObject
from workloads.storage.files.buckets import Bucket
from workloads.storage.objects import object_folder
from workloads.storage.runs import lock_checkpoints
from workloads.storage.stores import Gone, RunFiles

_ERASING = "erasing"  # stands in place of an upload's id, so that no new part may refer to the object
_BATCH_SIZE = 1000


def erase_unused(run: Run) -> None:
    """Raises a `Refusal` if it has to be tried again later."""
    with transaction.atomic():
        objects, folder_parts = _release_unused(run)
    if objects or folder_parts:
        _require_no_backup()
        with suppress(Gone):
            _erase_files(run, objects, folder_parts)
    for batch in _batches(objects):
        StoredObject.objects.filter(pk__in=[stored.pk for stored in batch]).delete()
    run.parts.filter(pk__in=[part.pk for part in folder_parts]).delete()
    run.checkpoints.filter(is_discarded=True, parts=None).delete()


def erase_run_folder(run: Run, path: str = "") -> None:
    _require_no_backup()
    with suppress(Gone):
        RunFiles(run).delete(path)


def _require_no_backup() -> None:
    if not may_erase():
        raise Unavailable("A backup is being made.")


def _release_unused(run: Run) -> tuple[list[StoredObject], list[Part]]:
    """Deletes the rows of unwanted parts, and returns the objects and parts whose files have to be erased.

    A part without `object_paths` has a folder of its own, and its row stays until that folder is erased.
    """
    lock_checkpoints(run)
    live_attempts = run.workload.attempts.filter(ended_at=None).values("number")
    run.parts.filter(is_arriving=True).exclude(attempt__in=live_attempts).update(is_arriving=False)
    run.parts.filter(state=Part.State.PENDING).exclude(attempt__in=live_attempts).update(state="")
    if run.workload.deleted_at:
        run.parts.filter(state=Part.State.CURRENT).update(state="")
    run.parts.filter(checkpoint__is_discarded=True).update(checkpoint=None)
    unwanted_parts = run.parts.filter(checkpoint=None, is_arriving=False, state="")
    unwanted_parts.filter(object_paths__isnull=False).only("pk").delete()

    used_paths: set[str] = set()
    for paths in run.parts.filter(object_paths__isnull=False).values_list("object_paths", flat=True):
        used_paths.update(paths or ())
    finished_objects = run.stored_objects.filter(Q(is_closed=True) | ~Q(attempt__in=live_attempts))
    unused_objects = [stored for stored in finished_objects if stored.path not in used_paths]
    for batch in _batches(unused_objects):
        complete_ids = [stored.pk for stored in batch if not stored.upload_id]
        StoredObject.objects.filter(pk__in=complete_ids).update(upload_id=_ERASING)
    used_folders = set(map(object_folder, used_paths))
    return unused_objects, [part for part in unwanted_parts.only("key") if part.folder not in used_folders]


def _erase_files(run: Run, objects: list[StoredObject], folder_parts: list[Part]) -> None:
    """A folder whose objects all go is deleted in one call, since a volume's helper pod takes a moment for each."""
    files = RunFiles(run)
    paths_by_folder = defaultdict(list)
    for stored in objects:
        paths_by_folder[object_folder(stored.path)].append(stored.path)
        if stored.upload_id not in ("", _ERASING) and isinstance(files.store, Bucket):
            files.store.abort_upload(files.store_path(stored.path), stored.upload_id)
    for folder, paths in paths_by_folder.items():
        if run.stored_objects.filter(path__startswith=f"{folder}/").count() == len(paths):
            files.delete(folder)
        else:
            for path in paths:
                files.delete(path)
    for part in folder_parts:
        files.delete(part.folder)


def _batches(objects: list[StoredObject]) -> Iterator[list[StoredObject]]:
    for start in range(0, len(objects), _BATCH_SIZE):
        yield objects[start : start + _BATCH_SIZE]
