"""Takes checkpoints from couriers, and says which ones an attempt starts with."""

import re
from collections import defaultdict
from datetime import UTC, datetime

from django.db import transaction
from django.utils import timezone

from experiments.entries import PartEntry
from experiments.retention import lock_checkpoints, number_in
from experiments.storage import Files
from experiments.waking import tidy_soon, wake_experiments
from tenants.principal import Principal
from tenants.services import audit
from tenants.services.dependents import require_no_dependents
from turnwell.errors import Conflict, Invalid, NotFound
from workloads.models import Checkpoint, Event, Part, Run
from workloads.services.control import require_control
from workloads.states import Outcome
from workloads.streaming import Upload

MAX_PRESENT = 2000


@transaction.atomic
def begin_part(run: Run, attempt: int, entry: PartEntry) -> Part:
    if run.checkpoints.kept().filter(is_present=True).exclude(name=entry.name).count() >= MAX_PRESENT:
        raise Conflict(f"A workload can have {MAX_PRESENT:,} checkpoints at a time. Delete old ones as you go.")
    if run.parts.filter(name=entry.name, worker=entry.worker, is_arriving=True).update(is_arriving=False):
        tidy_soon(Run.objects.filter(pk=run.pk))
    files = [file.model_dump(exclude_none=True) for file in entry.files]
    return Part.objects.create(run=run, name=entry.name, attempt=attempt, worker=entry.worker, files=files)


def receive_file(run: Run, key: str, path: str, upload: Upload) -> None:
    part = _part(run, key)
    if not part.is_arriving or not any((file["path"], file.get("size")) == (path, upload.size) for file in part.files):
        raise Invalid.at("path", "No file of this path and size is awaited.")
    Files(run).write(f"{part.folder}/{path}", upload)


@transaction.atomic
def finish_part(run: Run, key: str, *, is_complete: bool) -> None:
    """The workers of one attempt that write the same name make one checkpoint together."""
    lock_checkpoints(run)
    if not (part := _part(run, key)).is_arriving:
        return
    times = [file["modified"] / 1e9 for file in part.files if "modified" in file]
    written_at = datetime.fromtimestamp(max(times), UTC) if times else timezone.now()
    namesakes = run.checkpoints.kept().filter(name=part.name, is_present=True)
    shared = namesakes.filter(attempt=part.attempt, versions=None, heirs=None).first()
    if shared and shared.parts.exclude(worker=part.worker).exists():
        checkpoint = shared
        checkpoint.parts.filter(worker=part.worker).update(checkpoint=None)
        checkpoint.is_complete &= is_complete
    else:
        namesakes.update(is_present=False)
        checkpoint = Checkpoint.objects.create(
            run=run,
            name=part.name,
            attempt=part.attempt,
            is_complete=is_complete,
            written_at=written_at,
            step=number_in(part.name),
        )
    Part.objects.filter(pk=part.pk).update(checkpoint=checkpoint, is_arriving=False)
    checkpoint.size = sum(file.get("size", 0) for _, file in checkpoint.files().values())
    checkpoint.written_at = max(checkpoint.written_at, written_at)
    checkpoint.save()
    tidy_soon(Run.objects.filter(pk=run.pk))
    if run.workload.trial:
        wake_experiments([run.workload.trial["experiment"]])


@transaction.atomic
def note_removals(run: Run, names: list[str]) -> None:
    lock_checkpoints(run)
    run.checkpoints.filter(name__in=names).update(is_present=False)
    inherited = list(run.inherited.filter(name__in=names))
    run.inherited.remove(*inherited)
    tidy_soon(Run.objects.filter(pk__in=[run.pk, *(each.run_id for each in inherited)]))


@transaction.atomic
def fall_back(run: Run) -> None:
    """What was being written when a worker was killed may be torn. That shows when the next attempt fails on it."""
    lock_checkpoints(run)
    newest = list(run.checkpoints.kept().order_by("-attempt", "-written_at", "-pk")[:2])
    if len(newest) < 2 or newest[0].is_complete or not newest[0].is_present:
        return
    last, attempts = newest[0], run.workload.attempts
    was_killed = attempts.filter(number=last.attempt, exit_code__gt=128).exists()
    if was_killed and attempts.filter(number__gt=last.attempt, outcome=Outcome.FAILED).exists():
        namesakes = run.checkpoints.kept().filter(name=last.name)
        namesakes.filter(pk__in=namesakes.exclude(pk=last.pk).order_by("-pk").values("pk")[:1]).update(is_present=True)
        namesakes.filter(pk=last.pk).update(is_present=False)
        message = (
            f"Checkpoint {last.name} may be half written, and an attempt has failed on it. The one before is used."
        )
        Event.objects.create(workload=run.workload, kind="note", message=message)


def to_restore(run: Run) -> list[Checkpoint]:
    """The oldest first: what it has inherited, and then its own folder as it last was."""
    own = list(run.checkpoints.kept().prefetch_related("parts").order_by("pk"))
    workers: dict[str, int] = defaultdict(int)
    whole = []
    for checkpoint in own:
        # Of step-20, with fewer workers' parts than step-10 had, some were lost with their node.
        family, count = re.sub("[0-9]+", "0", checkpoint.name), len(checkpoint.parts.all())
        if checkpoint.is_present and count >= workers[family]:
            whole.append(checkpoint)
        workers[family] = max(workers[family], count)
    taken = {each.name for each in own}
    return [*run.inherited.kept().exclude(name__in=taken).select_related("run").order_by("pk"), *whole]


@transaction.atomic
def delete_checkpoint(principal: Principal, checkpoint: Checkpoint) -> None:
    workload = checkpoint.run.workload
    require_control(principal, workload)
    require_no_dependents(principal, checkpoint, refusal=f"Checkpoint {checkpoint.name} cannot be deleted")
    lock_checkpoints(checkpoint.run)
    Checkpoint.objects.filter(pk=checkpoint.pk).update(is_discarded=True)
    audit.record(principal, "checkpoint.delete", checkpoint.key, workload.project, old={"name": checkpoint.name})
    tidy_soon(Run.objects.filter(pk=checkpoint.run_id))


def _part(run: Run, key: str) -> Part:
    if found := run.parts.filter(key=key).first():
        return found
    raise NotFound("This workload is sending no such checkpoint.")
