"""Work that a change of pools or quotas leaves with nowhere to run."""

import pytest

from quotas.models import Node
from tests.support.cast import python
from tests.support.clock import in_hours
from tests.support.confirming import agree, effects_shown
from workloads.models import Attempt, QueueEntry, Workload
from workloads.services.stranding import reconcile_stranded_queue


def state(key):
    return Workload.objects.get(key=key).state


def notices(caller):
    return [row["detail"] for row in caller.get("notifications/")["results"] if row["kind"] == "stranded"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pools": [{"name": "h100", "node": {"gpus": 2}}]}, "Nodes in h100 have at most 2 GPUs, not 4."),
        ({"pools": [{"name": "h100", "nodes": 0}]}, "Pool h100 has no nodes any more."),
        ({"pools": [{"name": "h100", "archived": True}]}, "Pool h100 is archived."),
        ({"projects": [{"name": "llm", "quota": {"h100": None}}]}, "no quota in pool h100 any more."),
        ({"projects": [{"name": "llm", "quota": {"h100": {"guaranteed": 2, "limit": 2}}}]}, "has a limit of 2"),
    ],
)
def test_queued_work_that_could_never_start_is_shown_then_cancelled_and_its_owner_told(cast, change, cause):
    stranded = cast.owner.submit(4, name="fit")
    elsewhere = cast.owner.submit(4, project="vision", pool=["h100", "a40"])
    warnings = cast.admin.expect(200, "POST", "site/?dry_run=true", change)["warnings"]
    assert "This cancels fit (4 GPUs, owner@test.example in llm), which could never start." in warnings
    assert (state(stranded), notices(cast.owner)) == ("queued", [])

    cast.admin.apply(**change)
    assert (state(stranded), state(elsewhere)) == ("cancelled", "queued")
    [notice] = notices(cast.owner)
    assert "after a change by admin@test.example" in notice
    assert cause in notice


def test_work_that_left_its_pool_open_moves_with_its_projects_quota(cast, workers):
    anywhere = cast.owner.submit(1)
    named = cast.owner.submit(1, pool="h100")
    since = QueueEntry.objects.get(workload__key=anywhere).since
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": None, "a40": {"guaranteed": 0}}}])
    assert QueueEntry.objects.get(workload__key=anywhere).since == since
    assert state(named) == "cancelled"
    assert workers.until(anywhere, "running").pool.name == "a40"
    assert any("Moved to pool a40" in notice for notice in notices(cast.owner))


def test_a_move_does_not_get_work_round_an_approval_rule(cast):
    key = cast.owner.submit(1)
    quota = {"h100": None, "a40": {"guaranteed": 0}}
    cast.admin.apply(projects=[{"name": "llm", "quota": quota, "approval": {"pools": ["a40"]}}])
    assert state(key) == "cancelled"


def test_work_on_a_node_that_is_taken_away_is_stopped_at_once_and_keeps_its_log(cast, workers):
    command = python("import time; print('begun'); time.sleep(300)")
    keys = [cast.owner.submit(gpus, project="vision", pool="h100", command=command) for gpus in (5, 4)]
    for key in keys:
        workers.until(key, "running")
    [hit] = [attempt.workload.key for attempt in Attempt.objects.all() if attempt.nodes == ["h100-2"]]

    form = {"cluster": "default", "nodes": "1", "gpus": "8", "cpu": "96", "memory": "768Gi", "grace_period": "5s"}
    question = cast.admin.browser.post("/pools/h100/edit/", form)
    shown = " ".join(effects_shown(question))
    assert "on nodes that go, to be queued again" in shown
    assert "cuts the guarantee of product from 4 to 2" in shown
    assert agree(cast.admin.browser, question).status_code == 302

    attempt = workers.until(hit, "queued").attempts.get()
    assert (attempt.outcome, attempt.lost_since) == ("drained", None)
    assert "h100-2 was taken out of pool h100" in notices(cast.owner)[0]


def test_nodes_that_go_by_themselves_and_loans_strand_nothing(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "approval": None}])
    large = cast.owner.submit(8)
    notebook = cast.owner.submit(4, project="vision", pool="h100", preemptible=False)
    loan = {"lender": "vision", "borrower": "llm", "pool": "h100", "gpus": 2, "ends_at": in_hours(5)}
    cast.head.expect(201, "POST", "loans/", loan)
    Node.objects.update(offered={"nvidia.com/gpu": 7, "cpu": 96_000, "memory": 2**40})  # a GPU of each is unhealthy
    workers.schedule()
    cast.admin.apply(projects=[{"name": "ranking", "title": "Changed"}])
    reconcile_stranded_queue()
    assert (state(large), state(notebook), notices(cast.owner)) == ("queued", "queued", [])


