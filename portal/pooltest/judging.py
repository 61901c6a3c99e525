"""Says what a check's workload shows so far. It may read the storage, so it is called outside any transaction."""

from datetime import datetime, timedelta

from portal.models import PoolCheck
from portal.pooltest import basic_checks, nccl_checks
from portal.pooltest.verdicts import State, Verdict, failed, passed, skipped
from turnwell.quantities import format_duration
from workloads import logs
from workloads.logs.error_lines import find_error_line
from workloads.models import Attempt, Workload
from workloads.specs import states
from workloads.specs.states import Outcome

Kind = PoolCheck.Kind

_JUDGES_OF_REPORT = {
    Kind.GPUS: basic_checks.judge_gpus,
    Kind.PORTAL: basic_checks.judge_portal,
    Kind.STORE: basic_checks.judge_store,
}
_REFUSALS = Outcome.MISPLACED, Outcome.NO_NODE, Outcome.QUOTA_FULL  # after which a workload is queued again
_LOG_TIMEOUT = timedelta(minutes=1)  # after a workload's end
_HELPER_START_SECONDS = 300  # The pool's `pull_timeout` is meant for images a hundred times as large.
_MAX_LOG_BYTES = 32 * 2**20
_NO_LOG = failed(
    "The workload has ended, but its log could not be read.",
    "Let the API server reach the nodes' kubelets on port 10250, and check the portal with `turnwell doctor`.",
)


def judge(check: PoolCheck, now: datetime) -> Verdict | None:
    """None while the check has nothing to add to the admission's, whose workload it shares."""
    workload = check.workload
    assert workload
    attempts = workload.all_attempts
    started = next((attempt for attempt in attempts if attempt.started_at), None)
    if check.kind == Kind.ADMISSION and started:
        return passed(f"Workload {workload.key} has started on {started.where}.")
    if check.kind in _JUDGES_OF_REPORT and not started:
        return None
    if not workload.is_final:
        return _judge_unfinished(check, workload, attempts, now)
    if workload.deleted_at or workload.state in (states.State.CANCELLED, states.State.REJECTED):
        return failed(f"Its workload did not finish. {workload.reason}", "Test again.")
    attempt = attempts[-1]
    if attempt.outcome == Outcome.START_FAILED or not attempt.started_at:
        return _failed_start(check, workload.reason)
    log = read_log(attempt, now)
    if log is None:
        return Verdict(State.RUNNING, "Its log is being fetched.")
    return _judge_result(check, attempt, log)


def read_log(attempt: Attempt, now: datetime) -> str | None:
    """The launcher's, if there is one. None while more of it may yet be fetched."""
    is_overdue = now > (attempt.ended_at or now) + _LOG_TIMEOUT
    excerpt = logs.read_excerpt(attempt, len(attempt.nodes) - 1, -_MAX_LOG_BYTES)
    try:
        return b"".join(excerpt.chunks).decode(errors="replace") if excerpt.is_complete or is_overdue else None
    except OSError:
        return "" if is_overdue else None


def _judge_result(check: PoolCheck, attempt: Attempt, log: str) -> Verdict:
    has_succeeded = attempt.outcome == Outcome.SUCCEEDED
    cause = f"{attempt.reason} {find_error_line(log[-4096:].encode())}".strip()
    if check.kind == Kind.VOLUME:
        volume = check.test.volume
        of_class = f" of class {volume.storage_class}" if volume and volume.storage_class else ""
        if has_succeeded:
            return passed(f"A pod on {attempt.where} wrote a file to a new volume{of_class}, and read it back.")
        return failed(f"A new volume{of_class} was mounted, but not written. {cause}", basic_checks.VOLUME_ACCESS_FIX)
    if check.is_nccl:
        has_no_result = has_succeeded and nccl_checks.parse_output(log).bus_bandwidth is None
        return _NO_LOG if has_no_result else nccl_checks.judge_nccl(attempt, log)
    report = basic_checks.read_report(log)
    if report and check.kind == Kind.SHARING:
        return basic_checks.judge_sharing(attempt, report)
    if report:
        return _JUDGES_OF_REPORT[Kind(check.kind)](attempt, report)
    if has_succeeded:
        return _NO_LOG
    return failed(cause, "Check that TURNWELL_HELPER_IMAGE has Python 3.11, and the pool's `env` and `pod_patch`.")


def _judge_unfinished(check: PoolCheck, workload: Workload, attempts: list[Attempt], now: datetime) -> Verdict:
    test = check.test
    age = (now - workload.created_at).total_seconds()
    is_in_line = workload.state not in states.ACTIVE
    if is_in_line and age > test.queue_timeout:
        refused = next((attempt for attempt in reversed(attempts) if not attempt.started_at), None)
        if refused and refused.outcome in _REFUSALS:
            return _failed_start(check, refused.reason, refused.outcome)
        return _judge_long_wait(check, workload)
    limit = _longest_life(check, workload, attempts)
    if age > limit:
        return _failed_start(check, f"It had not ended after {format_duration(limit)}. {workload.reason}")
    return Verdict(State.PENDING if is_in_line else State.RUNNING, workload.reason)


def _longest_life(check: PoolCheck, workload: Workload, attempts: list[Attempt]) -> int:
    """The seconds after which a workload is given up in any state, as when it is requeued again and again."""
    pool = check.test.pool
    to_start = pool.pull_timeout + pool.gang_timeout if check.is_nccl else _HELPER_START_SECONDS
    to_add_nodes = pool.scale_up_timeout if any(attempt.adds_nodes for attempt in attempts) else 0
    return check.test.queue_timeout + to_add_nodes + to_start + (workload.time_limit or 0)


def _judge_long_wait(check: PoolCheck, workload: Workload) -> Verdict:
    """A busy node is no fault of the pool. But a test in which no pod ran has shown nothing, and must not pass."""
    volume = check.test.volume
    if check.kind == Kind.VOLUME and volume and volume.state == volume.State.FAILED:
        return _failed_start(check, workload.reason)
    detail = f"Its turn did not come within {format_duration(check.test.queue_timeout)}. {workload.reason}"
    fix = "A test preempts nobody. Test again when there is room, or with a longer queue timeout."
    if workload.state == states.State.AWAITING_APPROVAL:
        fix = "Test again, and have somebody approve the test's workloads."
    return skipped(detail, fix) if check.is_nccl else failed(detail, fix)


def _failed_start(check: PoolCheck, reason: str, outcome: str = "") -> Verdict:
    volume = check.test.volume
    if outcome == Outcome.NO_NODE:
        fix = "Check that the autoscaler has nodes with the labels in the pool's `selector`, and of the size in `node`."
        return failed(reason, fix)
    if check.kind == Kind.VOLUME:
        note = f" The volume's state: {volume.note}." if volume and volume.note and volume.note not in reason else ""
        return failed(reason + note, basic_checks.VOLUME_FIX)
    if check.is_nccl:
        fix = "Use an environment whose image has sh, ssh and sshd. Nodes need all that the pool's `fabric` names."
        return failed(reason, basic_checks.start_fix(reason, otherwise=fix))
    return failed(reason, basic_checks.start_fix(reason))
