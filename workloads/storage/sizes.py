"""Measures what a run keeps in the portal's own store.

A run counts what is still wanted, and not what has yet to be erased, so a backup or a slow store holds up no deletion.
What a run stores in a data source is left out: a volume is counted whole, and anything else is not the site's room.
"""

import hashlib
from collections import Counter

from django.db import transaction
from django.db.models import Q, Sum

from workloads.backends.agent.config import CHECKPOINTS, HOME
from workloads.models import ArtifactFile, Part, Run, RunSize, Workload
from workloads.models.storage_totals import RUN_KINDS, save_run_size
from workloads.storage.objects import object_folder
from workloads.storage.runs import lock_checkpoints, schedule_cleanup
from workloads.storage.stores import RunFiles

_ARTIFACT_FOLDERS = "artifacts", "models"
_KIND_BY_FOLDER = {CHECKPOINTS: "checkpoints", HOME: "homes"}  # every other folder counts as outputs
_FOUND_AT_ONCE = 500  # runs


def measure_run(run: Run) -> None:
    """Brings the run's size, and its project's totals, up to date. It reads only the database."""
    if run.place == Run.Place.SOURCE:
        return
    with transaction.atomic():
        lock_checkpoints(run)
        workload = Workload.objects.filter(runs=run).values_list("project", "requester", "group", "deleted_at").first()
        if not workload:
            return
        project_id, account_id, group_id, deleted_at = workload
        group_key = group_id if group_id and not deleted_at else ""  # what outlasts a group is deleted by itself
        sizes = _wanted_bytes(run, is_deleted=bool(deleted_at))
        old = RunSize.objects.filter(run=run).first()
        has_same_holder = old and (old.account_id, old.group_key) == (account_id, group_key)
        if has_same_holder and all(getattr(old, kind) == sizes[kind] for kind in RUN_KINDS):
            return
        new = RunSize(run_id=run.pk, project_id=project_id, account_id=account_id, size=sizes.total(), **sizes)
        new.group_key = group_key
        new.is_listed = bool(old and old.is_listed)
        save_run_size(new, old)


def measure_deleted(workload: Workload) -> None:
    """Frees its room before its deletion is answered. Trials and tasks come in thousands, and wait for the sweep."""
    if not workload.is_trial:
        for run in workload.runs.filter(stored_size__size__gt=0):
            measure_run(run)


def record_artifact(run: Run, path: str, size: int) -> None:
    if run.place != Run.Place.SOURCE:
        row = _artifact_file(run, path, size)
        ArtifactFile.objects.bulk_create(
            [row], update_conflicts=True, unique_fields=["run", "path_digest"], update_fields=["size"]
        )
        schedule_cleanup(Run.objects.filter(pk=run.pk))


def list_earlier_artifacts(run: Run) -> None:
    """Asks the store, once, for the artifacts that have no row. Raises a `Refusal` if it has to be tried again."""
    if not RunSize.objects.filter(run=run, is_listed=False).exists():
        return
    files = RunFiles(run)
    rows = [_artifact_file(run, path, size) for folder in _ARTIFACT_FOLDERS for path, size in files.walk(folder)]
    with transaction.atomic():
        lock_checkpoints(run)
        ArtifactFile.objects.bulk_create(rows, ignore_conflicts=True, batch_size=1000)
        RunSize.objects.filter(run=run).update(is_listed=True)
        if rows:
            measure_run(run)


class UnmeasuredRuns:
    """Finds the runs that an earlier release stored. A process goes through all runs once, and then only new ones."""

    def __init__(self) -> None:
        self._last_id = 0

    def schedule(self) -> None:
        """Makes some due for a clean-up, which measures them. It waits while the workers are behind with those."""
        if Run.objects.filter(check_at__isnull=False)[_FOUND_AT_ONCE:].exists():
            return
        newest_id = Run.objects.order_by("-pk").values_list("pk", flat=True).first() or 0
        runs = Run.objects.filter(pk__gt=self._last_id, pk__lte=newest_id, stored_size=None)
        ids = list(runs.exclude(place=Run.Place.SOURCE).order_by("pk").values_list("pk", flat=True)[:_FOUND_AT_ONCE])
        for run_id in ids:  # one at a time, since others lock several runs' rows in their own order
            schedule_cleanup(Run.objects.filter(pk=run_id, check_at=None))
        self._last_id = ids[-1] if len(ids) == _FOUND_AT_ONCE else newest_id


def _wanted_bytes(run: Run, *, is_deleted: bool) -> Counter[str]:
    """By kind. An object counts once, however many checkpoints refer to it."""
    sizes: Counter[str] = Counter()
    if is_deleted and not (run.versions.exists() or run.checkpoints.kept().awaited().exists()):
        return sizes
    wanted = Q(checkpoint__is_discarded=False)
    if not is_deleted:
        wanted |= Q(state__in=Part.State.values)
    folders_by_path: dict[str, str] = {}
    own_folder_ids = set()
    for part_id, folder, paths in run.parts.filter(wanted).values_list("pk", "kind", "object_paths"):
        if paths is None:
            own_folder_ids.add(part_id)
        folders_by_path |= dict.fromkeys(paths or (), folder)
    for path, size in run.stored_objects.values_list("path", "size"):
        if path in folders_by_path:
            sizes[_KIND_BY_FOLDER.get(folders_by_path[path], "outputs")] += size
    # A part without `object_paths` has a folder of its own, which stays whole while a later part refers into it.
    used_folders = set(map(object_folder, folders_by_path))
    for part in run.parts.filter(object_paths__isnull=True):
        if part.pk in own_folder_ids or part.folder in used_folders:
            sizes["checkpoints"] += sum(record.get("size", 0) for record in part.files)
    sizes["artifacts"] = int(run.artifact_files.aggregate(total=Sum("size", default=0))["total"])
    return sizes


def _artifact_file(run: Run, path: str, size: int) -> ArtifactFile:
    digest = hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()
    return ArtifactFile(run=run, path_digest=digest, size=size)