@pytest.mark.parametrize("offered", [{"nvidia.com/gpu": 8, "cpu": 16_000}, {"nvidia.com/gpu": 0, "cpu": 96_000}])
def test_a_charge_that_follows_the_nodes_of_the_moment_strands_nothing(cast, workers, offered):
    key = cast.owner.submit(resources={"gpus": 0, "cpu": 14}, project="vision", pool="h100", preemptible=False)
    Node.objects.update(offered=offered | {"memory": 2**40})
    workers.schedule()
    cast.admin.apply(projects=[{"name": "ranking", "title": "Changed"}])
    reconcile_stranded_queue()
    assert state(key) == "queued"


def test_a_pools_edit_does_not_strand_work_that_waits_for_a_missing_node(cast, settings):
    key = cast.owner.submit(5, project="vision", pool="h100", workers=2)
    settings.LOCAL_BACKEND = False  # so that saving the pool brings no node back
    Node.objects.filter(name="h100-2").delete()
    Node.objects.filter(name="h100-1").update(labels={"gpu": "h100"})
    cast.admin.apply(pools=[{"name": "h100", "selector": {"gpu": "h100"}, "uncharged": {"cpu": 200}}])
    assert (cast.admin.names("nodes/?pool=h100"), state(key)) == (["h100-1"], "queued")


def test_work_that_loses_its_pools_one_at_a_time_is_stranded_by_the_last(cast):
    key = cast.owner.submit(4, project="vision", pool=["h100", "a40"])
    cast.admin.apply(pools=[{"name": "a40", "node": {"gpus": 2}}])
    assert cast.owner.workload(key)["pools"] == ["h100"]
    cast.admin.apply(projects=[{"name": "vision", "quota": {"h100": None}}])
    assert state(key) == "cancelled"


def test_paused_work_is_kept_and_is_settled_if_it_is_resumed_before_the_change_is_undone(cast, workers):
    keys = [cast.owner.submit(4, pool="h100", name=f"run {number}") for number in range(5)]
    for key in keys:
        cast.owner.act("pause", key)
    cast.admin.apply(pools=[{"name": "h100", "node": {"gpus": 2}}])
    [notice] = notices(cast.owner)
    assert notice.startswith("Workload run 0 and 4 others of yours: It cannot start again")

    cast.owner.act("resume", keys[0])
    reconcile_stranded_queue()
    assert [state(key) for key in keys[:2]] == ["cancelled", "paused"]

    cast.admin.apply(pools=[{"name": "h100", "node": {"gpus": 8}}])
    Node.objects.update(offered={"nvidia.com/gpu": 3, "cpu": 96_000, "memory": 2**40})
    cast.owner.act("resume", keys[1])
    workers.schedule()
    reconcile_stranded_queue()
    assert state(keys[1]) == "queued"


def test_a_shorter_idle_timeout_names_the_workspaces_that_it_can_stop(cast):
    key = cast.owner.submit(kind="workspace", port=8888, name="notes")
    Workload.objects.filter(key=key).update(state="running")
    [effect] = cast.admin.expect(200, "PATCH", "pools/h100/?dry_run=true", {"idle_timeout": "1m"})["effects"]
    assert effect["detail"] == "This pauses notes (1 GPU, owner@test.example in llm) after 1m without use."


def test_a_preview_names_the_requests_that_a_policy_bars_and_a_raise_that_is_only_temporary(cast):
    cast.owner.submit(8, name="long", time_limit="30d")
    tighter = cast.head.expect(200, "PATCH", "projects/llm/?dry_run=true", {"policy": {"max_time_limit": "2d"}})
    assert tighter["effects"][0]["detail"] == "After this, long (8 GPUs, owner@test.example in llm) cannot be approved."

    cast.admin.apply(pools=[{"name": "h100", "nodes": 3}])
    more = {"department": "research", "pool": "h100", "gpus": 4, "ends_at": "2999-01-01"}
    cast.admin.expect(201, "POST", "temporary-quotas/", more)
    raised = cast.head.expect(200, "PATCH", "projects/llm/?dry_run=true", {"quota": {"h100": {"guaranteed": 12}}})
    assert raised["effects"][0]["detail"].startswith("4 more in h100 for llm lasts only until 2999-01-01")
