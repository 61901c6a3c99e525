"""Turns pending parts into checkpoints. All that is committed together is one generation of the run's folder."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from django.db.models import Max, QuerySet
from django.utils import timezone

from tenants.models.installation import random_key
from workloads import signals
from workloads.backends.agent.file_names import family_of, step_number
from workloads.models import Attempt, Checkpoint, Part, Run
from workloads.models.checkpoints import newest_files
from workloads.storage.gangs import GangSaves, ReadySave, writers_of
from workloads.storage.links import names_linked_to
from workloads.storage.runs import schedule_cleanup
from workloads.storage.steps import guess_step


def commit_ready_parts(attempt: Attempt, run: Run) -> None:
    """Commits the pending parts that make up whole saves. The run's checkpoints must be locked."""
    parts = list(pending_parts(attempt, run).filter(held_back=""))
    if parts and len(attempt.nodes) > 1:
        settled_at = dict.fromkeys(range(len(attempt.nodes)), 0)
        settled_at.update(attempt.agents.values_list("worker", "settled_at"))
        inherited = run.inherited.kept().order_by("pk")
        own = run.checkpoints.kept().filter(held_back="").order_by("pk")
        commit_saves(attempt, run, GangSaves(parts, [*inherited, *own], settled_at).ready_saves())
    elif parts:
        commit_saves(attempt, run, [ReadySave(parts)])
    _apply_deletions(attempt, run)


def pending_parts(attempt: Attempt, run: Run) -> QuerySet[Part]:
    return run.parts.filter(state=Part.State.PENDING, attempt=attempt.number).order_by("pk")


def commit_saves(attempt: Attempt, run: Run, saves: Sequence[ReadySave]) -> None:
    if not saves:
        return
    run.refresh_from_db(fields=["generation"])
    next_generation = run.generation + 1
    present = {checkpoint.name: checkpoint for checkpoint in run.checkpoints.present()}
    for save in saves:
        for name, parts in group_by_name(save.parts).items():
            earlier = present.get(name)
            if earlier and _can_extend(earlier, attempt, parts):
                _extend(earlier, parts)
            else:
                present[name] = _supersede(attempt, run, next_generation, earlier, parts)
                run.generation = next_generation
        if save.retired_writers:
            _drop_retired_writers(present.values(), save)
    run.save(update_fields=["generation"])
    schedule_cleanup(Run.objects.filter(pk=run.pk))
    signals.checkpoints_changed.send(Checkpoint, workload=run.workload)


def group_by_name(parts: Collection[Part]) -> dict[str, list[Part]]:
    """The names, and each name's parts, are in the order in which they were written."""
    groups = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part.written_at, part.pk)):
        groups[part.name].append(part)
    return groups


def create_checkpoint(attempt: Attempt, run: Run, parts: Sequence[Part], **fields: object) -> Checkpoint:
    name = parts[0].name
    checkpoint = Checkpoint(run=run, name=name, attempt=attempt.number, step=guess_step(name), **fields)
    checkpoint.written_at = _to_datetime(max(part.written_at for part in parts))
    _set_size_and_links(checkpoint, parts)
    checkpoint.save()
    _attach_parts(checkpoint, parts)
    return checkpoint


def _attach_parts(checkpoint: Checkpoint, parts: Collection[Part]) -> None:
    Part.objects.filter(pk__in=[part.pk for part in parts]).update(checkpoint=checkpoint, state="")


def _can_extend(checkpoint: Checkpoint, attempt: Attempt, parts: Collection[Part]) -> bool:
    """A worker's first shard, or newer logs, make no new checkpoint. One that others rely on never changes."""
    writers = writers_of(parts)
    if writers and (writers.intersection(checkpoint.writers) or checkpoint.attempt != attempt.number):
        return False
    return Checkpoint.objects.filter(pk=checkpoint.pk, versions=None, heirs=None, starts=None).exists()


def _extend(checkpoint: Checkpoint, parts: Sequence[Part]) -> None:
    checkpoint.parts.filter(worker__in={part.worker for part in parts}).update(checkpoint=None)
    _attach_parts(checkpoint, parts)
    checkpoint.writers = sorted(writers_of(parts).union(checkpoint.writers))
    for part in parts:
        if part.saves:
            checkpoint.is_complete &= part.is_complete
            checkpoint.written_at = max(checkpoint.written_at, _to_datetime(part.written_at))
    _set_size_and_links(checkpoint, list(checkpoint.parts.all()))
    checkpoint.save()


def _supersede(
    attempt: Attempt, run: Run, generation: int, earlier: Checkpoint | None, parts: list[Part]
) -> Checkpoint:
    """Makes a new checkpoint, in place of the earlier one of that name if there is one."""
    writers = writers_of(parts)
    is_complete = all(part.is_complete for part in parts if part.saves or not writers)
    if earlier:
        Checkpoint.objects.filter(pk=earlier.pk).update(is_present=False, replaced_in=generation)
        writers |= {worker for worker in earlier.writers if worker < len(attempt.nodes)}
        # Only this attempt's parts are carried over. In a later attempt every worker has had the whole checkpoint
        # restored, and so lists all of it itself.
        unchanged = earlier.parts.filter(attempt=attempt.number).exclude(worker__in={part.worker for part in parts})
        parts = [*parts, *map(_copy_part, unchanged)]
    return create_checkpoint(
        attempt, run, parts, generation=generation, is_complete=is_complete, writers=sorted(writers)
    )


def _copy_part(part: Part) -> Part:
    part.pk = None
    part.key = random_key()
    part.save()
    return part


def _set_size_and_links(checkpoint: Checkpoint, parts: Collection[Part]) -> None:
    records = newest_files(parts).values()
    checkpoint.size = sum(record.get("size", 0) for record in records)
    checkpoint.links_to = names_linked_to(records)


def _drop_retired_writers(checkpoints: Collection[Checkpoint], save: ReadySave) -> None:
    """Keeps later saves of the same loose files from waiting for workers that have stopped writing them."""
    families = {family_of(part.name) for part in save.parts}
    for checkpoint in checkpoints:
        if family_of(checkpoint.name) in families and step_number(checkpoint.name) is None:
            checkpoint.writers = sorted(set(checkpoint.writers) - save.retired_writers)
            checkpoint.save(update_fields=["writers"])


def _apply_deletions(attempt: Attempt, run: Run) -> None:
    """A checkpoint that a worker has deleted stays for as long as the save that replaces it is pending."""
    statuses = [status for status in attempt.agents.all() if status.deleted_names]
    if not statuses:
        return
    newest_at = run.checkpoints.present().aggregate(newest=Max("written_at"))["newest"]
    pending = pending_parts(attempt, run).filter(saves__gt=0, held_back="")
    workers_with_newer_saves = {
        worker
        for worker, written_at in pending.values_list("worker", "written_at")
        if not newest_at or _to_datetime(written_at) >= newest_at
    }
    run.refresh_from_db(fields=["generation"])
    for status in statuses:
        if status.worker in workers_with_newer_saves:
            continue
        deleted = run.checkpoints.present().filter(name__in=status.deleted_names)
        deleted.update(is_present=False, replaced_in=run.generation)
        inherited = list(run.inherited.filter(name__in=status.deleted_names))
        run.inherited.remove(*inherited)
        schedule_cleanup(Run.objects.filter(pk__in=[run.pk, *(checkpoint.run_id for checkpoint in inherited)]))
        status.deleted_names = []
        status.save(update_fields=["deleted_names"])


def _to_datetime(nanoseconds: int) -> datetime:
    """A part without files has no time of its own, and counts as written now."""
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC) if nanoseconds else timezone.now()
