"""Submitting workloads: one, many at once, or an earlier one again."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from core.db import locks
from core.db.sql import append_instances, appending_together
from tenants.auth.contents import require_contents
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import AuditEntry
from tenants.services import audit
from tenants.services.bulk_actions import RowCheck
from tenants.services.dependents import lock_for_new_dependents
from turnwell.arrays import format_indexes
from turnwell.errors import FieldErrors, Invalid
from turnwell.overlays import lowercase_keys
from turnwell.quantities import format_duration
from turnwell.schema import MAX_ERRORS
from turnwell.steps import StepOrder, replace_predecessors
from workloads.lifecycle.transitions import transition_all
from workloads.models import TimelineEntry, Workload
from workloads.models.relations import inserting_relations, prefetch_relations
from workloads.selectors.earlier_requests import EarlierRequest
from workloads.selectors.sharing import sharees_of
from workloads.services.array_builder import check_total_size, insert_tasks
from workloads.services.label_resolver import save_label_sets
from workloads.services.requirements import require_code_for_requirements
from workloads.services.resuming import describe_start
from workloads.services.step_progress import cancel_step
from workloads.services.step_repeats import cancelled_successors_notices, follow_predecessors, require_possible
from workloads.services.step_resolver import describe_version
from workloads.services.storage_checks import StorageCheck
from workloads.services.workload_builder import WorkloadBuilder
from workloads.specs.states import State, Trigger
from workloads.specs.workloads import MAX_BULK, RetrySpec

# A repeat that has all of these unchanged is the same program, and so keeps off the nodes where that failed.
_PROGRAM_FIELDS = "image", "command", "script", "args", "env", "code", "pip"


def submit(
    principal: Principal, document: object, *, after: Workload | None = None, waives_labels: bool = False
) -> Workload:
    """Submits a workload file. `after` is the earlier workload that this one repeats, changed or not.

    For `waives_labels`, see `WorkloadBuilder`.
    """
    [workload] = _submit(principal, {"": document}, after, waives_labels=waives_labels)
    return workload


def submit_many(principal: Principal, documents: object) -> list[Workload]:
    """Submits all of the workload files, or none. They can name each other in `after` and `inputs`."""
    return _submit(principal, documents_by_path(documents), after=None)


def documents_by_path(documents: object) -> dict[str, object]:
    """The files of a bulk submission by their indexes, with which the paths of their errors start."""
    if not isinstance(documents, list) or not 1 <= len(documents) <= MAX_BULK:
        raise Invalid.at("", f"Send a JSON array of 1 to {MAX_BULK:,} workloads.")
    return {str(index): document for index, document in enumerate(documents)}


def retry(principal: Principal, workload: Workload, *, resume: bool = False) -> Workload:
    """Submits an ended workload's request again, to be checked and approved afresh.

    With `resume`, the new workload starts with this one's checkpoints and outputs. Of an array, only the tasks that
    did not succeed run again, unless all did. A task's retry is an array with that one task.
    """
    return submit(principal, _document_to_retry(principal, workload, resume=resume), after=workload)


def make_retry_check(principal: Principal, workloads: Sequence[Workload]) -> RowCheck:
    prefetch_relations(workloads)
    builder = WorkloadBuilder(principal)
    storage = StorageCheck(builder)

    def check(workload: Workload) -> None:
        document = _document_to_retry(principal, workload, resume=False)
        repeat = builder.build(follow_predecessors(principal, workload, document)[0])
        _require_no_trial(workload)
        repeat.retry_of = workload
        storage.require_room(repeat)

    return check


def rerun(principal: Principal, workload: Workload, changes: object) -> Workload:
    """Like `retry`, in any state, and with some fields of a workload file laid over the request."""
    if not isinstance(changes, dict):
        raise Invalid.at("", "Send the fields to change, as a workload file has them.")
    require_contents(principal, workload.project)  # or a rerun in another project would reveal the variables there
    fields = dict(lowercase_keys(changes))
    if fields.get("template") is not None:
        raise Invalid.at("template", "A rerun starts from the earlier workload. To start from a template, submit that.")
    if RetrySpec.parse({"resume": fields.pop("resume", None)}).resume:
        if fields.get("resume_from") not in (None, workload.key):
            raise Invalid.at("resume_from", f"`resume` already names {workload.key}. Give one of the two.")
        fields["resume_from"] = workload.key
    return submit(principal, EarlierRequest(workload, principal.account).with_changes(fields), after=workload)


def save_new_workloads(principal: Principal, workloads: Sequence[Workload]) -> None:
    """Saves what a `WorkloadBuilder` has built, into the queue or to await approval. A transaction must be open."""
    require_code_for_requirements(workloads)
    save_label_sets(workloads)
    with appending_together():
        with inserting_relations(workloads):
            transition_all([_first_transition(workload) for workload in workloads], principal.name)
        append_instances([note for workload in workloads for note in _first_notes(workload)])
        audit.record_all(_audit_entry(principal, workload) for workload in workloads)
    for workload in workloads:
        if workload.is_array:
            insert_tasks(workload)


@transaction.atomic
def _submit(
    principal: Principal, documents: dict[str, object], after: Workload | None, *, waives_labels: bool = False
) -> list[Workload]:
    locks.lock(locks.SITE, shared=True)  # so that no project is archived meanwhile
    lock_for_new_dependents()
    builder = WorkloadBuilder(principal, waives_labels=waives_labels)
    storage = StorageCheck(builder)
    order = StepOrder(documents)
    submitted: dict[str, Workload] = {}
    for stage in order.stages:  # there is only one, unless the files name each other
        with_ids = {}
        for path in stage:
            ids = {name: submitted[named_path].key for name, named_path in order.named[path].items()}
            with_ids[path] = replace_predecessors(documents[path], ids)
        workloads = [_build_repeat(builder, with_ids[""], after)] if after else _build_all(builder, with_ids)
        submitted.update(zip(stage, workloads, strict=True))
        check_total_size(list(submitted.values()))
        for workload in workloads:
            storage.require_room(workload)
        save_new_workloads(principal, workloads)
        for workload in workloads:
            workload.is_new = True
            if workload.broken_prerequisite:
                cancel_step(workload, workload.broken_prerequisite.breach, notifies=False)
    return [submitted[path] for path in documents]


def _build_all(builder: WorkloadBuilder, documents: dict[str, object]) -> list[Workload]:
    errors = FieldErrors()
    workloads = []
    for path, document in documents.items():
        with errors.under(path):
            workloads.append(builder.build(document))
        if len(errors.errors) >= MAX_ERRORS:
            break
    errors.raise_if_any()
    return workloads


def _build_repeat(builder: WorkloadBuilder, document: object, earlier: Workload) -> Workload:
    document, notices = follow_predecessors(builder.principal, earlier, document)
    workload = builder.build(document)
    _require_no_trial(earlier)
    require_possible(workload)
    _link_to_earlier(workload, earlier)
    workload.notices += (*notices, *cancelled_successors_notices(builder.principal, earlier))
    return workload


def _document_to_retry(principal: Principal, workload: Workload, *, resume: bool) -> dict[str, object]:
    principal.require(Permission.SUBMIT, workload.project)
    workload.require_ended()
    changes = {"resume_from": workload.key} if resume else {}
    if workload.is_array and workload.state != State.SUCCEEDED:
        unsuccessful = list(workload.tasks.exclude(state=State.SUCCEEDED).values_list("array_index", flat=True))
        if workload.group and 0 < len(unsuccessful) < workload.group.size:
            changes["only_indexes"] = format_indexes(index for index in unsuccessful if index is not None)
    return EarlierRequest(workload, principal.account).with_changes(changes)


def _require_no_trial(workload: Workload) -> None:
    workload.require_no_trial("Fork the experiment to run it again.")


def _link_to_earlier(workload: Workload, earlier: Workload) -> None:
    workload.retry_of = earlier
    if all(getattr(workload, field) == getattr(earlier, field) for field in _PROGRAM_FIELDS):
        workload.failed_on = earlier.failed_on
        workload.retry_at = timezone.now()
    EarlierRequest(earlier).copy_origins_to(workload)
    if workload.requester_id == earlier.requester_id:
        return
    sharees = sharees_of(workload)
    if sharees:
        workload.notices += (
            f"It is shared with {', '.join(sharees)}, who can get inside it and read its credentials. "
            f"`turnwell share {workload.key}` makes it private.",
        )


def _first_transition(workload: Workload) -> tuple[Workload, Trigger, str]:
    if workload.approval_scope:
        return workload, Trigger.REQUEST, f"Waiting for approval: {workload.approval_reason}."
    as_retry = f" as a retry of {workload.retry_of.key}" if workload.retry_of else ""
    return workload, Trigger.SUBMIT, f"Submitted by {workload.requester.name}{as_retry}."


def _first_notes(workload: Workload) -> list[TimelineEntry]:
    versions = [describe_version(row) for row in workload.inputs if row.fixed_at and row.names_an_alias]
    messages = *workload.notices, describe_start(workload), *versions
    return [TimelineEntry(workload=workload, kind="note", message=message) for message in messages if message]


def _audit_entry(principal: Principal, workload: Workload) -> AuditEntry:
    details: dict[str, object] = {
        "name": workload.name,
        "pool": workload.pool.name,
        "gpus": workload.total_gpus,
        "priority": workload.priority,
        "preemptible": workload.preemptible,
        "time_limit": workload.time_limit and format_duration(workload.time_limit),
    }
    optional = {
        "data": [mount.name for mount in workload.mounts],
        "credentials": workload.credentials,
        "image": workload.image,
        "labels": workload.labels,
        "inputs": [str(row.reference) for row in workload.named_inputs],
        "tasks": workload.is_array and workload.group and workload.group.size,
    }
    details |= {field: value for field, value in optional.items() if value}
    return audit.build_entry(principal, "workload.submit", workload.key, workload.project, new=details)
