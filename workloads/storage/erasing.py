"""Erases the parts that no checkpoint or output needs any more, and the objects that only those referred to."""

from collections import defaultdict
from contextlib import suppress

from django.db import transaction
from django.db.models import Q

from core.db.backup_lock import may_erase
from turnwell.errors import Unavailable
from workloads.models import Part, Run, StoredObject
from workloads.storage.files.buckets import Bucket
from workloads.storage.runs import lock_checkpoints
from workloads.storage.stores import Gone, RunFiles

_ERASING = "erasing"  # in place of an upload's id: no new part may refer to the object


def erase_unused(run: Run) -> None:
    """Raises a `Refusal` if it has to be tried again later."""
    with transaction.atomic():
        objects, old_parts = _release(run)
    if (objects or old_parts) and not may_erase():
        raise Unavailable("A backup is being made.")
    with suppress(Gone):
        _erase_objects(run, objects, old_parts)
    for start in range(0, len(objects), 1000):
        StoredObject.objects.filter(pk__in=[stored.pk for stored in objects[start : start + 1000]]).delete()
    run.parts.filter(pk__in=[part.pk for part in old_parts]).delete()
    run.checkpoints.filter(is_discarded=True, parts=None).delete()


def erase_run_folder(run: Run, path: str = "") -> None:
    if not may_erase():
        raise Unavailable("A backup is being made.")
    with suppress(Gone):
        RunFiles(run).delete(path)


def _release(run: Run) -> tuple[list[StoredObject], list[Part]]:
    """Deletes the unwanted parts, and returns what has to be erased.

    A part from before there were shared objects has a folder of its own, and its row stays until that is erased.
    """
    lock_checkpoints(run)
    live = run.workload.attempts.filter(ended_at=None).values("number")
    run.parts.filter(is_arriving=True).exclude(attempt__in=live).update(is_arriving=False)
    run.parts.filter(state=Part.State.PENDING).exclude(attempt__in=live).update(state="")
    if run.workload.deleted_at:
        run.parts.filter(state=Part.State.CURRENT).update(state="")
    run.parts.filter(checkpoint__is_discarded=True).update(checkpoint=None)
    unwanted = run.parts.filter(checkpoint=None, is_arriving=False, state="")
    unwanted.filter(object_paths__isnull=False).only("pk").delete()
    listed = run.parts.filter(object_paths__isnull=False).values_list("object_paths", flat=True)
    used = {path for paths in listed for path in paths or ()}
    used_folders = {_folder_of(path) for path in used}
    finished = run.stored_objects.filter(Q(is_closed=True) | ~Q(attempt__in=live))
    objects = [stored for stored in finished if stored.path not in used]
    for start in range(0, len(objects), 1000):
        whole = [stored.pk for stored in objects[start : start + 1000] if not stored.upload_id]
        StoredObject.objects.filter(pk__in=whole).update(upload_id=_ERASING)
    return objects, [part for part in unwanted.only("key") if part.folder not in used_folders]


def _erase_objects(run: Run, objects: list[StoredObject], old_parts: list[Part]) -> None:
    """A folder whose objects all go is deleted in one call, since a volume's helper pod takes a moment for each."""
    if not objects and not old_parts:
        return
    files = RunFiles(run)
    by_folder = defaultdict(list)
    for stored in objects:
        by_folder[_folder_of(stored.path)].append(stored.path)
        if stored.upload_id not in ("", _ERASING) and isinstance(files.store, Bucket):
            files.store.abort_upload(files.place_of(stored.path), stored.upload_id)
    for folder, paths in by_folder.items():
        is_all = run.stored_objects.filter(path__startswith=f"{folder}/").count() == len(paths)
        for path in [folder] if is_all else paths:
            files.delete(path)
    for part in old_parts:
        files.delete(part.folder)


def _folder_of(path: str) -> str:
    return "/".join(path.split("/")[:2])
