"""Decides what becomes of a workload when its attempt has ended: it finishes, pauses, or is queued again.

A deliberate stop, such as a preemption, and an interruption, such as a lost node or an eviction, spend no restart. Only
the workload's own failures do. `specs/states.py` sorts the outcomes into those kinds.
"""

from workloads.models import Attempt, Workload
from workloads.specs.states import DELIBERATE_STOPS, INTERRUPTIONS, OWN_FAILURES, Outcome, Trigger

MAX_INTERRUPTIONS = 20  # Without a limit, a workload that takes its nodes down would go round the pool for ever.
HANGS_ALLOWED = 3  # or `max_restarts`, if that is more. A hang spends no restart.


def next_transition(workload: Workload, attempt: Attempt) -> tuple[Trigger, str]:
    """The trigger to apply to the workload, and the message for its timeline."""
    if attempt.outcome == Outcome.SUCCEEDED:
        return Trigger.SUCCEED, attempt.reason
    if workload.is_ending_for_good:
        trigger = Trigger.END_CANCELLED if workload.ending == Outcome.CANCELLED else Trigger.END_REVOKED
        return trigger, workload.ending_reason
    trigger, message = _requeue_or_fail(workload, attempt)
    if workload.ending and trigger is Trigger.REQUEUE:
        return Trigger.END_PAUSED, workload.ending_reason
    return trigger, message


def _requeue_or_fail(workload: Workload, attempt: Attempt) -> tuple[Trigger, str]:
    cause = attempt.reason
    if attempt.was_moved:
        return Trigger.REQUEUE, f"{cause} It is about to start again, and has spent no restart."
    # A distributed job's reason names the worker and the rank whose log to read.
    if attempt.outcome == Outcome.FAILED and attempt.exit_code and not workload.framework:
        cause += " Its log may say why."
    free_requeue = Trigger.REQUEUE, f"{cause} It is back in the queue, and has spent no restart."
    if attempt.outcome in DELIBERATE_STOPS or attempt.fell_back:
        return free_requeue
    outcomes = list(workload.attempts.filter(fell_back=False).values_list("outcome", flat=True))
    if attempt.outcome in OWN_FAILURES:
        failures = sum(outcome in OWN_FAILURES for outcome in outcomes)
        if failures <= workload.max_restarts:
            return Trigger.REQUEUE, f"{cause} Restart {failures} of {workload.max_restarts} is queued."
    if attempt.outcome == Outcome.HUNG:
        hangs = outcomes.count(Outcome.HUNG)
        if hangs <= max(HANGS_ALLOWED, workload.max_restarts):
            return free_requeue
        return Trigger.FAIL, f"{cause} After hanging {hangs} times it is not tried again."
    if attempt.outcome in INTERRUPTIONS:
        if sum(outcome in INTERRUPTIONS for outcome in outcomes) <= MAX_INTERRUPTIONS:
            return free_requeue
        return Trigger.FAIL, f"{cause} After {MAX_INTERRUPTIONS} such interruptions it is not tried again."
    return Trigger.FAIL, cause  # no restart is left, or the outcome allows none, as a time limit does not
