"""Places in line, start estimates and dry runs."""

from datetime import datetime, timedelta

import pytest

from tests.support.cast import SLEEP
from tests.support.html import compact
from workloads.models import Attempt, Workload
from workloads.models.queue import QueuePage
from workloads.scheduling import queue_positions, queue_totals
from workloads.scheduling.aggregate_snapshot import AggregatePoolSnapshot
from workloads.scheduling.snapshot import PoolSnapshot


def dry_run(caller, gpus, status=200, **fields):
    body = {"project": "llm", "command": SLEEP, "resources": {"gpus": gpus}, **fields}
    return caller.expect(status, "POST", "workloads/dry-run/", body)


def test_waiting_work_has_a_place_and_where_time_limits_allow_an_estimate(cast, workers):
    fixed = {"project": "ranking", "preemptible": False}
    workers.until(cast.outsider.submit(4, time_limit="2h", **fixed), "running")
    first, second = cast.outsider.submit(4, **fixed), cast.outsider.submit(4, **fixed)
    workers.deliver()
    queue = cast.outsider.workload(first)["queue"]
    assert (queue["pool"], queue["place"], queue["of"]) == ("h100", 1, 2)
    ends = Attempt.objects.get().started_at + timedelta(hours=2)
    assert abs(datetime.fromisoformat(queue["estimated_start"]) - ends) <= timedelta(seconds=1)
    assert cast.outsider.workload(second)["queue"] == {"pool": "h100", "place": 2, "of": 2, "estimated_start": None}
    assert "Place <b>1</b> of 2 in line for h100. Estimated start:" in compact(
        cast.outsider.browser.get(f"/workloads/{first}/").text
    )
    assert "2 of 2 in line" in cast.outsider.browser.get("/workloads/").text


def test_a_dry_run_says_start_borrow_or_wait_and_changes_nothing(cast, workers):
    assert dry_run(cast.owner, 4) == {
        "would": "start",
        "reason": "It would start now on h100-1 in pool h100.",
        "pool": "h100",
        "project": "llm",
        "preempts": 0,
        "queue": None,
        "needs_approval": False,
        "warnings": [],
    }
    borrowing = dry_run(cast.outsider, 8, project="ranking")
    assert (borrowing["would"], "borrow 4 GPUs beyond the 4 guaranteed" in borrowing["reason"]) == (
        "borrow",
        True,
    )
    approval = dry_run(cast.owner, 8)
    assert (approval["would"], approval["needs_approval"]) == ("wait", True)
    assert "at most 8 GPUs" in dry_run(cast.owner, 9, 400)["detail"]
    dry_run(cast.viewer, 1, 403)

    key = cast.outsider.submit(8, project="ranking", workers=2, name="secret plans")
    workers.until(key, "running")
    claim = dry_run(cast.owner, 4)
    assert claim["reason"] == "It would wait only for 1 workload to be preempted, and then start on h100-1."
    assert (claim["would"], claim["preempts"]) == ("wait", 1)
    waiting = dry_run(cast.outsider, 1, project="ranking")
    assert "0 GPUs are free in h100; this needs 1." in waiting["reason"]
    assert waiting["queue"]["place"] == 1
    assert dry_run(cast.owner, 1, project="vision")["preempts"] == 1  # it has a claim in its first pool
    assert dry_run(cast.owner, 0, project="vision", resources={"gpus": 0, "cpu": 11})["pool"] == "a40"
    workers.sweep()
    assert [workload.state for workload in Workload.objects.all()] == ["running"]


def test_the_form_offers_a_dry_run_and_keeps_what_was_typed(cast):
    form = {"project": "llm", "kind": "training", "command": "sleep 77", "gpus": "2", "dry_run": ""}
    page = cast.owner.browser.post("/workloads/new/", form)
    assert "It would start now on h100-1" in page.text
    assert "sleep 77" in page.text
    assert not Workload.objects.exists()


def queue_many(cast, workers, backend, counts):
    """Fills h100 with work that cannot be preempted, and queues one-GPU requests behind it."""
    for caller, project in (cast.owner, "llm"), (cast.owner, "llm"), (cast.owner, "vision"), (cast.outsider, "ranking"):
        caller.submit(4, project=project, pool="h100", preemptible=False)
    backend.settle(workers)
    for (caller, project), count in counts.items():
        body = {"project": project, "pool": "h100", "command": SLEEP, "resources": {"gpus": 1}}
        caller.expect(201, "POST", "workloads/bulk/", [body] * count)
    workers.deliver()


def test_behind_a_long_queue_a_dry_run_reads_none_of_it_and_says_much_the_same(cast, workers, backend, monkeypatch):
    queue_many(cast, workers, backend, {(cast.owner, "llm"): 30, (cast.lead, "llm"): 4, (cast.outsider, "ranking"): 12})
    requests = [
        (cast.owner, "llm"),
        (cast.lead, "llm"),
        (cast.teammate, "llm"),
        (cast.outsider, "ranking"),
        (cast.owner, "vision"),
    ]
    exact = [dry_run(caller, 1, project=project, pool="h100") for caller, project in requests]
    usage = cast.admin.get("usage/?pool=h100")["results"][0]["branches"]
    monkeypatch.setattr(queue_totals, "MAX_QUEUE_READ", 10)
    monkeypatch.setattr(PoolSnapshot, "_add_entry", None)
    monkeypatch.setattr(AggregatePoolSnapshot, "_read_unreserved_entries", None)
    assert cast.admin.get("usage/?pool=h100")["results"][0]["branches"] == usage
    for (caller, project), expected in zip(requests, exact, strict=True):
        forecast = dry_run(caller, 1, project=project, pool="h100")
        assert forecast["queue"]["place"] == pytest.approx(expected["queue"]["place"], abs=2)
        assert (forecast["reason"], forecast["queue"]["of"]) == (expected["reason"], 47)
    assert len({forecast["queue"]["place"] for forecast in exact}) >= 4


def test_a_workloads_place_is_read_from_one_page_of_the_queue(cast, workers, backend, monkeypatch):
    monkeypatch.setattr(queue_positions, "PAGE_SIZE", 3)
    queue_many(cast, workers, backend, {(cast.owner, "llm"): 8})
    assert [len(page.positions) for page in QueuePage.objects.order_by("first_id")] == [3, 3, 2]
    listed = cast.owner.get("workloads/?state=queued")["results"]
    assert [(row["queue"]["place"], row["queue"]["of"]) for row in reversed(listed)] == [(n, 8) for n in range(1, 9)]


def test_a_dry_run_reads_none_of_a_long_queue_that_a_limit_blocks(cast, workers, backend, monkeypatch):
    cast.admin.apply(projects=[{"name": "llm", "policy": {"gpus_per_person": 8}}])
    queue_many(cast, workers, backend, {(cast.owner, "llm"): 12})
    monkeypatch.setattr(queue_totals, "MAX_QUEUE_READ", 10)
    monkeypatch.setattr(PoolSnapshot, "_add_entry", None)
    assert "Its requester has 8 running or ahead in line" in dry_run(cast.owner, 1)["reason"]
    assert dry_run(cast.teammate, 1)["queue"]["place"] == 1
