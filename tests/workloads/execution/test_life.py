"""Workloads from the queue to their end, as real local processes."""

from datetime import timedelta

import pytest
from django.db.models import F

from tests.support.cast import python
from tests.support.waiting import eventually
from workloads.models import Attempt
from workloads.specs.states import FINAL, TRANSITIONS

STOPS_WHEN_TOLD = """
import os, signal, sys, time
def stop(*_):
    print("terminated")
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.02)
    sys.exit(0)
signal.signal(signal.SIGTERM, stop)
print("ready")
time.sleep(300)
"""


def test_final_states_are_final():
    assert not FINAL & TRANSITIONS.keys()


def test_a_workload_runs_is_charged_and_is_released(cast, workers):
    key = cast.owner.submit(2, command=python("import os; print('attempt', os.environ['TURNWELL_ATTEMPT'])"))
    workers.schedule()
    assert (cast.owner.used("llm"), cast.owner.used("research")) == (2, 2)
    workers.until(key, "succeeded")
    [attempt] = cast.owner.workload(key)["attempts"]
    assert (attempt["number"], attempt["nodes"], attempt["outcome"], attempt["exit_code"]) == (
        1,
        ["h100-1"],
        "succeeded",
        0,
    )
    assert attempt["admitted_at"] <= attempt["started_at"] <= attempt["ended_at"]
    assert cast.owner.log(key) == "attempt 1\n"
    assert cast.owner.used("research") == 0
    assert cast.owner.timeline(key) == [
        "Submitted by owner@test.example.",
        "Starting on h100-1 in pool h100.",
        "Running on h100-1.",
        "Finished with exit code 0.",
    ]


@pytest.mark.parametrize(
    ("command", "outcome", "reason"),
    [
        (python("raise SystemExit(3)"), "failed", "It failed with exit code 3."),
        (python("import os; os.kill(os.getpid(), 9)"), "failed", "killed by SIGKILL (exit code 137), cause unknown"),
        (python("import time; x = b'x' * 2**28; time.sleep(60)"), "out_of_memory", "its limit is 64Mi"),
        (["no-such-program"], "start_failed", "'no-such-program' cannot be run"),
    ],
)
def test_a_failure_has_a_plain_reason(cast, workers, command, outcome, reason):
    key = cast.owner.submit(command=command, resources={"gpus": 1, "memory": "64Mi"})
    assert workers.until(key, "failed", reason).attempts.get().outcome == outcome
    assert cast.owner.used("llm") == 0


def test_own_failures_spend_restarts_and_each_attempt_keeps_its_log(cast, workers):
    key = cast.owner.submit(command=python("import os; exit('try ' + os.environ['TURNWELL_ATTEMPT'])"), max_restarts=2)
    assert workers.until(key, "failed").attempts.count() == 3
    assert [cast.owner.log(key, query) for query in ("attempt=1", "attempt=2", "")] == ["try 1\n", "try 2\n", "try 3\n"]
    cast.owner.expect(400, "GET", f"workloads/{key}/logs/?attempt=4")


def test_cancelled_work_is_charged_until_it_has_exited_and_exit_0_is_no_success(cast, workers, tmp_path):
    cast.admin.apply(pools=[{"name": "h100", "grace_period": "5m"}], projects=[{"name": "llm", "approval": None}])
    first = cast.owner.submit(8, command=[*python(STOPS_WHEN_TOLD), str(tmp_path / "go")])
    second = cast.owner.submit(8)
    workers.until(second, "queued", "llm uses 8 of its limit of 12 h100 GPUs; this needs 8.")
    eventually(lambda: cast.owner.log(first) == "ready\n")

    cast.teammate.act("cancel", first, 403)
    assert cast.owner.act("cancel", first)["state"] == "stopping"
    workers.deliver()
    eventually(lambda: cast.owner.log(first) == "ready\nterminated\n")
    workers.until(second, "queued")
    assert cast.owner.used("llm") == 8

    (tmp_path / "go").touch()
    workers.until(first, "cancelled", "Cancelled by owner@test.example.")
    workers.until(second, "running")


