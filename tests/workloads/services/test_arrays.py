"""Arrays through the API: what is submitted, how the cap holds, and what each action does to the tasks."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from events.models import Notification
from tenants.models import Grant
from tenants.services.hand_over import Succession
from tests.support.cast import SLEEP, python
from workloads.backends.protocol import Phase, WorkerStatus
from workloads.execution.git_commits import pin_commits
from workloads.execution.launch_inputs import launch_inputs_for
from workloads.execution.packages import pin_packages
from workloads.lifecycle.arrays import reconcile_array
from workloads.lifecycle.dispatch import plan_of
from workloads.models import QueueEntry, Workload
from workloads.periodic import sweep
from workloads.services.hand_over import hand_over_workload
from workloads.services.stranding import reconcile_stranded_queue


def submit(caller, gpus=1, status=201, **fields):
    body = {"project": "llm", "command": SLEEP, "resources": {"gpus": gpus}, **fields}
    return caller.expect(status, "POST", "arrays/", body)


def counts(caller, key):
    return caller.get(f"arrays/{key}/")["counts"]


def task(key, index):
    return Workload.objects.fetch(f"{key}_{index}")


@pytest.mark.slow
def test_tasks_run_within_the_cap_and_a_retry_runs_only_the_failed_ones(cast, workers):
    script = 'echo "$TURNWELL_ARRAY_INDEX of $TURNWELL_ARRAY_COUNT"; test "$TURNWELL_ARRAY_INDEX" != 3'
    array = submit(cast.owner, array="1-5:2%2", command=None, script=script, name="seeds")
    key = array["id"]
    assert (array["state"], array["counts"], array["size"], array["max_running"]) == ("queued", {"queued": 3}, 3, 2)
    assert list(QueueEntry.objects.order_by("workload").values_list("workload__array_index", flat=True)) == [1, 3]
    assert cast.owner.names("workloads/") == cast.owner.names("arrays/") == ["seeds"]
    assert cast.owner.names(f"workloads/?array={key}") == ["seeds #1", "seeds #3", "seeds #5"]

    ended = workers.until(key, "failed")
    assert ended.reason.startswith("3 tasks: 2 succeeded, 1 failed. Task 3: ")
    first_end = min(task(key, index).attempts.get().ended_at for index in (1, 3))
    assert task(key, 5).attempts.get().admitted_at >= first_end
    assert cast.owner.log(f"{key}_5") == "5 of 3\n"
    workers.send()
    assert list(Notification.objects.values_list("kind", "page")) == [("failed", ended.url)]

    again = cast.owner.act("retry", key, 201)
    assert (again["retry_of"], again["counts"]) == (key, {"queued": 1})
    workers.until(again["id"], "failed")
    assert cast.owner.log(f"{again['id']}_3") == "3 of 3\n"

    assert "Delete the array" in cast.owner.expect(409, "DELETE", f"workloads/{key}_3/")["detail"]
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    assert cast.owner.names(f"workloads/?array={key}") == []


@pytest.mark.slow
def test_each_runs_every_combination_and_hides_its_values_with_the_variables(cast, workers):
    command = [*python("import os, sys; print(sys.argv[1], os.environ['LR'])"), "{{model}}"]
    each = {"model": ["$TURNWELL_WORKLOAD; `x`"], "lr": [0.1, "1e-3"]}
    key = submit(cast.owner, each=each, command=command, env={"LR": "{{ lr }}"}, name="lr {{lr}}")["id"]
    workers.until(key, "succeeded")
    workers.send()
    assert Notification.objects.get().kind == "succeeded"
    assert cast.owner.log(f"{key}_1") == "$TURNWELL_WORKLOAD; `x` 1e-3\n"
    first = cast.owner.workload(f"{key}_0")
    assert (first["name"], first["array"], first["array_index"]) == ("lr 0.1", key, 0)
    assert first["parameters"] == {"model": each["model"][0], "lr": "0.1"}
    compared = cast.owner.get(f"comparison/?workloads={key}")
    assert [(row["name"], row["values"]) for row in compared["differences"] if row["kind"] == "parameter"][-1] == (
        "lr",
        ["0.1", "1e-3"],
    )

    cast.admin.apply(
        people=[{"email": "outsider@test.example", "roles": [{"role": "viewer", "department": "research"}]}]
    )
    assert cast.outsider.workload(f"{key}_0")["parameters"]["lr"] == "********"
    assert cast.outsider.get(f"arrays/{key}/")["each"]["lr"] == ["********"]


def test_one_approval_covers_the_peak_of_the_whole_array(cast, workers):
    assert submit(cast.owner, array="0-99%4")["state"] == "queued"
    array = submit(cast.owner, array="0-99%5")
    key = array["id"]
    assert array["counts"] == {"awaiting_approval": 100}
    assert "this array asks for 5 at its peak" in array["reason"]
    [request] = cast.lead.get("approvals/")["results"]
    assert (request["id"], request["subject"]) == (key, "workload")
    assert "100 tasks of this size, up to 5 at a time" in request["effects"][0]
    assert "Decide the array" in cast.lead.act("approve", f"{key}_0", 409)["detail"]
    assert "approval of its array" in cast.owner.workload(f"{key}_0")["reason"]
    cast.owner.act("cancel", f"{key}_0")

    assert cast.lead.act("approve", key)["counts"] == {"queued": 99, "cancelled": 1}
    assert QueueEntry.objects.filter(workload__group=key).count() == 5
    assert cast.lead.act("revoke", key)["counts"] == {"rejected": 99, "cancelled": 1}
    assert not QueueEntry.objects.filter(workload__group=key).exists()


def test_a_rule_on_gpu_hours_counts_all_tasks_also_for_a_longer_time_limit(cast):
    cast.admin.apply(projects=[{"name": "llm", "approval": {"above_gpu_hours": 10}}])
    assert "this array could take 11" in submit(cast.owner, array="0-10%1", time_limit="1h")["reason"]
    key = submit(cast.owner, array="0-9%1", time_limit="1h")["id"]
    cast.owner.expect(409, "PATCH", f"workloads/{key}_0/", {"time_limit": "2h"})
    changed = cast.owner.expect(200, "PATCH", f"workloads/{key}/", {"time_limit": "2h"})
    assert "this array could take 20" in changed["approval"]["reason"]
    assert task(key, 9).time_limit == 3600
    cast.lead.act("approve", key)
    assert task(key, 0).time_limit == task(key, 9).time_limit == 7200


@pytest.mark.slow
def test_pausing_resuming_and_cancelling_reach_every_task(cast, workers):
    key = submit(cast.owner, array="0-3%1")["id"]
    workers.schedule()  # the array has yet to hear that a task is starting
    assert cast.owner.act("pause", key)["state"] == "stopping"
    workers.until(key, "paused")
    assert counts(cast.owner, key) == {"paused": 4}
    assert "whole array is paused" in cast.owner.act("resume", f"{key}_2", 409)["detail"]

    cast.owner.act("resume", key)
    workers.until(task(key, 0).key, "running")
    assert "is an array" in cast.owner.act("exec", key, 409)["detail"]
    for action in "pause", "resume":
        cast.owner.act(action, f"{key}_2")
    workers.deliver()
    assert counts(cast.owner, key) == {"running": 1, "queued": 3}
    assert not QueueEntry.objects.exists()

    cast.teammate.act("cancel", key, 403)
    assert cast.lead.act("cancel", key)["counts"] == {"stopping": 1, "cancelled": 3}
    workers.until(key, "cancelled", "Cancelled by lead@test.example. 4 tasks: 4 cancelled.")
    assert cast.owner.used("llm") == 0
    workers.send()
    assert Notification.objects.filter(kind="stopped").count() == 1


def test_a_large_array_costs_no_more_queries_and_little_of_the_queue(cast, workers):
    cast.admin.apply(pools=[{"name": "h100", "nodes": 0}])
    with CaptureQueriesContext(connection) as few:
        submit(cast.owner, array="0-9%2")
    with CaptureQueriesContext(connection) as many:
        submit(cast.owner, array="0-999%2")
    assert len(many) <= len(few)
    assert QueueEntry.objects.count() == 4
    key = submit(cast.owner, gpus=0, array="0-299")["id"]
    assert QueueEntry.objects.filter(workload__group=key).count() == 200


def test_the_sweep_makes_good_a_lost_message(cast, workers):
    key = submit(cast.owner, array="0-1%1")["id"]
    cast.owner.act("cancel", f"{key}_0")
    workers.lose_messages()
    sweep.enqueue_arrays()
    workers.take()()
    assert QueueEntry.objects.get().workload == task(key, 1)


def test_tasks_get_the_data_and_pools_of_their_array_which_keeps_those_from_deletion(cast, workers):
    cast.admin.expect(
        201, "POST", "data-sources/", {"name": "sets", "project": "vision", "kind": "volume", "size": "1Gi"}
    )
    key = submit(cast.owner, project="vision", array="0-1%1", data=["sets"])["id"]
    refusal = cast.admin.expect(409, "DELETE", "data-sources/sets/")
    assert key in str(refusal)
    assert task(key, 0).key not in str(refusal)
    cast.owner.act("cancel", f"{key}_0")
    workers.deliver()
    second = cast.owner.workload(f"{key}_1")
    assert ([mount["source"] for mount in second["data"]], second["pools"]) == (["sets"], ["h100", "a40"])


def test_nothing_more_starts_for_a_requester_who_has_lost_the_role(cast, workers):
    key = submit(cast.teammate, array="0-49%1")["id"]
    Grant.objects.filter(account=cast.teammate.account).delete()
    workers.until(key, "cancelled")
    assert counts(cast.lead, key) == {"cancelled": 50}
    assert "may no longer submit" in task(key, 49).reason


def test_an_array_that_loses_its_last_pool_is_cancelled(cast):
    key = submit(cast.owner, project="vision", pool="a40", array="0-9%2")["id"]
    cast.admin.apply(projects=[{"name": "vision", "quota": {"h100": {"guaranteed": 4}, "a40": None}}])
    assert counts(cast.owner, key) == {"cancelled": 10}


def test_a_paused_array_that_loses_its_pool_keeps_its_tasks_until_it_is_resumed(cast):
    key = submit(cast.owner, project="vision", pool="a40", array="0-9%2")["id"]
    cast.owner.act("pause", key)
    cast.admin.apply(projects=[{"name": "vision", "quota": {"h100": {"guaranteed": 4}, "a40": None}}])
    assert counts(cast.owner, key) == {"paused": 10}
    cast.owner.act("resume", key)
    reconcile_stranded_queue()
    assert counts(cast.owner, key) == {"cancelled": 10}


def test_a_later_task_gets_the_commit_and_the_packages_of_the_first(cast, workers):
    source = {"name": "repo", "project": "llm", "kind": "git", "repository": "https://git.test.example/repo.git"}
    cast.admin.expect(201, "POST", "data-sources/", source)
    key = submit(cast.owner, array="0-1%1", data=["repo"], pip=["small"])["id"]
    Workload.objects.named(f"{key}_0").update(commits={"repo": "c" * 40}, pip_resolved=["small==1"])
    cast.owner.act("cancel", f"{key}_0")
    reconcile_array(Workload.objects.fetch(key).pk)
    workers.schedule()
    attempt = task(key, 1).attempts.get()
    inputs = launch_inputs_for(plan_of(attempt), attempt).inputs
    assert (inputs.mounts[0].source.commit, inputs.pip_pins) == ("c" * 40, ["small==1"])
    assert cast.owner.workload(f"{key}_1")["commits"] == {"repo": "c" * 40}


def test_tasks_that_start_together_agree_on_the_commit_and_the_packages(cast, workers):
    key = submit(cast.owner, array="0-2", pip=["small"])["id"]
    workers.schedule()
    attempts = [task(key, index).attempts.get() for index in (2, 0, 1)]
    assert launch_inputs_for(plan_of(attempts[0]), attempts[0]).inputs.is_task
    for attempt, commit in zip(attempts, "aba", strict=True):
        with transaction.atomic():
            pin_commits(attempt, [WorkerStatus(Phase.RUNNING, commits={"repo": commit * 40})])
        assert pin_packages(attempt, [f"small==1+{commit}"]) == ["small==1+a"]
    assert [task(key, index).commits for index in range(3)] == [{"repo": "a" * 40}] * 3
    assert [attempt.outcome for attempt in attempts] == ["", "code_changed", ""]


def test_a_workload_resumes_from_a_task_by_its_index(cast):
    key = submit(cast.owner, array="0-1")["id"]
    cast.owner.act("cancel", key)
    assert cast.owner.workload(cast.owner.submit(resume_from=f"{key}_1"))["resume_from"] == task(key, 1).key


def test_an_array_is_handed_over_with_its_tasks(cast):
    key = submit(cast.owner, array="0-9%2")["id"]
    with transaction.atomic():
        succession = Succession(cast.admin.principal, cast.owner.account, cast.teammate.account)
        hand_over_workload(succession, Workload.objects.get(key=key))
    assert set(Workload.objects.values_list("requester", flat=True)) == {cast.teammate.account.pk}


def test_a_placeholder_with_spaces_stays_one_word_of_a_command_given_as_text(cast):
    key = submit(cast.owner, each={"lr": ["a b"]}, command="train --lr={{ lr }} {{ lr}}")["id"]
    assert task(key, 0).command == ["train", "--lr=a b", "a b"]


def test_a_dry_run_and_a_repeated_key_add_nothing(cast):
    body = {"project": "llm", "command": SLEEP, "array": "0-9%3"}
    forecast = cast.owner.expect(200, "POST", "workloads/dry-run/", body)
    assert forecast["reason"].startswith("It has 10 tasks, up to 3 at a time. The first: It would start now")
    first, second = (cast.owner.expect(201, "POST", "arrays/", body, {"Idempotency-Key": "k"}) for _ in range(2))
    assert first["id"] == second["id"]
    assert Workload.objects.count() == 11


def test_a_rerun_can_change_the_indexes_and_a_task_runs_again_alone(cast):
    key = submit(cast.owner, array="0-9%3")["id"]
    alone = cast.owner.act("rerun", f"{key}_7", 201)["id"]
    document = cast.owner.get(f"workloads/{alone}/document/")
    assert (document["array"], document["only_indexes"]) == ("0-9%3", "7")
    assert cast.owner.act("rerun", alone, 201, each={"seed": [1, 2]})["counts"] == {"queued": 2}


def test_a_retry_with_resume_starts_each_task_from_its_own_files(cast):
    key = submit(cast.owner, array="0-1")["id"]
    cast.owner.act("cancel", key)
    again = cast.owner.act("retry", key, 201, resume=True)["id"]
    assert [task(again, index).resume_from for index in (0, 1)] == [task(key, 0), task(key, 1)]
    cast.owner.expect(409, "DELETE", f"workloads/{key}/")


def test_bad_arrays_are_refused_with_the_field_and_the_cause(cast):
    cases = [
        ({}, "array", "Give `array`"),
        ({"array": "0-10000"}, "array", "10,001 tasks; the limit is 10,000"),
        ({"each": {"a": list(range(101)), "b": list(range(100))}}, "each", "10,100 tasks; the limit is 10,000"),
        ({"array": "0-3", "each": {"a": [1]}}, "each", "not both"),
        ({"each": {"a": []}}, "each.a", "must not be empty"),
        ({"each": {"a": "1,2"}}, "each.a", "Expected a list"),
        ({"each": {"seed": [1]}, "command": "echo {{sead}}"}, "command", "no values for {{sead}}"),
        ({"each": {"a": [1]}, "outputs": ["{{a}}"]}, "outputs", "filled in only"),
        ({"array": "0-3", "only_indexes": "4"}, "only_indexes", "no index 4"),
        ({"each": {"a": list(range(9999))}, "args": ["x" * 4000]}, "", "limit of 32 MiB"),
        ({"max_running": 2}, "max_running", "for an array"),
        ({"array": "0-3", "kind": "workspace"}, "array", "cannot be an array"),
        ({"array": "0-3", "env": {"TURNWELL_ARRAY_INDEX": "1"}}, "env", "set by Turnwell"),
    ]
    for fields, path, cause in cases:
        problem = submit(cast.owner, status=400, **fields)
        assert cause in (problem["errors"][path][0] if path else problem["detail"]), path
    two = [{"project": "llm", "command": SLEEP, "array": "0-5999"}] * 2
    assert "limit for one request" in cast.owner.expect(400, "POST", "workloads/bulk/", two)["detail"]
    assert not Workload.objects.exists()


@pytest.mark.parametrize("route", ["arrays/{}/", "workloads/{}_0/"])
def test_an_outsider_finds_neither_an_array_nor_its_tasks(cast, route):
    key = submit(cast.owner, array="0")["id"]
    cast.outsider.expect(404, "GET", route.format(key))
    assert cast.outsider.names(f"workloads/?array={key}") == []
