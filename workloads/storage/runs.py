"""Makes a workload's run, which says where its files are kept and which checkpoints it starts with."""

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from core.db import locks
from turnwell.quantities import format_count
from workloads.models import Checkpoint, Run, TimelineEntry, Workload
from workloads.storage.pins import checkpoint_store


def lock_checkpoints(run: Run) -> None:
    locks.lock(f"checkpoints:{run.pk}")


def schedule_cleanup(runs: QuerySet[Run]) -> None:
    """Makes the runs due for the periodic task that applies retention and erases unused files."""
    runs.update(check_at=timezone.now())


def get_or_create_run(workload: Workload) -> Run:
    run = Run.objects.filter(key=workload.key).first() or _create_run(workload)
    run.workload = workload
    return run


def run_folder_for(workload: Workload, key: str, place: str) -> str:
    prefix = "turnwell/" if place == Run.Place.SOURCE else ""
    return f"{prefix}{workload.project.name}/{key}"


def checkpoints_to_restore(run: Run) -> list[Checkpoint]:
    """The oldest first: what the run has inherited, and then its own folder as it last was."""
    own = run.checkpoints.present().select_related("run").order_by("pk")
    # An inherited checkpoint gives way to an own one of the same name, also after the program has deleted that.
    own_names = run.checkpoints.kept().filter(held_back="").values("name")
    inherited = run.inherited.kept().exclude(name__in=own_names).select_related("run").order_by("pk")
    return [*inherited, *own]


def _resumed_run(workload: Workload) -> Run | None:
    """The run that `resume_from` leads to. A workload that never started passes on what it would have started with."""
    source = workload.resume_from
    while source and not source.deleted_at:
        run = Run.objects.filter(key=source.key).select_related("workload").first()
        if run:
            return run
        source = source.resume_from
    return None


@transaction.atomic
def _create_run(workload: Workload) -> Run:
    source = checkpoint_store(workload)
    if source:
        place = Run.Place.SOURCE
    elif settings.CHECKPOINT_BUCKET:
        place = Run.Place.BUCKET
    else:
        place = Run.Place.FOLDER
    folder = run_folder_for(workload, workload.key, place)
    defaults = {"workload": workload, "name": workload.name, "place": place, "source": source, "folder": folder}
    run, is_new = Run.objects.get_or_create(key=workload.key, defaults=defaults)
    if is_new and workload.resume_from and not workload.is_workspace:
        resumed_run = _resumed_run(workload)
        inherited = checkpoints_to_restore(resumed_run) if resumed_run else []
        run.inherited.set(inherited)
        message = f"It starts with {format_count(len(inherited), 'checkpoint')} of workload {workload.resume_from.key}"
        TimelineEntry.objects.create(workload=workload, kind="note", message=f"{message}, and with any outputs of it.")
    return run
