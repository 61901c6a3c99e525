"""Departments, projects and roles that end on a date."""

from datetime import timedelta

import pytest
from django.utils import timezone

from portal.ends.notices import send_end_notices
from portal.ends.sweep import end_projects
from quotas.models import Cluster
from quotas.services.nodes import record_contact
from tenants.models import Scope
from tests.support import experiments
from tests.support.cast import SLEEP
from tests.support.clock import Clock
from tests.support.confirming import effects_shown
from workloads.models import Attempt
from workloads.services.stranding import reconcile_stranded_queue

END = timezone.now().date() + timedelta(days=20)


@pytest.fixture
def clock(cast, monkeypatch):
    return Clock(monkeypatch, timezone.now().isoformat())


def set_end(caller, day, path="projects/llm/", status=200):
    return caller.expect(status, "PATCH", path, {"ends": day and str(day)})


def schedule(workers):
    record_contact(Cluster.objects.get())  # or it counts as lost, once the clock has moved
    workers.schedule()


def notices(caller):
    return [row["detail"] for row in caller.get("notifications/")["results"] if row["kind"] == "access"]


def test_only_somebody_above_moves_an_end_and_a_departments_covers_what_is_inside(cast):
    set_end(cast.lead, END, status=403)
    set_end(cast.head, END, "departments/research/", status=403)
    assert "like 2027-06-30" in set_end(cast.head, "30/06/2027", status=400)["detail"]
    set_end(cast.admin, END, "departments/research/")
    assert set_end(cast.head, "2999-01-01")["ends"] == "2999-01-01"
    assert Scope.objects.get(name="llm").earliest_end == END
    set_end(cast.head, None, "departments/research/", status=403)
    set_end(cast.admin, None, "departments/research/")
    assert str(Scope.objects.get(name="llm").earliest_end) == "2999-01-01"
    assert 'value="2999-01-01"' in cast.head.browser.get("/projects/llm/edit/").text


def test_an_earlier_end_asks_first(cast):
    cast.owner.submit()
    preview = set_end(cast.head, "2020-01-01", "projects/llm/?dry_run=true")
    assert preview["is_harmful"]
    assert "This ends project llm at once. That pauses 1 unfinished workload." in preview["effects"][0]["detail"]
    question = cast.head.browser.post("/projects/vision/edit/", {"name": "vision", "above": "research", "ends": END})
    assert f"This ends project vision at {END} 00:00 UTC." in " ".join(effects_shown(question))


def test_nothing_is_taken_or_started_after_the_end_even_before_the_sweep(cast, clock, workers):
    set_end(cast.head, END)
    body = {"project": "llm", "command": SLEEP, "resources": {"gpus": 1}}
    clock.go_to(f"{END - timedelta(days=1)}T22:00Z")
    for time_limit, is_warned in ("1h", False), ("3h", True):
        workload = cast.owner.expect(201, "POST", "workloads/", body | {"time_limit": time_limit})
        assert any("Project llm ends at" in warning for warning in workload["warnings"]) is is_warned
    clock.go_to(f"{END}T00:00Z")
    assert f"Project llm ended at {END}" in cast.owner.expect(400, "POST", "workloads/", body)["detail"]
    schedule(workers)
    assert cast.owner.workload(workload["id"])["state"] == "paused"
    assert not Attempt.objects.exists()


def test_the_end_pauses_work_and_frees_the_guarantee_until_a_later_date_brings_both_back(cast, clock, workers):
    running = cast.owner.submit()
    schedule(workers)
    waiting = cast.owner.submit()
    array = cast.owner.expect(201, "POST", "arrays/", {"project": "llm", "command": SLEEP, "array": "0-1"})["id"]
    undecided = cast.owner.submit(8)
    experiment = experiments.create(cast.owner)
    elsewhere = cast.owner.submit(project="vision")
    set_end(cast.head, END)
    clock.go_to(f"{END}T00:00Z")
    for _ in range(2):
        end_projects()
        reconcile_stranded_queue()
    states = [cast.owner.workload(key)["state"] for key in (running, waiting, array, undecided, elsewhere)]
    assert states == ["stopping", "paused", "paused", "cancelled", "queued"]
    assert Attempt.objects.get().outcome == "paused"
    assert cast.owner.get(f"experiments/{experiment}/")["state"] == "paused"
    schedule(workers)
    assert "Project llm ended" in cast.owner.act("resume", waiting, 409)["detail"]
    cast.owner.expect(409, "POST", f"experiments/{experiment}/resume/")
    for path in "/", "/projects/llm/", f"/workloads/{waiting}/":
        assert "Project llm ended" in cast.owner.browser.get(path).text
    assert cast.admin.browser.get("/dashboard/").status_code == 200

    cast.head.expect(200, "PATCH", "projects/vision/", {"quota": {"h100": {"guaranteed": 12}}})
    assert "add up to 20" in set_end(cast.head, "2999-01-01", status=400)["detail"]
    cast.head.expect(200, "PATCH", "projects/vision/", {"quota": {"h100": {"guaranteed": 4}}})
    assert set_end(cast.head, "2999-01-01")["quota"]["h100"]["guaranteed"] == 8
    assert cast.owner.act("resume", waiting)["state"] == "queued"


def test_the_same_site_file_after_the_end_changes_nothing(cast, clock):
    departments = [{"name": "research", "ends": str(END), "archived": False}]
    cast.admin.apply(departments=departments)
    exported = cast.admin.get("site/")
    clock.go_to(f"{END}T00:00Z")
    end_projects()
    assert cast.admin.get("site/") == exported
    assert cast.admin.apply(departments=departments)["changes"] == cast.admin.apply(**exported)["changes"] == []
    assert {scope.name for scope in Scope.objects.filter(has_ended=True)} == {"research", "llm", "vision"}


def test_members_and_administrators_are_told_once_at_each_stage(cast, clock):
    set_end(cast.admin, END, "departments/research/")
    set_end(cast.head, END)
    for days_left, count in (15, 0), (14, 1), (3, 1), (2, 2), (1, 2), (0, 3), (-1, 3):
        clock.go_to(f"{END - timedelta(days=days_left)}T00:00Z")
        send_end_notices()
        assert len(notices(cast.owner)) == count
    assert [len(notices(caller)) for caller in (cast.viewer, cast.head, cast.admin, cast.outsider)] == [3, 3, 3, 0]


def test_a_class_whose_roles_end_is_one_notice_to_each_administrator(cast, clock):
    roster = "outsider@test.example\nada@uni.example"
    cast.head.expect(200, "POST", "grants/import/", {"project": "llm", "roster": roster, "until": str(END)})
    for days_left, count in (15, 0), (14, 1), (13, 1), (1, 2):
        clock.go_to(f"{END - timedelta(days=days_left)}T00:00Z")
        send_end_notices()
        assert [len(notices(caller)) for caller in (cast.outsider, cast.lead, cast.owner)] == [count, count, 0]
    assert "for outsider@test.example and ada@uni.example" in notices(cast.head)[0]
    assert f"researcher in project llm only until {END} 00:00 UTC" in cast.outsider.browser.get("/").text
    clock.go_to(f"{END}T00:00Z")
    cast.outsider.expect(404, "GET", "projects/llm/")
