import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

from django.db import transaction
from django.utils import timezone

from core.db import locks
from tenants.auth.contents import require_contents
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.services import audit
from tenants.services.dependents import lock_for_new_dependents
from turnwell.errors import Conflict, FieldErrors, Invalid
from turnwell.overlays import lowercase_keys
from turnwell.quantities import format_duration
from turnwell.schema import MAX_ERRORS
from workloads.lifecycle.transitions import transition_all
from workloads.models import Submission, TimelineEntry, Workload
from workloads.models.relations import inserting_relations
from workloads.selectors.earlier_requests import EarlierRequest
from workloads.selectors.sharing import sharees_of
from workloads.services.resuming import describe_start
from workloads.services.workload_builder import WorkloadBuilder
from workloads.specs.states import Trigger
from workloads.specs.workloads import MAX_BULK, RetrySpec


def submit(principal: Principal, document: object, *, after: Workload | None = None) -> Workload:
    """`after` is the workload that this one runs again, changed or not."""
    return _submit(principal, {"": document}, after)[0]


def submit_many(principal: Principal, documents: object) -> list[Workload]:
    """All or nothing. An error's path starts with the index of its request."""
    return _submit(principal, documents_by_path(documents), None)


def documents_by_path(documents: object) -> dict[str, object]:
    if not isinstance(documents, list) or not 1 <= len(documents) <= MAX_BULK:
        raise Invalid.at("", f"Send a JSON array of 1 to {MAX_BULK:,} workloads.")
    return {str(index): each for index, each in enumerate(documents)}


def retry(principal: Principal, workload: Workload, *, resume: bool = False) -> Workload:
    """The same request as a new workload, checked and approved afresh. With `resume`, it carries on from this one."""
    principal.require(Permission.SUBMIT, workload.project)
    if not workload.is_final:
        raise Conflict(f"Workload {workload.key} has not ended: its state is {workload.state}. Cancel it first.")
    document = EarlierRequest(workload, principal.account).with_changes({"resume_from": workload.key} if resume else {})
    return submit(principal, document, after=workload)


def rerun(principal: Principal, workload: Workload, changes: object) -> Workload:
    """Like `retry`, with fields of a workload file laid over the request, and whatever its state."""
    if not isinstance(changes, dict):
        raise Invalid.at("", "Send the fields to change, as a workload file has them.")
    require_contents(principal, workload.project)  # or a rerun in another project would copy its variables there
    fields = dict(lowercase_keys(changes))
    if fields.get("template") is not None:
        raise Invalid.at("template", "A rerun starts from the earlier workload. To start from a template, submit that.")
    if RetrySpec.parse({"resume": fields.pop("resume", None)}).resume:
        if fields.get("resume_from") not in (None, workload.key):
            raise Invalid.at("resume_from", f"`resume` already names {workload.key}. Give one of the two.")
        fields["resume_from"] = workload.key
    return submit(principal, EarlierRequest(workload, principal.account).with_changes(fields), after=workload)


@transaction.atomic
def once(principal: Principal, key: str, asked: object, make: Callable[[], list[Workload]]) -> list[Workload]:
    """With an idempotency key that has been used for the same, what was made then."""
    assert principal.account
    if not key:
        return make()
    if len(key) > 255 or not key.isprintable():
        raise Invalid.at("Idempotency-Key", "A key is up to 255 printable characters.")
    locks.lock(f"submission:{principal.account.pk}:{key}")
    digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
    if earlier := Submission.objects.filter(account=principal.account, key=key).first():
        if earlier.digest != digest:
            raise Conflict("This Idempotency-Key was used with another body. Use a new key for a new request.")
        made = list(Workload.objects.visible_to(principal).filter(pk__in=earlier.workload_ids).order_by("pk"))
        if len(made) < len(earlier.workload_ids):
            raise Conflict("What this Idempotency-Key made has been deleted since. Use a new key for a new request.")
        return made
    made = make()
    Submission.objects.create(
        account=principal.account, key=key, digest=digest, workload_ids=[each.pk for each in made]
    )
    return made


@transaction.atomic
def _submit(principal: Principal, documents: dict[str, object], after: Workload | None) -> list[Workload]:
    locks.lock(locks.SITE, shared=True)  # so that its project is not archived meanwhile
    lock_for_new_dependents()
    intake, problems, workloads = WorkloadBuilder(principal), FieldErrors(), []
    for path, document in documents.items():
        with problems.under(path):
            workloads.append(intake.workload(document))
        if len(problems.errors) >= MAX_ERRORS:
            break
    problems.raise_if_any()
    if after:
        after.require_no_trial("Fork the experiment to run it again.")
        _follow(workloads[0], after)
    save_new_workloads(principal, workloads)
    for workload in workloads:
        workload.is_new = True
    return workloads


def _follow(again: Workload, before: Workload) -> None:
    again.retry_of = before
    program = "image", "command", "script", "args", "env", "code"
    if all(getattr(again, field) == getattr(before, field) for field in program):
        again.failed_on, again.retry_at = before.failed_on, timezone.now()
    EarlierRequest(before).pass_on_origins(again)
    if again.requester_id != before.requester_id and (sharees := sharees_of(again)):
        again.notices += (
            f"It is shared with {', '.join(sharees)}, who can get inside it and read its credentials. "
            f"`turnwell share {again.key}` makes it private.",
        )


def save_new_workloads(principal: Principal, workloads: Sequence[Workload]) -> None:
    """Saves what an `WorkloadBuilder` has made."""
    with inserting_relations(workloads):
        transition_all([_first_move(workload) for workload in workloads], principal.name)
    TimelineEntry.objects.bulk_create(
        TimelineEntry(workload=workload, kind="note", message=message)
        for workload in workloads
        for message in (*workload.notices, describe_start(workload))
        if message
    )
    audit.record_all(
        audit.build_entry(principal, "workload.submit", workload.key, workload.project, new=_summary(workload))
        for workload in workloads
    )


def _first_move(workload: Workload) -> tuple[Workload, Trigger, str]:
    if not workload.approval_scope:
        again = f" as a retry of {workload.retry_of.key}" if workload.retry_of else ""
        return workload, Trigger.SUBMIT, f"Submitted by {workload.requester.name}{again}."
    return workload, Trigger.REQUEST, f"Waiting for approval: {workload.approval_reason}."


def _summary(workload: Workload) -> dict[str, Any]:
    image = {"image": workload.image} if workload.image else {}
    limit = workload.time_limit and format_duration(workload.time_limit)
    terms = {"priority": workload.priority, "preemptible": workload.preemptible, "time_limit": limit}
    brought = {"data": [mount.name for mount in workload.mounts], "credentials": workload.credentials}
    terms |= {key: value for key, value in brought.items() if value}
    return {"name": workload.name, "pool": workload.pool.name, "gpus": workload.total_gpus, **terms, **image}
