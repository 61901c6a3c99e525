"""Turns pending parts into checkpoints. All that is committed together is one generation of the run's folder."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from django.db.models import Max, QuerySet
from django.utils import timezone

from tenants.models.installation import random_key
from workloads import signals
from workloads.backends.agent.naming import family_of, step_number
from workloads.models import Attempt, Checkpoint, Part, Run
from workloads.models.checkpoints import newest_files
from workloads.storage.gangs import GangSaves, ReadySave
from workloads.storage.links import names_linked_to
from workloads.storage.runs import schedule_cleanup
from workloads.storage.steps import guess_step


def commit_ready_parts(attempt: Attempt, run: Run) -> None:
    """The run's checkpoints must be locked."""
    parts = list(pending_parts(attempt, run).filter(held_back=""))
    if len(attempt.nodes) > 1 and parts:
        settled_at = dict.fromkeys(range(len(attempt.nodes)), 0)
        settled_at.update(attempt.agents.values_list("worker", "settled_at"))
        known = [*run.inherited.kept().order_by("pk"), *run.checkpoints.kept().filter(held_back="").order_by("pk")]
        commit(attempt, run, GangSaves(parts, known, settled_at).ready())
    else:
        commit(attempt, run, [ReadySave(parts)] if parts else [])
    _apply_deletions(attempt, run)


def pending_parts(attempt: Attempt, run: Run) -> QuerySet[Part]:
    return run.parts.filter(state=Part.State.PENDING, attempt=attempt.number).order_by("pk")


def commit(attempt: Attempt, run: Run, saves: Sequence[ReadySave]) -> None:
    if not saves:
        return
    run.refresh_from_db(fields=["generation"])
    generation = run.generation + 1
    present = {checkpoint.name: checkpoint for checkpoint in run.checkpoints.present()}
    for save in saves:
        for name, parts in by_name(save.parts).items():
            earlier = present.get(name)
            if earlier and _can_join(earlier, attempt, parts):
                _join(earlier, parts)
            else:
                present[name] = _supersede(attempt, run, generation, earlier, parts)
                run.generation = generation
        if save.excused:
            _excuse(present.values(), save)
    run.save(update_fields=["generation"])
    schedule_cleanup(Run.objects.filter(pk=run.pk))
    signals.checkpoints_changed.send(Checkpoint, workload=run.workload)


def by_name(parts: Collection[Part]) -> dict[str, list[Part]]:
    """In the order in which they were written."""
    named = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part.written_at, part.pk)):
        named[part.name].append(part)
    return named


def new_checkpoint(attempt: Attempt, run: Run, parts: Sequence[Part], **fields: object) -> Checkpoint:
    name, written_at = parts[0].name, max(part.written_at for part in parts)
    checkpoint = Checkpoint(run=run, name=name, attempt=attempt.number, step=guess_step(name), **fields)
    checkpoint.written_at = _moment(written_at)
    _describe(checkpoint, parts)
    checkpoint.save()
    Part.objects.filter(pk__in=[part.pk for part in parts]).update(checkpoint=checkpoint, state="")
    return checkpoint


def _can_join(checkpoint: Checkpoint, attempt: Attempt, parts: Collection[Part]) -> bool:
    """A worker's first shard of it, or newer logs, make no new save. What others rely on never changes."""
    writers = {part.worker for part in parts if part.saves}
    if writers and (writers.intersection(checkpoint.writers) or checkpoint.attempt != attempt.number):
        return False
    return Checkpoint.objects.filter(pk=checkpoint.pk, versions=None, heirs=None, starts=None).exists()


def _join(checkpoint: Checkpoint, parts: Sequence[Part]) -> None:
    checkpoint.parts.filter(worker__in={part.worker for part in parts}).update(checkpoint=None)
    Part.objects.filter(pk__in=[part.pk for part in parts]).update(checkpoint=checkpoint, state="")
    written = [part for part in parts if part.saves]
    checkpoint.writers = sorted({*checkpoint.writers, *(part.worker for part in written)})
    checkpoint.is_complete &= all(part.is_complete for part in written)
    checkpoint.written_at = max([checkpoint.written_at, *(_moment(part.written_at) for part in written)])
    _describe(checkpoint, list(checkpoint.parts.all()))
    checkpoint.save()


def _supersede(
    attempt: Attempt, run: Run, generation: int, earlier: Checkpoint | None, parts: list[Part]
) -> Checkpoint:
    writers = {part.worker for part in parts if part.saves}
    is_complete = all(part.is_complete for part in parts if part.saves or not writers)
    if earlier:
        Checkpoint.objects.filter(pk=earlier.pk).update(is_present=False, replaced_in=generation)
        writers |= {worker for worker in earlier.writers if worker < len(attempt.nodes)}
        # In a later attempt every worker has had the whole checkpoint restored, and so lists all of it itself.
        silent = earlier.parts.filter(attempt=attempt.number).exclude(worker__in={part.worker for part in parts})
        parts = [*parts, *(_copy(part) for part in silent)]
    return new_checkpoint(attempt, run, parts, generation=generation, is_complete=is_complete, writers=sorted(writers))


def _copy(part: Part) -> Part:
    part.pk, part.key = None, random_key()
    part.save()
    return part


def _describe(checkpoint: Checkpoint, parts: Collection[Part]) -> None:
    files = newest_files(parts)
    checkpoint.size = sum(record.get("size", 0) for record in files.values())
    checkpoint.links_to = names_linked_to(files.values())


def _excuse(checkpoints: Collection[Checkpoint], save: ReadySave) -> None:
    families = {family_of(part.name) for part in save.parts}
    for checkpoint in checkpoints:
        if family_of(checkpoint.name) in families and step_number(checkpoint.name) is None:
            checkpoint.writers = sorted(set(checkpoint.writers) - save.excused)
            checkpoint.save(update_fields=["writers"])


def _apply_deletions(attempt: Attempt, run: Run) -> None:
    """A checkpoint that a worker has deleted stays for as long as the save that replaces it is pending."""
    statuses = [status for status in attempt.agents.all() if status.deleted_names]
    if not statuses:
        return
    newest = run.checkpoints.present().aggregate(newest=Max("written_at"))["newest"]
    unfinished = pending_parts(attempt, run).filter(saves__gt=0, held_back="")
    waiting = {
        worker
        for worker, written_at in unfinished.values_list("worker", "written_at")
        if not newest or _moment(written_at) >= newest
    }
    run.refresh_from_db(fields=["generation"])
    for status in statuses:
        if status.worker in waiting:
            continue
        run.checkpoints.present().filter(name__in=status.deleted_names).update(
            is_present=False, replaced_in=run.generation
        )
        inherited = list(run.inherited.filter(name__in=status.deleted_names))
        run.inherited.remove(*inherited)
        schedule_cleanup(Run.objects.filter(pk__in=[run.pk, *(checkpoint.run_id for checkpoint in inherited)]))
        status.deleted_names = []
        status.save(update_fields=["deleted_names"])


def _moment(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC) if nanoseconds else timezone.now()
