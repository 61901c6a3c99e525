"""Says what cannot be stored: on the workload's page, on its timeline, and in a notification to its owner."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction

from workloads import signals
from workloads.lifecycle.transitions import lock_workload
from workloads.models import AgentStatus, Attempt, Run, TimelineEntry, Workload
from workloads.storage.commits import commit_ready_parts, pending_parts
from workloads.storage.runs import get_or_create_run, lock_checkpoints
from workloads.storage.specs import StatusSpec

STORAGE = "storage"  # the kind of these events on a timeline
SILENCE = timedelta(minutes=2)  # after a program's start, by when its agent has called
MAX_EVENTS = 20  # of each kind in one attempt, and so of notifications


def record_agent_status(attempt: Attempt, spec: StatusSpec) -> dict[str, bool]:
    """Returns the answer for the agent."""
    status, _ = AgentStatus.objects.get_or_create(attempt=attempt, worker=spec.worker)
    facts = {"problem": spec.problem, "is_running": spec.is_running, "settled_at": spec.settled_at}
    AgentStatus.objects.filter(pk=status.pk).update(**facts)
    if spec.problem != status.problem or attempt.workload.storage_problem or spec.notes:
        with transaction.atomic():
            attempt.workload = lock_workload(attempt.workload)
            record_agent_notes(attempt, spec.notes)
            is_sitewide = spec.is_store_at_fault and get_or_create_run(attempt.workload).place != Run.Place.SOURCE
            if Attempt.objects.filter(pk=attempt.pk, ended_at=None).exists():
                set_storage_problem(
                    attempt, reported_problem(attempt) or silent_agents_problem(attempt), is_sitewide=is_sitewide
                )
    if len(attempt.nodes) == 1:
        return {"has_pending_parts": False, "others_are_running": False}
    run = get_or_create_run(attempt.workload)
    pending = pending_parts(attempt, run).filter(held_back="")
    if pending.exists():
        with transaction.atomic():
            lock_workload(attempt.workload)
            lock_checkpoints(run)
            commit_ready_parts(attempt, run)
    ended = attempt.agents.filter(is_running=False).exclude(worker=spec.worker).count()
    return {
        "has_pending_parts": pending.filter(worker=spec.worker).exists(),
        "others_are_running": ended < len(attempt.nodes) - 1,
    }


def set_storage_problem(attempt: Attempt, problem: str, *, is_sitewide: bool = False) -> None:
    """The workload must be locked. An empty problem says that all is stored again."""
    workload = attempt.workload
    if problem == workload.storage_problem:
        return
    workload.storage_problem = problem
    workload.save(update_fields=["storage_problem"])
    if problem and _add_event(attempt, STORAGE, problem):
        signals.storage_troubled.send(Workload, workload=workload, message=problem, is_sitewide=is_sitewide)
    elif not problem:
        _add_event(attempt, STORAGE, "Its files are being stored again.")


def record_agent_notes(attempt: Attempt, notes: list[str]) -> None:
    for note in notes:
        _add_event(attempt, "agent", note)


def silent_agents_problem(attempt: Attempt) -> str:
    """An agent that cannot reach the portal cannot say so itself."""
    workload = attempt.workload
    stores_nothing = not settings.CALLBACK_URL or (workload.is_workspace and not workload.code_id)
    if stores_nothing or attempt.running_time < SILENCE or attempt.agents.count() >= len(attempt.nodes):
        return ""
    return (
        f"Its files are not being stored: its pods do not reach the portal at {settings.CALLBACK_URL}. "
        "An administrator can check TURNWELL_CALLBACK_URL, and the network's rules."
    )


def reported_problem(attempt: Attempt) -> str:
    return attempt.agents.exclude(problem="").order_by("worker").values_list("problem", flat=True).first() or ""


def _add_event(attempt: Attempt, kind: str, message: str) -> bool:
    """Once for each attempt."""
    events = TimelineEntry.objects.filter(workload=attempt.workload, kind=kind, at__gte=attempt.admitted_at)
    known = list(events.values_list("message", flat=True))
    if message in known or len(known) >= MAX_EVENTS:
        return False
    TimelineEntry.objects.create(workload=attempt.workload, kind=kind, message=message)
    return True


add_notes = record_agent_notes  # MOVED

record_status = record_agent_status  # MOVED

set_problem = set_storage_problem  # MOVED
