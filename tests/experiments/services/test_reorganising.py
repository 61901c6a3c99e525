"""Experiments, while their pools and projects change around them."""

from experiments.controller.reconciler import reconcile_experiment
from experiments.models import Experiment
from tests.support.clock import Clock
from tests.support.experiments import config, create, trials
from workloads.models import Workload
from workloads.periodic.overdue import review_requests

ONE_AT_A_TIME = {"name": "random", "max_trials": 4, "max_concurrent_trials": 1}


def step(key):
    reconcile_experiment(Experiment.objects.get(key=key).pk)
    return Experiment.objects.get(key=key)


def pools_of(key):
    rows = Workload.objects.filter(as_trial__experiment__key=key).order_by("pk")
    return list(rows.values_list("pool__name", flat=True))


def end_last_trial(cast, key):
    cast.owner.act("cancel", trials(cast.owner, key)[-1]["id"])
    return step(key)


def move_quota(cast, old, new, **fields):
    cast.admin.apply(projects=[{"name": "llm", "quota": {old: None, new: {"guaranteed": 0}}, **fields}])


def test_trials_follow_the_quota_unless_their_file_names_a_pool(cast):
    left_open = create(cast.owner, ONE_AT_A_TIME)
    named = create(cast.owner, ONE_AT_A_TIME, resources={"resource_pool": "h100"})
    move_quota(cast, "h100", "a40")
    assert (step(left_open).state, pools_of(left_open)) == ("queued", ["a40"])
    assert (end_last_trial(cast, left_open).state, pools_of(left_open)) == ("running", ["a40", "a40"])
    assert (step(named).state, pools_of(named)) == ("paused", ["h100"])


def test_trials_go_on_in_the_pools_that_are_left(cast):
    cast.admin.apply(projects=[{"name": "llm", "quota": {"a40": {"guaranteed": 0}}}])
    key = create(cast.owner, ONE_AT_A_TIME)
    move_quota(cast, "h100", "a40")
    assert (end_last_trial(cast, key).state, pools_of(key)[-1]) == ("running", "a40")


def test_an_open_pool_leads_only_to_guarded_pools_that_were_approved(cast):
    cast.admin.apply(projects=[{"name": "llm", "approval": {"pools": ["h100", "a40"]}}])
    key = create(cast.owner, ONE_AT_A_TIME)
    cast.admin.expect(200, "POST", f"experiments/{key}/approve/")
    cast.admin.apply(projects=[{"name": "llm", "quota": {"a40": {"guaranteed": 0}}}])
    end_last_trial(cast, key)
    second = Workload.objects.get(as_trial__number=2)
    assert (second.pool.name, len(second.pool_ids)) == ("h100", 1)
    move_quota(cast, "h100", "a40")
    experiment = step(key)
    assert (experiment.state, pools_of(key)) == ("paused", ["h100", "h100"])
    assert "Only pool a40 could run it, and that needs approval." in experiment.reason


def test_a_fork_follows_a_renamed_pool_and_project(cast):
    body = {"config": config(project="llm", Resources={"Resource_Pool": "H100"})}
    key = cast.owner.expect(201, "POST", "experiments/", body)["id"]
    cast.admin.expect(200, "POST", "pools/h100/rename/", {"name": "hopper"})
    cast.admin.expect(200, "POST", "projects/llm/rename/", {"name": "language"})
    fork = cast.owner.expect(201, "POST", f"experiments/{key}/fork/", {})
    assert (fork["config"]["project"], pools_of(fork["id"])) == ("language", ["hopper"])
    assert not [warning for warning in fork["warnings"] if "project" in warning]
    assert "Resource_Pool: hopper" in cast.owner.browser.get(f"/experiments/{key}/fork/").text


def test_the_list_tells_an_expired_request_from_a_rejected_one(cast, monkeypatch):
    clock = Clock(monkeypatch)
    cast.admin.apply(projects=[{"name": "llm", "approval": {"above_gpus": 0, "expires_after": "1h"}}])
    expired = create(cast.owner)
    rejected = create(cast.owner)
    cast.admin.expect(200, "POST", f"experiments/{rejected}/reject/", {"comment": "No"})
    clock.advance(hours=2)
    review_requests()
    assert [step(key).shown_state for key in (expired, rejected)] == ["expired", "rejected"]
    assert ">Expired<" in cast.owner.browser.get("/experiments/").text
