"""What becomes of an attempt's saves when it ends, and of a save that the next attempt fails on."""

from collections.abc import Collection
from datetime import timedelta

from django.db.models import QuerySet

from workloads.backends.agent.file_names import family_of, step_number
from workloads.models import Attempt, Checkpoint, Part, Run, TimelineEntry
from workloads.specs.states import Outcome
from workloads.storage.commits import commit_saves, create_checkpoint, group_by_name, pending_parts
from workloads.storage.gangs import ReadySave
from workloads.storage.runs import checkpoints_to_restore, lock_checkpoints, schedule_cleanup

# An attempt that fails within this time, without a save of its own, may have failed to resume.
EARLY_FAILURE_TIME = timedelta(minutes=10)
_RESUME_FAILED = "the attempt that resumed from it failed at once"
_GANG_UNFINISHED = "not every worker had finished its part of the save"


def finalize_saves(attempt: Attempt, *, is_all_sent: bool) -> None:
    """Commits or holds back what is pending when an attempt ends, and sets `attempt.fell_back`.

    The workload must be locked. `is_all_sent` says that every agent has stored its last files.
    """
    run = Run.objects.filter(key=attempt.workload.key).first()
    if not run:
        return
    run.workload = attempt.workload
    lock_checkpoints(run)
    parts = _take_pending_parts(attempt, run)
    held_outputs = run.parts.filter(state=Part.State.CURRENT, attempt=attempt.number).exclude(held_back="")
    # A clean exit vouches for all that was written, but not for a gang's shards of which some never arrived.
    if attempt.outcome == Outcome.SUCCEEDED and (is_all_sent or len(attempt.nodes) == 1):
        if parts:
            commit_saves(attempt, run, [ReadySave(parts)])
        held_outputs.update(held_back="")
    else:
        _hold_back_parts(attempt, run, parts)
        reason = held_outputs.values_list("held_back", flat=True).first()
        if reason:
            message = f"Some of its outputs look incomplete: {reason}."
            _add_note(attempt, f"{message} They can be downloaded, and a later attempt gets the version before them.")
        attempt.fell_back = _fall_back(attempt, run)
    schedule_cleanup(Run.objects.filter(pk=run.pk))


def _take_pending_parts(attempt: Attempt, run: Run) -> list[Part]:
    """Where a worker has sent both a whole and a later, incomplete version of a checkpoint, only the later counts."""
    parts = list(pending_parts(attempt, run))
    pending_parts(attempt, run).update(state="")
    held = {(part.name, part.worker) for part in parts if part.held_back}
    return [part for part in parts if part.held_back or (part.name, part.worker) not in held]


def _hold_back_parts(attempt: Attempt, run: Run, parts: Collection[Part]) -> None:
    """The parts become checkpoints that are not restored. Those can be downloaded until a later save replaces them."""
    run.refresh_from_db(fields=["generation"])
    reasons = {}
    for name, own_parts in group_by_name([part for part in parts if part.saves]).items():
        reasons[name] = next((part.held_back for part in own_parts if part.held_back), _GANG_UNFINISHED)
        other_shards = _other_shards(attempt, run, name, workers={part.worker for part in own_parts})
        other_shards.update(is_present=False, held_back=_GANG_UNFINISHED)
        create_checkpoint(attempt, run, own_parts, generation=run.generation, is_present=False, held_back=reasons[name])
    if reasons:
        name = min(reasons)
        others = f" and {len(reasons) - 1} more" if len(reasons) > 1 else ""
        _add_note(attempt, f"Checkpoint {name}{others} will not be restored: {reasons[name]}. {_resume_message(run)}")


