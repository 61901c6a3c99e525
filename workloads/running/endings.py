"""What becomes of a workload when its attempt has ended."""

from workloads.models import Attempt, Workload
from workloads.states import INTERRUPTIONS, OWN_FAILURES, Outcome, Trigger

# Work that takes its nodes down would otherwise go round the pool for ever.
MAX_INTERRUPTIONS = 20


def next_move(workload: Workload, attempt: Attempt) -> tuple[Trigger, str]:
    if attempt.outcome == Outcome.SUCCEEDED:
        return Trigger.SUCCEED, attempt.reason
    if workload.ending:
        trigger = Trigger.END_CANCELLED if workload.ending == Outcome.CANCELLED else Trigger.END_REVOKED
        return trigger, workload.ending_reason
    outcomes = list(workload.attempts.values_list("outcome", flat=True))
    if attempt.outcome in OWN_FAILURES:
        failures = sum(outcome in OWN_FAILURES for outcome in outcomes)
        if failures <= workload.max_restarts:
            return Trigger.REQUEUE, f"{attempt.reason} Restart {failures} of {workload.max_restarts} is queued."
    if attempt.outcome in INTERRUPTIONS:
        if sum(outcome in INTERRUPTIONS for outcome in outcomes) <= MAX_INTERRUPTIONS:
            return Trigger.REQUEUE, f"{attempt.reason} It is back in the queue, and has spent no restart."
        return Trigger.FAIL, f"{attempt.reason} After {MAX_INTERRUPTIONS} such interruptions it is not tried again."
    return Trigger.FAIL, attempt.reason
