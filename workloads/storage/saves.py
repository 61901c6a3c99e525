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
from workloads.storage.runs import lock_checkpoints, schedule_cleanup
from workloads.storage.specs import PartSpec, PartsSpec, SaveSpec

_FILE_FIELDS = {"size", "mode", "modified", "object", "offset"}


@transaction.atomic
def receive_parts(attempt: Attempt, run: Run, spec: PartsSpec) -> list[str]:
    """Returns the objects that the parts name and the store no longer has. If there are any, it takes nothing."""
    parts = [_part_from(attempt, run, spec, part) for part in spec.parts]
    lock_checkpoints(run)
    missing = _missing_objects(run, {path for part in parts for path in part.object_paths})
    if not missing:
        Part.objects.bulk_create(parts, ignore_conflicts=True, batch_size=200)
    return missing


@transaction.atomic
def record_save(attempt: Attempt, run: Run, spec: SaveSpec) -> None:
    lock_workload(attempt.workload)  # first, as at an attempt's end: writing the run's row also needs the workload's
    lock_checkpoints(run)
    if not Attempt.objects.filter(pk=attempt.pk, ended_at=None).exists():
        raise Conflict("This attempt has ended.")
    owner = {"attempt": attempt.number, "worker": spec.worker, "kind": spec.folder}
    arriving = run.parts.filter(is_arriving=True, **owner)
    keys = set(spec.parts)
    parts = [part for part in arriving.defer("files", "object_paths") if part.key in keys]
    if len(parts) != len(keys):
        raise Conflict("The parts of this save have not all arrived.")
    arriving.update(is_arriving=False)  # the others are left from tries that failed
    run.stored_objects.filter(is_closed=False, **owner).update(is_closed=True)
    if spec.folder == CHECKPOINTS:
        _queue_checkpoints(attempt, run, spec, parts)
        commit_ready_parts(attempt, run)
    else:
        _replace_outputs(run, spec, parts)
    schedule_cleanup(Run.objects.filter(pk=run.pk))


def _part_from(attempt: Attempt, run: Run, owner: PartsSpec, spec: PartSpec) -> Part:
    for record in spec.files:
        if _FILE_FIELDS.intersection(record) not in (_FILE_FIELDS, set()):
            raise Invalid.at("files", "A file has a size, a mode, a time, an object and an offset.")
        if spec.name != WHOLE_FOLDER and top_name(record["path"])[:255] != spec.name:
            raise Invalid.at("files", "Every path starts with the checkpoint's name.")
    return Part(
        key=spec.key,
        run=run,
        kind=owner.folder,
        name=spec.name,
        attempt=attempt.number,
        worker=owner.worker,
        files=spec.files,
        object_paths=_objects_of(spec.files),
        held_back=spec.held_back,
        is_complete=spec.is_complete,
        is_rewrite=spec.is_rewrite,
        saves=int(spec.has_progress),
        written_at=spec.written_at,
    )


def _missing_objects(run: Run, paths: Collection[str]) -> list[str]:
    known = set(run.stored_objects.filter(upload_id="").values_list("path", flat=True))
    folders = {part.folder for part in run.parts.filter(object_paths__isnull=True).only("key")}
    return sorted(path for path in paths if path not in known and "/".join(path.split("/")[:2]) not in folders)


def _queue_checkpoints(attempt: Attempt, run: Run, spec: SaveSpec, parts: list[Part]) -> None:
    """A new part takes the place of the worker's pending one of that name, and stands for its saves too."""
    pending = run.parts.filter(state=Part.State.PENDING, attempt=attempt.number, worker=spec.worker)
    earlier = {(part.name, bool(part.held_back)): part for part in pending.defer("files", "object_paths")}
    for part in parts:
        if replaced := earlier.get((part.name, bool(part.held_back))):
            pending.filter(name=part.name, held_back=replaced.held_back).update(state="")
            if not part.saves:
                part.written_at, part.is_complete = replaced.written_at, replaced.is_complete
            part.saves += replaced.saves
            part.is_rewrite = replaced.is_rewrite
    for part in parts:
        part.state, part.looked_at, part.is_saved_at_stop = Part.State.PENDING, spec.looked_at, spec.is_saved_at_stop
    fields = "state", "looked_at", "is_saved_at_stop", "written_at", "is_complete", "saves", "is_rewrite"
    Part.objects.bulk_update(parts, fields, batch_size=200)
    status, _ = AgentStatus.objects.get_or_create(attempt=attempt, worker=spec.worker)
    written = {part.name for part in parts if not part.held_back}
    status.deleted_names = sorted({*status.deleted_names, *spec.removed} - written)
    status.save(update_fields=["deleted_names"])


def _replace_outputs(run: Run, spec: SaveSpec, parts: list[Part]) -> None:
    """Outputs are each worker's own, so nothing waits for the rest of a gang."""
    current = run.parts.filter(state=Part.State.CURRENT, kind=spec.folder, worker=spec.worker)
    if spec.removed or any(not part.held_back for part in parts):
        current.filter(held_back="").update(state="")
    new = run.parts.filter(pk__in=[part.pk for part in parts])
    # What an earlier attempt left incomplete can be downloaded until there is another file at its path.
    earlier_held = list(current.exclude(held_back=""))
    paths = {record["path"] for part in new for record in part.files} if earlier_held else set()
    for part in earlier_held:
        part.files = [record for record in part.files if record["path"] not in paths]
        part.object_paths = _objects_of(part.files)
        part.state = part.state if part.object_paths else ""
        part.save(update_fields=["files", "object_paths", "state"])
    new.update(state=Part.State.CURRENT)


def _objects_of(records: Iterable[Mapping[str, Any]]) -> list[str]:
    return sorted({record["object"] for record in records if "object" in record})
