"""What an attempt's agents have reported, and what that means for its outcome."""

from collections.abc import Sequence

from workloads.backends.protocol import Phase, WorkerStatus
from workloads.models import AgentStatus, Attempt
from workloads.specs.states import Outcome
from workloads.storage.endings import finalize_saves
from workloads.storage.problems import record_agent_notes, reported_problem, set_storage_problem, silent_agents_problem


def is_only_storing(workers: Sequence[WorkerStatus]) -> bool:
    """Every program has ended, so there is nothing left to stop, and no time limit applies."""
    storing = [worker.is_storing for worker in workers if worker.phase is not Phase.ENDED]
    return bool(storing) and all(storing)


def watch_agents(attempt: Attempt, workers: Sequence[WorkerStatus]) -> None:
    """Says the problems that an agent cannot report itself. The workload must be locked."""
    if len(workers) > 1 and attempt.workload.checkpoints:  # in a shared folder, the first agent waits for the others
        for index in (index for index, worker in enumerate(workers) if worker.phase is Phase.ENDED):
            AgentStatus.objects.update_or_create(attempt=attempt, worker=index, defaults={"is_running": False})
    failures = [worker.report.failure for worker in workers if worker.report and worker.report.failure]
    problem = failures[0] if failures else silent_agents_problem(attempt)
    if problem and not attempt.lost_since:
        set_storage_problem(attempt, problem)


def finalize_files(attempt: Attempt, workers: Sequence[WorkerStatus]) -> None:
    """For an attempt that has just ended, with its workload locked. It may change the outcome and the reason."""
    reports = [worker.report for worker in workers if worker.report]
    failure = next((report.failure for report in reports if report.failure), "")
    omission = next((report.omission for report in reports if report.omission), "")
    record_agent_notes(attempt, [note for report in reports for note in report.notes])
    finalize_saves(attempt, is_all_sent=not failure)
    # A pod that was deleted has left no report, and then what its agent last said stands.
    if len(reports) < len(workers):
        omission = omission or reported_problem(attempt)
    if failure and attempt.outcome == Outcome.SUCCEEDED:
        attempt.outcome = Outcome.UNSTORED
        attempt.reason = f"Its program finished with exit code 0. {failure}"
    elif failure or omission:
        attempt.reason = f"{attempt.reason} Warning: {failure or omission}"
    if attempt.started_at:
        set_storage_problem(attempt, failure or omission)


settle_files = finalize_files  # MOVED
