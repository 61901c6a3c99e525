"""What becomes of a workload when its attempt has ended."""

from workloads.models import Attempt, Workload
from workloads.specs.states import INTERRUPTIONS, OWN_FAILURES, SET_ASIDE, Outcome, Trigger

# Work that takes its nodes down would otherwise go round the pool for ever.
MAX_INTERRUPTIONS = 20
HANGS_ALLOWED = 3  # or as many as its restarts, which they do not spend


def next_transition(workload: Workload, attempt: Attempt) -> tuple[Trigger, str]:
    if attempt.outcome == Outcome.SUCCEEDED:
        return Trigger.SUCCEED, attempt.reason
    if workload.is_ending_for_good:
        trigger = Trigger.END_CANCELLED if workload.ending == Outcome.CANCELLED else Trigger.END_REVOKED
        return trigger, workload.ending_reason
    trigger, reason = _by_outcome(workload, attempt)
    if workload.ending and trigger is Trigger.REQUEUE:
        return Trigger.END_PAUSED, workload.ending_reason
    return trigger, reason


def _by_outcome(workload: Workload, attempt: Attempt) -> tuple[Trigger, str]:
    requeued = f"{attempt.reason} It is back in the queue, and has spent no restart."
    if attempt.outcome in SET_ASIDE or attempt.fell_back:
        return Trigger.REQUEUE, requeued
    outcomes = list(workload.attempts.filter(fell_back=False).values_list("outcome", flat=True))
    if attempt.outcome in OWN_FAILURES:
        failures = sum(outcome in OWN_FAILURES for outcome in outcomes)
        if failures <= workload.max_restarts:
            return Trigger.REQUEUE, f"{attempt.reason} Restart {failures} of {workload.max_restarts} is queued."
    if attempt.outcome == Outcome.HUNG:
        if (hangs := outcomes.count(Outcome.HUNG)) <= max(HANGS_ALLOWED, workload.max_restarts):
            return Trigger.REQUEUE, requeued
        return Trigger.FAIL, f"{attempt.reason} After hanging {hangs} times it is not tried again."
    if attempt.outcome in INTERRUPTIONS:
        if sum(outcome in INTERRUPTIONS for outcome in outcomes) <= MAX_INTERRUPTIONS:
            return Trigger.REQUEUE, requeued
        return Trigger.FAIL, f"{attempt.reason} After {MAX_INTERRUPTIONS} such interruptions it is not tried again."
    return Trigger.FAIL, attempt.reason


next_move = next_transition  # MOVED
