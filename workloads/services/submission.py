import hashlib
import json
from collections.abc import Sequence
from typing import Any

from django.db import transaction

from quotas.models import Pool
from tenants import locks
from tenants.principal import Principal
from tenants.services import audit
from turnwell.errors import Conflict, Invalid, Problems
from turnwell.quantities import format_cpu, format_duration, format_memory
from turnwell.schema import MAX_ERRORS
from workloads.entries import MAX_BULK, WorkloadEntry
from workloads.models import Submission, Workload
from workloads.services.intake import Intake
from workloads.states import Trigger
from workloads.transitions import move_all


def submit(principal: Principal, document: object, idempotency_key: str = "") -> Workload:
    return _submit_once(principal, {"": document}, idempotency_key)[0]


def submit_many(principal: Principal, documents: object, idempotency_key: str = "") -> list[Workload]:
    """All or nothing. An error's path starts with the index of its request."""
    if not isinstance(documents, list) or not 1 <= len(documents) <= MAX_BULK:
        raise Invalid.at("", f"Send a JSON array of 1 to {MAX_BULK:,} workloads.")
    return _submit_once(principal, {str(index): each for index, each in enumerate(documents)}, idempotency_key)


@transaction.atomic
def retry(principal: Principal, workload: Workload) -> Workload:
    """The same request as a new workload, checked and approved afresh."""
    locks.lock(locks.SITE, shared=True)
    intake = Intake(principal).project(workload.project.name)
    if not workload.is_final:
        raise Conflict(f"Workload {workload.key} has not ended: its state is {workload.state}. Cancel it first.")
    again = intake.workload(WorkloadEntry.parse(document_of(workload)))
    again.environment, again.preset, again.port = workload.environment, workload.preset, workload.port
    again.retry_of = workload
    _enter(principal, [again])
    return again


def document_of(workload: Workload) -> dict[str, Any]:
    """The workload file that asks for the same again, whatever has become of its environment and preset."""
    names = dict(Pool.objects.filter(pk__in=workload.pool_ids).values_list("pk", "name"))
    return {
        "project": workload.project.name,
        "pool": [names[pool_id] for pool_id in workload.pool_ids],
        "image": workload.image or None,
        "working_dir": workload.working_dir or None,
        "resources": {
            "gpus": workload.gpus,
            "cpu": workload.cpu and format_cpu(workload.cpu),
            "memory": workload.memory and format_memory(workload.memory),
        },
        "time_limit": workload.time_limit and format_duration(workload.time_limit),
        "grace_period": workload.grace_period and format_duration(workload.grace_period),
        **{
            field: getattr(workload, field)
            for field in (
                "name",
                "kind",
                "command",
                "args",
                "env",
                "workers",
                "priority",
                "preemptible",
                "max_restarts",
            )
        },
    }


@transaction.atomic
def _submit_once(principal: Principal, documents: dict[str, object], key: str) -> list[Workload]:
    assert principal.account
    if not key:
        return _submit(principal, documents)
    if len(key) > 255 or not key.isprintable():
        raise Invalid.at("Idempotency-Key", "A key is up to 255 printable characters.")
    locks.lock(f"submission:{principal.account.pk}:{key}")
    digest = hashlib.sha256(json.dumps(documents, sort_keys=True).encode()).hexdigest()
    if earlier := Submission.objects.filter(account=principal.account, key=key).first():
        if earlier.digest != digest:
            raise Conflict("This Idempotency-Key was used with another body. Use a new key for a new request.")
        made = list(Workload.objects.visible_to(principal).filter(pk__in=earlier.workload_ids).order_by("pk"))
        if len(made) < len(earlier.workload_ids):
            raise Conflict("What this Idempotency-Key made has been deleted since. Use a new key for a new request.")
        return made
    made = _submit(principal, documents)
    Submission.objects.create(
        account=principal.account, key=key, digest=digest, workload_ids=[each.pk for each in made]
    )
    return made


def _submit(principal: Principal, documents: dict[str, object]) -> list[Workload]:
    locks.lock(locks.SITE, shared=True)  # so that its project is not archived meanwhile
    intake, problems, workloads = Intake(principal), Problems(), []
    for path, document in documents.items():
        with problems.under(path):
            workloads.append(intake.workload(WorkloadEntry.parse(document)))
        if len(problems.errors) >= MAX_ERRORS:
            break
    problems.refuse()
    _enter(principal, workloads)
    return workloads


def _enter(principal: Principal, workloads: Sequence[Workload]) -> None:
    move_all([_first_move(workload) for workload in workloads], principal.name)
    audit.record_all(
        audit.entry(principal, "workload.submit", workload.key, workload.project, new=_summary(workload))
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
    return {"name": workload.name, "pool": workload.pool.name, "gpus": workload.total_gpus, **terms, **image}