def _other_shards(attempt: Attempt, run: Run, name: str, workers: set[int]) -> QuerySet[Checkpoint]:
    """The checkpoints that other workers have committed as their shards of the same save.

    A gang's first save has no earlier one to say who is expected, so it may have been committed without `workers`.
    """
    step = step_number(name)

    def is_same_save(checkpoint: Checkpoint) -> bool:
        if step is None:
            return family_of(checkpoint.name) == family_of(name)
        return step_number(checkpoint.name) == step

    shards = [checkpoint for checkpoint in run.checkpoints.present() if is_same_save(checkpoint) and checkpoint.writers]
    if any(shard.attempt != attempt.number or workers.intersection(shard.writers) for shard in shards):
        return run.checkpoints.none()
    return run.checkpoints.filter(pk__in=[shard.pk for shard in shards])


def _fall_back(attempt: Attempt, run: Run) -> bool:
    """Goes back one generation if the attempt seems to have failed on a torn save. Returns whether it did.

    A save may be torn in a way that no check has seen, which shows only when the next attempt loads it.
    """
    has_saved = run.checkpoints.saved_in(attempt.number).exists()
    if attempt.outcome != Outcome.FAILED or attempt.running_time > EARLY_FAILURE_TIME or has_saved:
        return False
    earlier_attempts = attempt.workload.attempts.filter(number__lt=attempt.number)
    if earlier_attempts.filter(number=attempt.number - 1, fell_back=True).exists():
        _undo_fall_back(attempt, run)
        return False
    newest = run.checkpoints.present().filter(generation=run.generation)
    suspect = newest.filter(is_complete=False).exclude(writers=[]).order_by("pk").last()
    if not run.generation or not suspect:
        return False
    writer, *resumers = earlier_attempts.filter(number__gte=suspect.attempt).order_by("number") or [attempt]
    writer_exited_itself = writer.outcome == Outcome.FAILED and (writer.exit_code or 0) <= 128
    was_tried_before = any(resumer.fell_back or resumer.running_time > EARLY_FAILURE_TIME for resumer in resumers)
    if writer_exited_itself or was_tried_before:
        return False
    replaced = run.checkpoints.kept().filter(replaced_in=run.generation, generation__lt=run.generation, held_back="")
    is_only_save = not replaced.exists() and len(checkpoints_to_restore(run)) == newest.count()
    if is_only_save and suspect.parts.filter(is_saved_at_stop=True).exists():
        return False  # the program finished that save, and it may stand for days of work
    newest.update(is_present=False, is_suspect=True, held_back=_RESUME_FAILED)
    latest_ids_by_name = {checkpoint.name: checkpoint.pk for checkpoint in replaced.order_by("pk")}
    run.checkpoints.filter(pk__in=latest_ids_by_name.values()).update(is_present=True, replaced_in=None)
    _add_note(attempt, f"Checkpoint {suspect.name} may be half written, since {_RESUME_FAILED}. {_resume_message(run)}")
    return True


def _undo_fall_back(attempt: Attempt, run: Run) -> None:
    """The workload has failed without the suspect save too, so the save was not the cause."""
    held = run.checkpoints.kept().filter(generation=run.generation, is_suspect=True)
    names = list(held.values_list("name", flat=True))
    if names:
        run.checkpoints.present().filter(name__in=names).update(is_present=False, replaced_in=run.generation)
        held.update(is_present=True, is_suspect=False, held_back="")
        _add_note(attempt, f"It has failed without checkpoint {min(names)} too, so that is restored again from now on.")


def _resume_message(run: Run) -> str:
    checkpoints = [checkpoint for checkpoint in checkpoints_to_restore(run) if checkpoint.writers]
    if not checkpoints:
        return "There is no earlier one, so a later attempt starts from the beginning."
    newest = max(checkpoints, key=lambda checkpoint: checkpoint.written_at)
    return f"A later attempt resumes from {newest.name}, as it was at {newest.written_at:%Y-%m-%d %H:%M:%S} UTC."


def _add_note(attempt: Attempt, message: str) -> None:
    TimelineEntry.objects.create(workload=attempt.workload, kind="note", message=message)
