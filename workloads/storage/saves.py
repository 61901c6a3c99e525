"""Records a worker's save. Its manifest arrives in parts, and counts only once the agent has named them all."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from django.db import transaction

from turnwell.errors import Conflict, Invalid
from workloads.backends.agent.config import CHECKPOINTS
from workloads.backends.agent.manifest import WHOLE_FOLDER, top_name
from workloads.lifecycle.transitions import lock_workload
from workloads.models import AgentStatus, Attempt, Part, Run
from workloads.storage.commits import commit_ready_parts
from workloads.storage.objects import object_folder
from workloads.storage.runs import lock_checkpoints, schedule_cleanup
from workloads.storage.specs import PartSpec, PartsSpec, SaveSpec

_FILE_FIELDS = {"size", "mode", "modified", "object", "offset"}


@transaction.atomic
def receive_parts(attempt: Attempt, run: Run, spec: PartsSpec) -> list[str]:
    """Returns the objects that the parts name and the store does not have. If there are any, no part is saved."""
    parts = [_build_part(attempt, run, spec, part_spec) for part_spec in spec.parts]
    lock_checkpoints(run)
    missing = _missing_objects(run, {path for part in parts for path in part.object_paths})
    if not missing:
        Part.objects.bulk_create(parts, ignore_conflicts=True, batch_size=200)
    return missing


@transaction.atomic
def record_save(attempt: Attempt, run: Run, spec: SaveSpec) -> None:
    # The locks come in the same order as at an attempt's end. Writing the run's row also needs the workload's.
    lock_workload(attempt.workload)
    lock_checkpoints(run)
    if not Attempt.objects.filter(pk=attempt.pk, ended_at=None).exists():
        raise Conflict("This attempt has ended.")
    of_sender = {"attempt": attempt.number, "worker": spec.worker, "kind": spec.folder}
    arriving = run.parts.filter(is_arriving=True, **of_sender)
    keys = set(spec.parts)
    parts = [part for part in arriving.defer("files", "object_paths") if part.key in keys]
    if len(parts) != len(keys):
        raise Conflict("The parts of this save have not all arrived.")
    arriving.update(is_arriving=False)  # parts that the save does not name are left from tries that failed
    run.stored_objects.filter(is_closed=False, **of_sender).update(is_closed=True)
    if spec.folder == CHECKPOINTS:
        _mark_pending(attempt, run, spec, parts)
        _record_deletions(attempt, spec, parts)
        commit_ready_parts(attempt, run)
    else:
        _replace_outputs(run, spec, parts)
    schedule_cleanup(Run.objects.filter(pk=run.pk))


def _build_part(attempt: Attempt, run: Run, sender: PartsSpec, spec: PartSpec) -> Part:
    for record in spec.files:
        file_fields = _FILE_FIELDS.intersection(record)
        if file_fields and file_fields != _FILE_FIELDS:
            raise Invalid.at("files", "A file has a size, a mode, a time, an object and an offset.")
        if spec.name != WHOLE_FOLDER and top_name(record["path"])[:255] != spec.name:
            raise Invalid.at("files", "Every path starts with the checkpoint's name.")
    return Part(
        key=spec.key,
        run=run,
        kind=sender.folder,
        name=spec.name,
        attempt=attempt.number,
        worker=sender.worker,
        files=spec.files,
        object_paths=_object_paths(spec.files),
        held_back=spec.held_back,
        is_complete=spec.is_complete,
        is_rewrite=spec.is_rewrite,
        saves=1 if spec.has_progress else 0,
        written_at=spec.written_at,
    )


def _missing_objects(run: Run, paths: Collection[str]) -> list[str]:
    complete_objects = set(run.stored_objects.filter(upload_id="").values_list("path", flat=True))
    part_folders = {part.folder for part in run.parts.filter(object_paths__isnull=True).only("key")}
    return sorted(path for path in paths if path not in complete_objects and object_folder(path) not in part_folders)


def _mark_pending(attempt: Attempt, run: Run, spec: SaveSpec, parts: list[Part]) -> None:
    """A new part takes the place of the worker's pending one of that name, and counts that one's saves too."""
    pending = run.parts.filter(state=Part.State.PENDING, attempt=attempt.number, worker=spec.worker)
    earlier = {(part.name, bool(part.held_back)): part for part in pending.defer("files", "object_paths")}
    for part in parts:
        replaced = earlier.get((part.name, bool(part.held_back)))
        if replaced:
            pending.filter(name=part.name, held_back=replaced.held_back).update(state="")
            if not part.saves:
                part.written_at = replaced.written_at
                part.is_complete = replaced.is_complete
            part.saves += replaced.saves
            part.is_rewrite = replaced.is_rewrite
        part.state = Part.State.PENDING
        part.looked_at = spec.looked_at
        part.is_saved_at_stop = spec.is_saved_at_stop
    fields = ["state", "looked_at", "is_saved_at_stop", "written_at", "is_complete", "saves", "is_rewrite"]
    Part.objects.bulk_update(parts, fields, batch_size=200)


def _record_deletions(attempt: Attempt, spec: SaveSpec, parts: list[Part]) -> None:
    """`commit_ready_parts` applies them, once no save that replaces the deleted checkpoints is pending."""
    status, _ = AgentStatus.objects.get_or_create(attempt=attempt, worker=spec.worker)
    written_names = {part.name for part in parts if not part.held_back}
    status.deleted_names = sorted({*status.deleted_names, *spec.removed} - written_names)
    status.save(update_fields=["deleted_names"])


def _replace_outputs(run: Run, spec: SaveSpec, parts: list[Part]) -> None:
    """Outputs are each worker's own, so nothing waits for the rest of a gang."""
    current = run.parts.filter(state=Part.State.CURRENT, kind=spec.folder, worker=spec.worker)
    if spec.removed or any(not part.held_back for part in parts):
        current.filter(held_back="").update(state="")
    new_parts = run.parts.filter(pk__in=[part.pk for part in parts])
    # What an earlier attempt left incomplete can be downloaded until there is another file at its path.
    held_parts = list(current.exclude(held_back=""))
    new_paths = {record["path"] for part in new_parts for record in part.files} if held_parts else set()
    for part in held_parts:
        part.files = [record for record in part.files if record["path"] not in new_paths]
        part.object_paths = _object_paths(part.files)
        if not part.object_paths:
            part.state = ""
        part.save(update_fields=["files", "object_paths", "state"])
    new_parts.update(state=Part.State.CURRENT)


def _object_paths(records: Iterable[Mapping[str, Any]]) -> list[str]:
    return sorted({record["object"] for record in records if "object" in record})
