import pytest
from django.utils import timezone

from tests.support.cast import python
from tests.support.clock import hours_pass
from tests.support.waiting import eventually
from workloads.execution.bad_nodes import script_of
from workloads.models import Attempt, Workload

pytestmark = pytest.mark.slow

PEOPLE = "owner", "teammate", "lead"


def nodes_of(cast, key):
    return [each["nodes"][0] for each in cast.admin.workload(key)["attempts"]]


def condition(cast, name="h100-1"):
    return next(node["condition"] for node in cast.admin.get("nodes/")["results"] if node["name"] == name)


def run(cast, workers, who, script, state="failed", code="exit 1", **fields):
    workers.until(key := getattr(cast, who).submit(command=["sh", "-c", code, script], **fields), state)
    return key


def test_a_restart_backs_off_for_longer_each_time_and_avoids_the_node(cast, workers):
    cast.admin.apply(pools=[{"name": "h100", "retry_backoff": "1m"}])
    key = run(cast, workers, "owner", "a.py", "queued", max_restarts=2)
    for attempt, minutes in (1, 1), (2, 2):
        workers.until(key, "queued", "backs off until")
        waits = Workload.objects.get().retry_at - Attempt.objects.get(number=attempt).ended_at
        assert (round(waits.total_seconds() / 60), Attempt.objects.count()) == (minutes, attempt)
        Workload.objects.update(retry_at=timezone.now())
        workers.sweep()
    workers.until(key, "failed")
    assert nodes_of(cast, key) == ["h100-1", "h100-2", "h100-1"]
    workers.until(again := cast.owner.act("retry", key, 201)["id"], "queued", "backs off")
    assert nodes_of(cast, again) == ["h100-2"]


def test_a_restart_waits_for_another_node_for_a_while_unless_there_is_none(cast, workers):
    alone = run(cast, workers, "owner", "a.py", project="vision", pool="a40", max_restarts=1)
    assert nodes_of(cast, alone) == ["a40-1", "a40-1"]
    cast.admin.apply(projects=[{"name": "llm", "approval": None}])
    workers.until(cast.owner.submit(8, preemptible=False), "running", "h100-1")
    key = cast.owner.submit(command="false", max_restarts=1)
    workers.until(key, "queued", "It failed on h100-2, and keeps away from there until")
    hours_pass(1, Workload.objects.filter(key=key), "retry_at")
    workers.sweep()
    workers.until(key, "failed")


def test_a_node_on_which_three_peoples_work_fails_is_set_aside_until_it_is_put_back(cast, workers):
    keys = []
    for who in PEOPLE:
        assert condition(cast) == "ready"
        keys.append(run(cast, workers, who, f"{who}.py"))
    assert condition(cast) == "set aside"
    told = cast.admin.browser.get("/workloads/new/").text
    assert f"The work of 3 people failed on h100-1 within 6h: {', '.join(reversed(keys))}." in told
    [window] = cast.outsider.get("maintenance/")["results"]
    assert keys[0] not in str(window) + cast.outsider.browser.get(f"/maintenance/{window['id']}/").text
    assert nodes_of(cast, run(cast, workers, "owner", "a.py", "succeeded", "true")) == ["h100-2"]
    cast.admin.expect(200, "POST", f"maintenance/{window['id']}/end/")
    assert nodes_of(cast, run(cast, workers, "head", "b.py")) == ["h100-1"]
    assert condition(cast) == "ready"


def test_one_broken_script_sets_nothing_aside_whoever_runs_it(cast, workers):
    for who in *PEOPLE, "head":
        run(cast, workers, who, f"/home/{who}/train.py", args=f"--seed {who}")
    assert condition(cast) == "ready"


def test_one_person_sets_nothing_aside_not_through_service_accounts_either(cast, workers):
    for number in range(3):
        body = {"name": f"robot{number}", "role": "researcher", "project": "llm"}
        cast.robot = type(cast.lead)(cast.lead.expect(201, "POST", "service-accounts/", body)["token"])
        run(cast, workers, "robot", f"{number}.py")
    assert condition(cast) == "ready"


def test_failures_between_which_other_work_succeeds_set_nothing_aside(cast, workers):
    for who in PEOPLE:
        run(cast, workers, "head", "fine.py", "succeeded", "true")
        run(cast, workers, who, f"{who}.py")
    assert condition(cast) == "ready"


@pytest.mark.parametrize(("script", "then"), [("{who}.py", "set aside"), ("flaky.py", "ready")])
def test_work_that_goes_on_to_succeed_elsewhere_counts_despite_others_successes(cast, workers, script, then):
    for who in PEOPLE:
        run(cast, workers, "head", "fine.py", "succeeded", "true")
        key = run(cast, workers, who, script.format(who=who), "succeeded", "[ $TURNWELL_ATTEMPT = 2 ]", max_restarts=1)
        assert nodes_of(cast, key) == ["h100-1", "h100-2"]
    assert condition(cast) == then


def test_a_pools_last_node_stays_in_use_and_administrators_are_told(cast, workers):
    cast.admin.apply(pools=[{"name": "h100", "nodes": 1, "set_aside_after": 2}])
    for who in PEOPLE[:2]:
        run(cast, workers, who, f"{who}.py")
    assert condition(cast) == "ready"
    assert "It stays in use, since pool h100 cannot spare it." in cast.admin.browser.get("/").text


@pytest.mark.parametrize(
    ("command", "script"),
    [
        (["sh", "-c", "cd /code; python src/train.py; echo done"], "train.py"),
        (["torchrun", "--nproc-per-node=8", "train.py", "--lr", "1"], "train.py"),
        (["python", "-m", "lab.train", "lr=1"], "lab.train"),
        (["/opt/bin/fit", "-c", "a.yaml"], "fit"),
        (["sh", "-c", "fit runs/a.yaml --epochs 3 lr=0.1"], "sh fit"),
        ([], "image"),
    ],
)
def test_a_script_is_known_by_its_name(command, script):
    assert script_of(Workload(command=command, image="image")) == script


HANGS_ONCE = """
import os, time
print("began")
time.sleep(300 if os.environ["TURNWELL_ATTEMPT"] == "1" else 0)
"""


def test_a_silent_gang_is_restarted_and_one_that_always_hangs_fails(cast, workers):
    key = cast.owner.submit(command=python(HANGS_ONCE), workers=2, no_output_timeout="1h")
    workers.until(key, "running")
    for worker in 0, 1:
        eventually(lambda worker=worker: cast.owner.log(key, f"worker={worker}"))
    workers.look_at_everything()
    hours_pass(2, Attempt.objects.all(), "output_at")
    workers.until(key, "succeeded")
    first, _ = cast.owner.workload(key)["attempts"]
    assert (first["outcome"], first["reason"]) == (
        "hung",
        "No worker has written anything for 1h, so it counts as hung.",
    )
    workers.until(cast.owner.submit(no_output_timeout="1s"), "failed", "After hanging 4 times")


def test_one_worker_that_writes_keeps_the_gang_alive(cast, workers, tmp_path):
    code = f"[ $TURNWELL_WORKER = 0 ] || {{ until [ -e {tmp_path}/go ]; do sleep .05; done; echo alive; }}; sleep 300"
    workers.until(key := cast.owner.submit(command=["sh", "-c", code], workers=2, no_output_timeout="1h"), "running")
    workers.look_at_everything()
    hours_pass(2, Attempt.objects.all(), "output_at")
    (tmp_path / "go").touch()
    eventually(lambda: cast.owner.log(key, "worker=1"))
    workers.look_at_everything()
    assert cast.owner.workload(key)["state"] == "running"
