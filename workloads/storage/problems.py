"""Records what agents report. A problem with storing shows on the workload's page, and its owner is notified."""

from datetime import timedelta
from typing import TypedDict

from django.conf import settings
from django.db import transaction

from workloads import signals
from workloads.lifecycle.transitions import lock_workload
from workloads.models import AgentStatus, Attempt, Run, TimelineEntry, Workload
from workloads.storage.commits import commit_ready_parts, pending_parts
from workloads.storage.runs import get_or_create_run, lock_checkpoints
from workloads.storage.specs import StatusSpec

# The kinds of timeline entry that are written here.
STORAGE_KIND = "storage"
AGENT_KIND = "agent"
MAX_ENTRIES_PER_KIND = 20  # in one attempt. This limits the notifications too
FIRST_REPORT_TIMEOUT = timedelta(minutes=2)  # from a program's start


class AgentStatusResponse(TypedDict):
    has_pending_parts: bool
    others_are_running: bool


def record_agent_status(attempt: Attempt, spec: StatusSpec) -> AgentStatusResponse:
    """In a gang, a report may also be what a pending save has been waiting for."""
    previous, _ = AgentStatus.objects.get_or_create(attempt=attempt, worker=spec.worker)
    AgentStatus.objects.filter(pk=previous.pk).update(
        problem=spec.problem, is_running=spec.is_running, settled_at=spec.settled_at
    )
    if spec.problem != previous.problem or attempt.workload.storage_problem or spec.notes:
        _record_notes_and_problem(attempt, spec)
    if len(attempt.nodes) == 1:
        return AgentStatusResponse(has_pending_parts=False, others_are_running=False)
    run = get_or_create_run(attempt.workload)
    pending = pending_parts(attempt, run).filter(held_back="")
    if pending.exists():
        with transaction.atomic():
            lock_workload(attempt.workload)
            lock_checkpoints(run)
            commit_ready_parts(attempt, run)
    others_ended = attempt.agents.filter(is_running=False).exclude(worker=spec.worker).count()
    return AgentStatusResponse(
        has_pending_parts=pending.filter(worker=spec.worker).exists(),
        others_are_running=others_ended < len(attempt.nodes) - 1,
    )


def set_storage_problem(attempt: Attempt, problem: str, *, is_sitewide: bool = False) -> None:
    """The workload must be locked. An empty problem says that everything is being stored again."""
    workload = attempt.workload
    if problem == workload.storage_problem:
        return
    workload.storage_problem = problem
    workload.save(update_fields=["storage_problem"])
    is_new_entry = _add_entry_once(attempt, STORAGE_KIND, problem or "Its files are being stored again.")
    if problem and is_new_entry:
        signals.storage_troubled.send(Workload, workload=workload, message=problem, is_sitewide=is_sitewide)


def record_agent_notes(attempt: Attempt, notes: list[str]) -> None:
    for note in notes:
        _add_entry_once(attempt, AGENT_KIND, note)


def silent_agents_problem(attempt: Attempt) -> str:
    """The problem of an attempt whose agents have not all reported. One that cannot reach the portal cannot say so."""
    workload = attempt.workload
    stores_nothing = not settings.CALLBACK_URL or (workload.is_workspace and not workload.code_id)
    if stores_nothing or attempt.running_time < FIRST_REPORT_TIMEOUT or attempt.agents.count() >= len(attempt.nodes):
        return ""
    return (
        f"Its files are not being stored: its pods do not reach the portal at {settings.CALLBACK_URL}. "
        "An administrator can check TURNWELL_CALLBACK_URL, and the network's rules."
    )


def reported_problem(attempt: Attempt) -> str:
    """The problem of the first worker that has one."""
    return attempt.agents.exclude(problem="").order_by("worker").values_list("problem", flat=True).first() or ""


@transaction.atomic
def _record_notes_and_problem(attempt: Attempt, spec: StatusSpec) -> None:
    attempt.workload = lock_workload(attempt.workload)
    record_agent_notes(attempt, spec.notes)
    is_sitewide = spec.is_store_at_fault and get_or_create_run(attempt.workload).place != Run.Place.SOURCE
    if Attempt.objects.filter(pk=attempt.pk, ended_at=None).exists():
        problem = reported_problem(attempt) or silent_agents_problem(attempt)
        set_storage_problem(attempt, problem, is_sitewide=is_sitewide)


def _add_entry_once(attempt: Attempt, kind: str, message: str) -> bool:
    """Returns False, and adds nothing, if the attempt has this message already or has too many of its kind."""
    entries = TimelineEntry.objects.filter(workload=attempt.workload, kind=kind, at__gte=attempt.admitted_at)
    messages = list(entries.values_list("message", flat=True))
    if message in messages or len(messages) >= MAX_ENTRIES_PER_KIND:
        return False
    TimelineEntry.objects.create(workload=attempt.workload, kind=kind, message=message)
    return True
