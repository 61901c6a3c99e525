import pytest

from workloads.models import Workload


def test_paused_work_frees_its_gpus_and_resumes_with_its_time_limit_spent(cast, workers):
    key = cast.owner.submit(4, time_limit="1h")
    workers.until(key, "running")
    assert cast.owner.act("pause", key)["state"] == "stopping"
    assert "its state is stopping" in cast.owner.act("resume", key, 409)["detail"]
    paused = workers.until(key, "paused", "Paused by owner@test.example.")
    assert cast.owner.timeline(key).count(paused.reason) == 1
    assert cast.owner.timeline(key)[-1] == "It has stopped, and is paused."
    assert cast.owner.used("llm") == 0
    assert paused.ran_for == paused.attempts.get().running_time.total_seconds() > 0
    workers.sweep()
    cast.owner.act("pause", key, 409)

    Workload.objects.update(ran_for=3599)
    assert cast.owner.act("resume", key)["state"] == "queued"
    assert [each.outcome for each in workers.until(key, "failed", "time limit").attempts.all()] == [
        "paused",
        "timed_out",
    ]
    actions = [entry["action"] for entry in cast.admin.get("audit/")["results"][:2]]
    assert actions == ["workload.resume", "workload.pause"]


def test_a_queued_workload_keeps_its_age_through_a_pause(cast, workers):
    cast.admin.apply(pools=[{"name": "h100", "nodes": 0}])
    first, second = cast.owner.submit(), cast.owner.submit()
    assert cast.owner.act("pause", first)["state"] == "paused"
    workers.deliver()
    assert (cast.owner.workload(first)["queue"], cast.owner.workload(second)["queue"]["place"]) == (None, 1)
    assert cast.owner.browser.post(f"/workloads/{first}/resume/").status_code == 302
    workers.deliver()
    assert [cast.owner.workload(key)["queue"]["place"] for key in (first, second)] == [1, 2]


@pytest.mark.parametrize("state", ["stopping", "paused"])
@pytest.mark.parametrize(("action", "end"), [("cancel", "cancelled"), ("revoke", "rejected")])
def test_a_pause_does_not_stand_in_the_way_of_an_end(cast, workers, state, action, end):
    key = cast.owner.submit(8)
    cast.owner.act("pause", key, 409)
    cast.lead.act("approve", key)
    workers.until(key, "running")
    cast.owner.act("pause", key)
    if state == "paused":
        workers.until(key, "paused")
    cast.lead.act(action, key)
    cast.owner.act("pause", key, 409)
    workers.until(key, end)


def test_only_those_who_may_cancel_may_pause_and_resume(cast):
    key = cast.owner.submit()
    cast.teammate.act("pause", key, 403)
    cast.outsider.act("pause", key, 404)
    cast.lead.act("pause", key)
    cast.viewer.act("resume", key, 403)
