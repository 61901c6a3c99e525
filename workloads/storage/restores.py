"""What an attempt's workers start with, and where their agents fetch it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from turnwell.errors import NotFound, Unavailable
from workloads.backends.agent.config import CHECKPOINTS, HOME, OUTPUTS
from workloads.backends.agent.manifest import WHOLE_FOLDER
from workloads.models import Run, Workload
from workloads.models.checkpoints import Record
from workloads.storage.files.buckets import Bucket
from workloads.storage.outputs import records_for, run_to_restore
from workloads.storage.runs import checkpoints_to_restore
from workloads.storage.specs import RangeQuery
from workloads.storage.stores import Gone, RunFiles

ADDRESS_LIFETIME = 12 * 3600


@dataclass(frozen=True)
class RestoredEntry:
    folder: str
    name: str
    run: Run
    files: list[Record]
    is_rejected: bool = False  # it is named only so that it can be taken out of a folder on a volume
    yields_to_code: bool = False


def has_files_to_restore(run: Run) -> bool:
    kinds = _output_kinds(run.workload)
    return (
        run.checkpoints.kept().exists()
        or run.inherited.exists()
        or any(run_to_restore(run.workload, kind) for kind in kinds)
    )


def restore_manifest(run: Run, worker: int) -> dict[str, Any]:
    entries = list(_entries(run, worker))
    files_of = cache(RunFiles)
    urls = {}
    for entry in entries:
        files = None if entry.is_rejected else files_of(entry.run)
        if files and isinstance(files.store, Bucket):
            for path in {record["object"] for record in entry.files if record.get("size")}:
                if (name := f"{entry.run.key}/{path}") not in urls:
                    urls[name] = files.store.presign_read(files.place_of(path), ADDRESS_LIFETIME)
    return {"run": run.key, "entries": [vars(entry) | {"run": entry.run.key} for entry in entries], "urls": urls}


def read_object(run: Run, query: RangeQuery) -> Iterator[bytes]:
    """For an agent whose store has no addresses of its own, or none that it can reach."""
    source = next((source for source in _readable_runs(run) if source and source.key == query.run), None)
    if not source or not query.path.startswith(("saves/", "checkpoints/")):
        raise NotFound("This workload starts with no such file.")
    files = RunFiles(source)
    try:
        return files.read_range(query.path, query.start, query.size)
    except NotFound as missing:
        if not any(files.all_children("")):  # as when a volume is not mounted
            raise Unavailable("The storage has no folder for this workload.") from None
        raise Gone(f"A file is missing from the storage: {missing.detail}") from None


def _entries(run: Run, worker: int) -> Iterator[RestoredEntry]:
    workload = run.workload
    for checkpoint in checkpoints_to_restore(run):
        yield RestoredEntry(CHECKPOINTS, checkpoint.name, checkpoint.run, list(checkpoint.files().values()))
    if run.source and not worker:
        for checkpoint in run.checkpoints.kept().exclude(held_back=""):
            yield RestoredEntry(CHECKPOINTS, checkpoint.name, run, list(checkpoint.files().values()), is_rejected=True)
    for kind in _output_kinds(workload):
        if source := run_to_restore(workload, kind):
            has_other_code = source.workload.code_id != workload.code_id
            records = records_for(source, kind, worker)
            yield RestoredEntry(kind, WHOLE_FOLDER, source, records, yields_to_code=has_other_code)


def _readable_runs(run: Run) -> Iterator[Run | None]:
    yield run
    yield from Run.objects.filter(checkpoints__heirs=run).distinct()
    for kind in _output_kinds(run.workload):
        yield run_to_restore(run.workload, kind)


def _output_kinds(workload: Workload) -> tuple[str, ...]:
    return (OUTPUTS, HOME) if workload.is_workspace else (OUTPUTS,)
