import re

import pytest

from quotas.models import Window
from tests.support.clock import hours_pass, in_hours
from workloads.periodic import sweep


def window(cast, status=201, path="maintenance/", **fields):
    return cast.admin.expect(status, "POST", path, fields)


def conditions(cast):
    return {node["name"]: node["condition"] for node in cast.admin.get("nodes/")["results"] if node["pool"] == "h100"}


def attempts(cast, key):
    return [(each["nodes"], each["outcome"]) for each in cast.owner.workload(key)["attempts"]]


def test_a_drain_is_previewed_and_then_moves_work_without_spending_a_restart(cast, workers):
    key = cast.owner.submit(preemptible=False)
    workers.until(key, "running")
    preview = window(cast, 200, "maintenance/dry-run/", nodes="H100-1")
    assert [each["id"] for each in preview["stops"]] == [key]
    assert preview["effects"][1:] == [
        "1 workload of 1 owner is stopped and queued again, 1 of them not preemptible. The owners are told.",
        "That leaves pool h100 8 GPUs.",
        "Its departments are guaranteed 16, so guarantees shrink in proportion.",
    ]
    assert not Window.objects.exists()
    made = window(cast, nodes=["h100-1"], reason="New fans")
    workers.until(key, "running", "Running on h100-2")
    assert attempts(cast, key) == [(["h100-1"], "drained"), (["h100-2"], None)]
    assert "Stopped for maintenance. Node h100-1 is drained until further notice (New fans)." in cast.owner.timeline(
        key
    )
    workers.send()
    [notification] = cast.owner.get("notifications/?kind=stopped")["results"]
    assert notification["detail"].endswith("(New fans). It returns to the queue.")
    assert conditions(cast) == {"h100-1": "drained", "h100-2": "ready"}
    cast.admin.expect(200, "POST", f"maintenance/{made['id']}/end/")
    assert conditions(cast) == {"h100-1": "ready", "h100-2": "ready"}


@pytest.mark.slow
def test_a_scheduled_drain_tells_the_owners_keeps_long_work_away_and_goes_by_the_clock(cast, workers):
    endless, short = cast.owner.submit(), cast.teammate.submit(time_limit="1h")
    for key in endless, short:
        workers.until(key, "running", "h100-1")
    window(cast, nodes="h100-1", starts_at=in_hours(2), ends_at=in_hours(4))
    workers.until(endless, "running", "Node h100-1 will be drained from")
    assert sum("will be drained" in line for line in cast.owner.timeline(endless)) == 1
    assert "That stops 1 workload of yours" in cast.owner.browser.get("/").text
    assert "drained" not in cast.teammate.browser.get("/").text + cast.teammate.workload(short)["reason"]

    workers.until(cast.owner.submit(time_limit="3h"), "running", "h100-2")
    workers.until(cast.owner.submit(), "running", "h100-2")
    gang = {"project": "llm", "command": "true", "workers": 2, "resources": {"gpus": 4}}
    assert (
        "Only work whose time limit ends before" in cast.owner.expect(200, "POST", "workloads/dry-run/", gang)["reason"]
    )
    cast.teammate.act("cancel", short)
    workers.until(cast.owner.submit(4, time_limit="1h"), "running", "h100-1")

    hours_pass(3, Window.objects.all())
    workers.until(endless, "running", "Running on h100-2")
    hours_pass(2, Window.objects.all())
    assert conditions(cast)["h100-1"] == "ready"
    sweep.enforce_deadlines()
    assert [each["action"] for each in cast.admin.get("audit/?action=maintenance")["results"]] == [
        f"maintenance.{verb}" for verb in ("end", "begin", "create")
    ]


def test_a_window_that_passed_unseen_stops_nothing(cast, workers):
    workers.until(key := cast.owner.submit(), "running")
    window(cast, pool="h100", drain=True, starts_at=in_hours(1), ends_at=in_hours(2))
    hours_pass(3, Window.objects.all())
    workers.look_at_everything()
    assert (attempts(cast, key), cast.owner.workload(key)["reason"]) == ([(["h100-1"], None)], "Running on h100-1.")


def test_a_paused_pool_starts_nothing_stops_nothing_and_passes_work_on(cast, workers):
    workers.until(running := cast.owner.submit(), "running")
    made = window(cast, pool="h100", reason="Network work")
    waiting, either = cast.owner.submit(), cast.owner.submit(project="vision", pool=["h100", "a40"])
    workers.until(waiting, "queued", "Pool h100 is paused until further notice (Network work).")
    workers.until(either, "running", "a40-1")
    assert attempts(cast, running) == [(["h100-1"], None)]
    assert "Pool h100 is paused" in cast.viewer.browser.get("/workloads/").text
    cast.admin.expect(200, "POST", f"maintenance/{made['id']}/end/")
    workers.until(waiting, "running")


def test_no_start_is_promised_for_inside_a_window(cast, workers):
    cast.admin.apply(
        projects=[{"name": "llm", "approval": None}], pools=[{"name": "h100", "borrowing_half_life": "10m"}]
    )
    workers.until(cast.owner.submit(8, time_limit="2h"), "running")
    key = cast.owner.submit(8, time_limit="1h")
    workers.deliver()
    assert cast.owner.workload(key)["queue"]["estimated_start"]
    window(cast, pool="h100", drain=True, starts_at=in_hours(2.5))
    workers.deliver()
    assert cast.owner.workload(key)["queue"]["estimated_start"] is None


def test_a_time_with_an_offset_is_told_in_utc(cast):
    assert "from 2999-03-06 16:00 UTC" in window(cast, pool="h100", starts_at="2999-03-06T08:00-08:00")["detail"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "Name some nodes, or a whole pool"),
        ({"nodes": "h100-3"}, "Node 'h100-3' does not exist. Did you mean"),
        ({"nodes": "a40-1", "pool": "h100"}, "Node 'a40-1' does not exist"),
        ({"nodes": "a40-1 h100-1"}, "Make a window for each pool"),
        ({"pool": "h100", "ends_at": "2020-01-01"}, "has passed"),
    ],
)
def test_a_bad_window_is_refused(cast, fields, message):
    assert message in window(cast, 400, **fields)["detail"]


def test_the_page_makes_a_window_only_after_a_preview_of_the_same_values(cast, workers):
    workers.until(key := cast.owner.submit(), "running")
    typed = {"pool": "h100", "nodes": "h100-1", "drain": "true", "starts_at": in_hours(1)[:16]}
    preview = cast.admin.browser.post("/new/maintenance/", typed).text
    typed["seen"] = re.search(r'name="seen" value="(\w+)"', preview)[1]
    assert key in preview
    assert cast.admin.browser.post("/new/maintenance/", typed | {"nodes": "h100-2"}).status_code == 200
    assert not Window.objects.exists()
    url = cast.admin.browser.post("/new/maintenance/", typed)["Location"]
    assert (key in cast.owner.browser.get(url).text, key in cast.outsider.browser.get(url).text) == (True, False)
