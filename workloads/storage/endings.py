"""What becomes of an attempt's saves when it ends, and of a save that the next attempt fails on."""

from collections.abc import Collection
from datetime import timedelta

from django.db.models import QuerySet

from workloads.backends.agent.naming import family_of, step_number
from workloads.models import Attempt, Checkpoint, Part, Run, TimelineEntry
from workloads.specs.states import Outcome
from workloads.storage.commits import by_name, commit, new_checkpoint, pending_parts
from workloads.storage.gangs import ReadySave
from workloads.storage.runs import checkpoints_to_restore, lock_checkpoints, schedule_cleanup

AT_ONCE = timedelta(minutes=10)  # an attempt that fails within this time, without a save, may have failed to resume
_FAILED_ON = "the attempt that resumed from it failed at once"
_GANG_UNFINISHED = "not every worker had finished its part of the save"


def finalize_saves(attempt: Attempt, *, is_all_sent: bool) -> None:
    """For an attempt that has just ended, with its workload locked. Sets `attempt.fell_back`."""
    run = Run.objects.filter(key=attempt.workload.key).first()
    if not run:
        return
    run.workload = attempt.workload
    lock_checkpoints(run)
    parts = _latest_parts(attempt, run)
    held_outputs = run.parts.filter(state=Part.State.CURRENT, attempt=attempt.number).exclude(held_back="")
    # A clean exit vouches for all that was written, but not for a gang's shards of which some never arrived.
    if attempt.outcome == Outcome.SUCCEEDED and (is_all_sent or len(attempt.nodes) == 1):
        commit(attempt, run, [ReadySave(parts)] if parts else [])
        held_outputs.update(held_back="")
    else:
        _hold_back(attempt, run, parts)
        if reason := held_outputs.values_list("held_back", flat=True).first():
            message = f"Some of its outputs look incomplete: {reason}."
            _note(attempt, f"{message} They can be downloaded, and a later attempt gets the version before them.")
        attempt.fell_back = _fall_back(attempt, run)
    schedule_cleanup(Run.objects.filter(pk=run.pk))


def _latest_parts(attempt: Attempt, run: Run) -> list[Part]:
    """Where a worker has sent both a whole and a later, incomplete version of a checkpoint, the later."""
    parts = list(pending_parts(attempt, run))
    pending_parts(attempt, run).update(state="")
    held = {(part.name, part.worker) for part in parts if part.held_back}
    return [part for part in parts if part.held_back or (part.name, part.worker) not in held]


def _hold_back(attempt: Attempt, run: Run, parts: Collection[Part]) -> None:
    """They are kept, and can be downloaded, until a later save replaces them."""
    run.refresh_from_db(fields=["generation"])
    reasons = {}
    for name, own in by_name([part for part in parts if part.saves]).items():
        reasons[name] = next((part.held_back for part in own if part.held_back), _GANG_UNFINISHED)
        _set_aside(_other_shards(attempt, run, name, {part.worker for part in own}), _GANG_UNFINISHED)
        new_checkpoint(attempt, run, own, generation=run.generation, is_present=False, held_back=reasons[name])
    if reasons:
        name = min(reasons)
        others = f" and {len(reasons) - 1} more" if len(reasons) > 1 else ""
        _note(attempt, f"Checkpoint {name}{others} will not be restored: {reasons[name]}. {_what_remains(run)}")


def _other_shards(attempt: Attempt, run: Run, name: str, workers: set[int]) -> QuerySet[Checkpoint]:
    """A gang's first save has no earlier one to say who is expected, and may have been committed without `workers`."""
    step = step_number(name)

    def is_alike(other: str) -> bool:
        return family_of(other) == family_of(name) if step is None else step_number(other) == step

    alike = [checkpoint for checkpoint in run.checkpoints.present() if is_alike(checkpoint.name) and checkpoint.writers]
    if any(checkpoint.attempt != attempt.number or workers.intersection(checkpoint.writers) for checkpoint in alike):
        alike = []
    return run.checkpoints.filter(pk__in=[checkpoint.pk for checkpoint in alike])


def _fall_back(attempt: Attempt, run: Run) -> bool:
    """A save may be torn in a way that no check has seen. That shows when the next attempt fails on it."""
    has_saved = run.checkpoints.filter(attempt=attempt.number, held_back="").exclude(writers=[]).exists()
    if attempt.outcome != Outcome.FAILED or attempt.running_time > AT_ONCE or has_saved:
        return False
    earlier = attempt.workload.attempts.filter(number__lt=attempt.number)
    if earlier.filter(number=attempt.number - 1, fell_back=True).exists():
        _undo_fall_back(attempt, run)
        return False
    newest = run.checkpoints.present().filter(generation=run.generation)
    doubtful = newest.filter(is_complete=False).exclude(writers=[]).order_by("pk").last()
    if not run.generation or not doubtful:
        return False
    writer, *resumers = earlier.filter(number__gte=doubtful.attempt).order_by("number") or [attempt]
    has_exited_itself = writer.outcome == Outcome.FAILED and (writer.exit_code or 0) <= 128
    if has_exited_itself or any(resumer.fell_back or resumer.running_time > AT_ONCE for resumer in resumers):
        return False
    replaced = run.checkpoints.kept().filter(replaced_in=run.generation, generation__lt=run.generation, held_back="")
    is_only_save = not replaced.exists() and len(checkpoints_to_restore(run)) == newest.count()
    if is_only_save and doubtful.parts.filter(is_saved_at_stop=True).exists():
        return False  # the program finished that save, and it may stand for days of work
    _set_aside(newest, _FAILED_ON)
    latest_by_name = {checkpoint.name: checkpoint.pk for checkpoint in replaced.order_by("pk")}
    run.checkpoints.filter(pk__in=latest_by_name.values()).update(is_present=True, replaced_in=None)
    _note(attempt, f"Checkpoint {doubtful.name} may be half written, since {_FAILED_ON}. {_what_remains(run)}")
    return True


def _undo_fall_back(attempt: Attempt, run: Run) -> None:
    held = run.checkpoints.kept().filter(generation=run.generation, held_back=_FAILED_ON)
    if names := list(held.values_list("name", flat=True)):
        run.checkpoints.present().filter(name__in=names).update(is_present=False, replaced_in=run.generation)
        held.update(is_present=True, held_back="")
        _note(attempt, f"It has failed without checkpoint {min(names)} too, so that is restored again from now on.")


def _set_aside(checkpoints: QuerySet[Checkpoint], reason: str) -> None:
    checkpoints.update(is_present=False, held_back=reason)


def _what_remains(run: Run) -> str:
    whole = [checkpoint for checkpoint in checkpoints_to_restore(run) if checkpoint.writers]
    if not whole:
        return "There is no earlier one, so a later attempt starts from the beginning."
    newest = max(whole, key=lambda checkpoint: checkpoint.written_at)
    return f"A later attempt resumes from {newest.name}, as it was at {newest.written_at:%Y-%m-%d %H:%M:%S} UTC."


def _note(attempt: Attempt, message: str) -> None:
    TimelineEntry.objects.create(workload=attempt.workload, kind="note", message=message)


close_saves = finalize_saves  # MOVED
