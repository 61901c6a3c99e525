"""Quota counts the GPUs that a project's work touches. Usage, cost and a person's limit go by each part."""

import csv
import io
import json
from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from quotas.models import Pool
from quotas.selectors.pool_state import empty_pool_state
from tests.support.clock import hours_pass
from tests.support.history import finish, ran
from workloads.models import Activity, Attempt, Workload
from workloads.scheduling.borrowing_history import load_borrowing
from workloads.selectors.borrowing import borrowed_parts

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _shared_pool(cast):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True, "price": 2}])


def start(cast, workers, *sizes):
    keys = [cast.owner.submit(size) for size in sizes]
    workers.schedule()
    return keys


def figures(cast):
    pool = cast.admin.get("usage/?pool=h100")["results"][0]
    return pool, next(branch for branch in pool["branches"] if branch["name"] == "llm")


def test_a_shared_gpu_is_used_and_measured_once_and_whole_numbers_stay_integers(cast, workers):
    start(cast, workers, 0.1, 0.2, 0.35, 2)
    Attempt.objects.exclude(gpu_index=None).update(shared_gpu="one")
    for attempt in Attempt.objects.all():
        Activity.objects.create(attempt=attempt, at=timezone.now(), gpus=attempt.gpus, busy=0.5, mean=0.5, readings=1)
    pool, llm = figures(cast)
    assert json.dumps([pool[name] for name in ("used", "free", "measured", "busy")]) == "[3, 13, 3, 1.5]"
    assert json.dumps([llm[name] for name in ("used", "spare", "borrowed")]) == "[3, 0.35, 0]"
    assert "0.35 spare" in cast.admin.browser.get("/dashboard/").text
    by_size = cast.owner.get("workloads/?ordering=-gpus")["results"]
    assert json.dumps([workload["resources"]["gpus"] for workload in by_size]) == "[2, 0.35, 0.2, 0.1]"


def test_hours_cost_and_a_budget_go_by_the_part_while_it_runs_and_afterwards(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "budget": {"gpu_hours": 100, "period": "year"}}])
    start(cast, workers, 0.25, 0.5)
    hours_pass(4, Attempt.objects.all(), "admitted_at")
    finish(Attempt.objects.get(gpu_part=50))
    total = cast.admin.get("usage/report/")["total"]
    assert [total["gpu_hours"], total["cost"]] == pytest.approx([3, 6], rel=0.01)
    [row] = csv.DictReader(io.StringIO(cast.admin.call("GET", "usage/report/export/").text))
    assert float(row["gpu_hours"]) == pytest.approx(3, rel=0.01)
    [budget] = cast.admin.get("budgets/")["results"]
    hours_this_year = (timezone.now() - datetime.fromisoformat(budget["starts_at"])) / timedelta(hours=1)
    assert budget["spent"] == pytest.approx(0.75 * min(4, hours_this_year), abs=0.02)


def test_four_quarters_are_one_gpu_of_a_persons_limit(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "policy": {"gpus_per_person": 1}}])
    start(cast, workers, 0.25, 0.25, 0.25)
    [offer] = cast.owner.get("available/?project=llm")["results"]
    assert offer["starts_now"] == 0.25
    _, fifth = start(cast, workers, 0.25, 0.25)
    workers.sweep()
    assert Attempt.objects.count() == 4
    assert "has 1 running or ahead in line; this needs 0.25." in cast.owner.workload(fifth)["reason"]


def test_a_project_at_its_limit_is_offered_what_is_left_of_its_shared_gpu(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"guaranteed": 1, "limit": 1}}}])
    start(cast, workers, 0.6)
    [offer] = cast.owner.get("available/?project=llm")["results"]
    assert (offer["starts_now"], offer["limit_left"]) == (0.4, 0)
    request = {"project": "llm", "command": "true", "resources": {"gpus": 0.4}}
    forecast = cast.owner.expect(200, "POST", "workloads/dry-run/", request)
    assert "It would share a GPU with 1 other workload of llm." in json.dumps(forecast)
    start(cast, workers, 0.5, 0.25, 0.25, 0.25, 0.25)
    _, llm = figures(cast)
    assert (llm["used"], llm["queued"]) == (1, 2)


def test_only_the_sharers_of_a_gpu_beyond_the_guarantee_borrow(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"guaranteed": 1}}}])
    start(cast, workers, 0.5, 0.5)
    assert borrowed_parts(Workload.objects.all()) == {}
    start(cast, workers, 0.25, 0.5)
    parts = borrowed_parts(Workload.objects.all())
    assert [parts[key].amount for key in sorted(parts)] == [0, 0, 0.25, 0.5]


def test_overlapping_sharers_have_borrowed_as_much_as_one_workload_with_their_gpu(cast):
    nothing = {"h100": {"guaranteed": 0}}
    projects = [{"name": name, "quota": nothing} for name in ("llm", "vision")]
    cast.admin.apply(pools=[{"name": "h100", "borrowing_half_life": "1d"}], projects=projects)
    now = timezone.now()
    Pool.objects.update(created_at=now - timedelta(days=1))
    for since, until in (9, 5), (8, 7), (6, 2):
        ran(now - timedelta(hours=since), now - timedelta(hours=until), gpu_part=25, gpu_index=0, usage_gpus=0.25)
    ran(now - timedelta(hours=9), now - timedelta(hours=2), project="vision")
    pool = Pool.objects.get(name="h100")
    state = empty_pool_state(pool)
    load_borrowing(pool, state, now)
    recent = {branch.name: branch.recent_borrowing for branch in state.branches.values()}
    assert recent["llm"] == pytest.approx(recent["vision"])
    assert recent["llm"] > 0