def test_the_time_limit_counts_running_time_over_all_attempts(cast, workers, tmp_path):
    script = f"until [ $TURNWELL_ATTEMPT = 1 -a -e {tmp_path}/go ]; do sleep 0.05; done; exit 1"
    key = cast.owner.submit(command=["sh", "-c", script], time_limit="1h", max_restarts=5)

    def has_run_longer(number, minutes):
        eventually(lambda: workers.until(key, "running").attempts.count() == number)
        Attempt.objects.filter(number=number).update(started_at=F("started_at") - timedelta(minutes=minutes))

    has_run_longer(1, 40)
    (tmp_path / "go").touch()
    has_run_longer(2, 15)
    workers.until(key, "running")
    has_run_longer(2, 5)
    workload = workers.until(key, "failed", "It reached its time limit of 1h.")
    assert [attempt.outcome for attempt in workload.attempts.all()] == ["failed", "timed_out"]


def test_the_time_limit_and_priority_can_be_changed(cast, workers):
    key = cast.owner.submit(time_limit="1h")
    workers.until(key, "running")
    cast.teammate.expect(403, "PATCH", f"workloads/{key}/", {"priority": "low"})
    assert "image" in cast.owner.expect(400, "PATCH", f"workloads/{key}/", {"image": "x"})["errors"]
    changed = cast.owner.expect(200, "PATCH", f"workloads/{key}/", {"time_limit": None, "priority": "high"})
    assert (changed["time_limit"], changed["priority"], changed["state"]) == (None, "high", "running")
    cast.owner.expect(200, "PATCH", f"workloads/{key}/", {"time_limit": "1s"})
    workers.until(key, "failed", "time limit of 1s")
    cast.owner.expect(409, "PATCH", f"workloads/{key}/", {"time_limit": "2h"})


def test_raising_a_limit_starts_what_waited(cast, workers):
    *_, last = [cast.owner.submit(4) for _ in range(4)]
    workers.until(last, "queued", "limit of 12")
    cast.head.expect(200, "PATCH", "projects/llm/", {"quota": {"h100": {"limit": None}}})
    workers.deliver()
    assert cast.owner.used("llm") == 16


def test_pools_are_tried_in_order(cast, workers):
    keys = [cast.owner.submit(8, project="vision", pool=["a40", "h100"]) for _ in range(4)]
    workers.until(keys[3], "queued", "ask for more quota. Its other pools are tried too.")
    assert [cast.owner.workload(key)["pool"] for key in keys[:3]] == ["a40", "h100", "h100"]
    cast.owner.act("cancel", keys[1])
    assert workers.until(keys[3], "running").pool.name == "h100"


def test_when_one_worker_fails_the_others_are_stopped(cast, workers):
    script = 'echo "worker $TURNWELL_WORKER of $TURNWELL_WORKERS"; [ $TURNWELL_WORKER = 1 ] && exit 7; sleep 300'
    key = cast.owner.submit(2, workers=2, command=["sh", "-c", script])
    assert workers.until(key, "failed", "Worker 1 failed with exit code 7.").attempts.get().exit_code == 7
    assert cast.owner.log(key, "worker=1") == "worker 1 of 2\n"


def test_no_shell_reads_a_command(cast, workers):
    key = cast.owner.submit(command="echo $HOME\\; `id` '$(id)' '>' x")
    workers.until(key, "succeeded")
    assert cast.owner.log(key) == "$HOME; `id` $(id) > x\n"


def test_a_long_log_is_saved_whole_read_from_any_offset_and_deleted_with_its_workload(cast, workers, tmp_path):
    key = cast.owner.submit(command=python("print(*range(200_000), sep='\\n')"))
    cast.owner.expect(409, "DELETE", f"workloads/{key}/")
    workers.until(key, "succeeded")
    written = "".join(f"{number}\n" for number in range(200_000))
    for offset in 0, 5, 2**18, 2**18 + 1, len(written) - 3, -7, -(10**9), 10**9:
        assert cast.owner.log(key, f"offset={offset}") == written[offset:]

    assert len(list(tmp_path.glob("files/logs/*/*"))) == 5
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    cast.owner.expect(404, "GET", f"workloads/{key}/logs/")
    assert list(tmp_path.glob("files/logs/*/*")) == []
