"""A workload's outputs: the latest save of each worker's working folder."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import QuerySet

from workloads.backends.agent.config import HOME, OUTPUTS
from workloads.backends.agent.manifest import Record
from workloads.models import Part, Run, Workload

MAX_PREDECESSORS = 100


@dataclass(frozen=True)
class StoredOutputs:
    run: Run | None
    files: dict[str, Record]  # by path
    incomplete: set[str]  # the paths that may be half written


def outputs_of(workload: Workload) -> StoredOutputs:
    """Where workers have different files at one path, the later workers' are shown under worker-N/."""
    run = _find_run(workload)
    parts = list(_current_parts(run, OUTPUTS)) if run else []
    records_by_worker: dict[int, dict[str, Record]] = defaultdict(dict)
    held = set()
    for part, record in _own_records(parts):
        if "deleted" not in record:
            records_by_worker[part.worker][record["path"]] = record
        if part.held_back:
            held.add((part.worker, record["path"]))
    files: dict[str, Record] = {}
    incomplete = set()
    for worker, records in records_by_worker.items():
        for path, record in records.items():
            shown_path = path
            if path in files and _version(files[path]) != _version(record):
                shown_path = f"worker-{worker}/{path}"
                record = record | {"path": shown_path}
            files.setdefault(shown_path, record)
            if (worker, path) in held:
                incomplete.add(shown_path)
    return StoredOutputs(run, files, incomplete)


def run_to_restore(workload: Workload, kind: str) -> Run | None:
    """The workload's own run once that has stored such files, and until then the run that it carries on from."""
    source: Workload | None = workload
    for hops in range(MAX_PREDECESSORS):
        # Submission checked that the requester may read the workload that they named, but none further back.
        if not source or (hops > 1 and source.is_workspace and source.requester_id != workload.requester_id):
            break
        run = _find_run(source)
        if run and _current_parts(run, kind).filter(held_back="").exists():
            return run
        source = _predecessor(source, kind)
    return None


def records_for_worker(run: Run, kind: str, worker: int) -> list[Record]:
    """The worker's own files, and those that only other workers wrote: rank 0 saves what every rank loads."""
    parts = list(_current_parts(run, kind).filter(held_back=""))
    parts.sort(key=lambda part: (part.worker == worker, -part.worker))  # the last wins: its own, then the lowest rank
    return list({record["path"]: record for _, record in _own_records(parts)}.values())


def _find_run(workload: Workload) -> Run | None:
    return Run.objects.filter(key=workload.key).select_related("source", "workload__project").first()


def _current_parts(run: Run, kind: str) -> QuerySet[Part]:
    return run.parts.filter(state=Part.State.CURRENT, kind=kind).order_by("worker", "pk")


def _own_records(parts: list[Part]) -> Iterator[tuple[Part, Record]]:
    """A worker also lists the files of others that were restored to it. Their writers' own records count instead."""
    workers = {part.worker for part in parts if not part.held_back}
    for part in parts:
        for record in part.records():
            writer = record.get("writer", part.worker)
            if writer == part.worker or writer not in workers:
                yield part, record


def _predecessor(workload: Workload, kind: str) -> Workload | None:
    """A workspace that its owner runs again keeps its home, and its code folder unless other code is sent."""
    predecessor = workload.resume_from if kind == OUTPUTS else None
    original = workload.retry_of
    if not predecessor and workload.is_workspace and original and original.is_workspace:
        is_same_folder = kind == HOME or original.code_id == workload.code_id
        if is_same_folder and original.requester_id == workload.requester_id:
            predecessor = original
    return predecessor if predecessor and not predecessor.deleted_at else None


def _version(record: Record) -> tuple[object, ...]:
    return record.get("size"), record.get("modified"), record.get("link")
