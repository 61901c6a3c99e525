"""A workload's outputs: the latest save of each worker's working folder."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import QuerySet

from workloads.backends.agent.config import HOME, OUTPUTS
from workloads.models import Part, Run, Workload
from workloads.models.checkpoints import Record

MAX_PREDECESSORS = 100


@dataclass(frozen=True)
class StoredOutputs:
    run: Run | None
    files: dict[str, Record]  # by path
    incomplete: set[str]  # the paths that may be half written


def current_parts(run: Run, kind: str) -> QuerySet[Part]:
    return run.parts.filter(state=Part.State.CURRENT, kind=kind).order_by("worker", "pk")


def outputs_of(workload: Workload) -> StoredOutputs:
    """Where workers have different files at one path, the later workers' are under worker-N/."""
    run = Run.objects.filter(key=workload.key).select_related("source", "workload__project").first()
    by_worker: dict[int, dict[str, Record]] = defaultdict(dict)
    held = set()
    for part, record in _own_records(list(current_parts(run, OUTPUTS)) if run else []):
        if "deleted" not in record:
            by_worker[part.worker][record["path"]] = record
        if part.held_back:
            held.add((part.worker, record["path"]))
    files: dict[str, Record] = {}
    incomplete = set()
    for worker, records in by_worker.items():
        for path, record in records.items():
            shown = path
            if path in files and _version(files[path]) != _version(record):
                shown = f"worker-{worker}/{path}"
            files.setdefault(shown, record | {"path": shown} if shown != path else record)
            if (worker, path) in held:
                incomplete.add(shown)
    return StoredOutputs(run, files, incomplete)


def run_to_restore(workload: Workload, kind: str) -> Run | None:
    """Its own once it has stored any, and until then the one that it carries on from."""
    source: Workload | None = workload
    for hops in range(MAX_PREDECESSORS):
        # Whether its requester may read the workload that it names was checked at submission.
        if not source or (hops > 1 and source.is_workspace and source.requester_id != workload.requester_id):
            break
        run = Run.objects.filter(key=source.key).select_related("source", "workload__project").first()
        if run and current_parts(run, kind).filter(held_back="").exists():
            return run
        source = _predecessor(source, kind)
    return None


def records_for(run: Run, kind: str, worker: int) -> list[Record]:
    """The worker's own files, and those that only other workers wrote: rank 0 saves what every rank loads."""
    parts = list(current_parts(run, kind).filter(held_back=""))
    parts.sort(key=lambda part: (part.worker == worker, -part.worker))
    return list({record["path"]: record for _, record in _own_records(parts)}.values())


def _own_records(parts: list[Part]) -> Iterator[tuple[Part, Record]]:
    """A worker also lists the files of others that it was given at its start. Their writers know better."""
    workers = {part.worker for part in parts if not part.held_back}
    for part in parts:
        for record in part.records():
            writer = record.get("writer", part.worker)
            if writer == part.worker or writer not in workers:
                yield part, record


def _predecessor(workload: Workload, kind: str) -> Workload | None:
    """A workspace that its owner runs again keeps its home, and its code folder unless other code is sent."""
    earlier = workload.resume_from if kind == OUTPUTS else None
    last = workload.retry_of
    if not earlier and workload.is_workspace and last and last.is_workspace:
        is_same_folder = kind == HOME or last.code_id == workload.code_id
        earlier = last if is_same_folder and last.requester_id == workload.requester_id else None
    return earlier if earlier and not earlier.deleted_at else None


def _version(record: Record) -> tuple[object, ...]:
    return record.get("size"), record.get("modified"), record.get("link")
