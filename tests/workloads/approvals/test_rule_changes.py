"""Rules that go by duration, and what becomes of waiting requests when the rules change."""

from tests.support.experiments import create
from tests.support.forms import send_form

HEAD, ADMIN, LEAD = (f"{name}@test.example" for name in ("head", "admin", "lead"))
NO_RULE = "it was caught by a rule that no longer applies"


def _set_rule(cast, path, rule):
    return cast.admin.expect(200, "PATCH", path, {"approval": rule})


def test_a_rule_by_duration_catches_long_work_work_without_a_limit_and_extensions(cast):
    assert _set_rule(cast, "projects/llm/", {"above_time_limit": "48h"})["approval"]["above_time_limit"] == "2d"
    long, unlimited = cast.owner.submit(time_limit="2d1h"), cast.owner.submit(0)
    assert "work longer than 2d needs it, and this could run for 2d1h" in cast.owner.workload(long)["reason"]
    assert "work longer than 2d needs it, and this has no time limit" in cast.owner.workload(unlimited)["reason"]

    short = cast.owner.submit(time_limit="1d")
    within = cast.owner.expect(200, "PATCH", f"workloads/{short}/", {"time_limit": "2d"})
    assert (within["state"], within["time_limit"], within["approval"]) == ("queued", "2d", None)
    beyond = cast.owner.expect(200, "PATCH", f"workloads/{short}/", {"time_limit": "3d"})
    assert (beyond["time_limit"], beyond["approval"]["pending_change"]) == ("2d", {"time_limit": "3d"})


def test_a_rule_by_duration_is_set_in_the_page_exported_and_only_tightened_from_inside(cast):
    send_form(cast.admin, "/departments/research/edit/", approval_above_time_limit="1 week")
    [research] = [row for row in cast.admin.get("site/")["departments"] if row["name"] == "research"]
    assert research["approval"] == {"above_time_limit": "7d"}
    cast.head.expect(200, "PATCH", "departments/research/", {"approval": {"above_time_limit": "1d"}})
    looser = cast.head.expect(403, "PATCH", "departments/research/", {"approval": {"above_time_limit": "8d"}})
    assert "was set to 7d from above" in looser["detail"]


def test_requests_stop_citing_a_rule_that_is_removed_and_go_on_waiting(cast, workers):
    key = cast.owner.submit(8)
    experiment = create(cast.owner, resources={"slots_per_trial": 8})
    extended = cast.owner.submit(8, time_limit="1h")
    cast.lead.act("approve", extended)
    cast.owner.expect(200, "PATCH", f"workloads/{extended}/", {"time_limit": "2h"})
    expires_at = cast.owner.workload(key)["approval"]["expires_at"]

    _set_rule(cast, "projects/llm/", None)
    workers.deliver()
    workload = cast.owner.workload(key)
    assert (workload["state"], workload["approval"]["expires_at"]) == ("awaiting_approval", expires_at)
    assert cast.owner.workload(extended)["approval"]["reason"] == workload["approval"]["reason"] == NO_RULE
    inbox = cast.lead.browser.get("/approvals/").text
    for text in workload["reason"], cast.owner.get(f"experiments/{experiment}/")["reason"], inbox:
        assert NO_RULE in text
        assert "above 4 GPUs" not in text
    assert cast.lead.act("approve", key)["state"] == "queued"


def test_a_request_follows_its_rule_and_passes_to_the_next_one_that_catches_it(cast):
    _set_rule(cast, "departments/research/", {"above_gpus": 6})
    key = cast.owner.submit(8)
    _set_rule(cast, "departments/research/", {"above_gpus": 7})
    approval = cast.owner.workload(key)["approval"]
    assert approval["reason"].startswith("in department research, work above 7 GPUs")
    assert approval["deciders"] == [HEAD, ADMIN]

    _set_rule(cast, "departments/research/", None)
    approval = cast.owner.workload(key)["approval"]
    assert approval["reason"].startswith("in project llm, work above 4 GPUs")
    assert approval["deciders"] == [LEAD, HEAD, ADMIN]
