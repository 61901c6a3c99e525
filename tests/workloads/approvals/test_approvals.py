import pytest

from tests.support.cast import Caller
from tests.support.workers import at_once
from workloads.models import Attempt


def test_a_request_above_the_rule_waits_and_runs_once_approved(cast, workers):
    assert cast.owner.workload(cast.owner.submit(4))["state"] == "queued"
    key = cast.owner.submit(3, workers=2)
    assert "above 4 GPUs" in workers.until(key, "awaiting_approval").reason
    assert not Attempt.objects.filter(workload__key=key).exists()

    approval = cast.lead.act("approve", key, comment="For the deadline")["approval"]
    assert (approval["decided_by"], approval["comment"]) == ("lead@test.example", "For the deadline")
    workers.until(key, "running")
    assert "Approved by lead@test.example: “For the deadline”" in cast.owner.timeline(key)


def test_a_rejected_request_is_final_and_says_why(cast):
    key = cast.owner.submit(8)
    assert "Too large" in cast.head.act("reject", key, comment="Too large")["reason"]
    for action in "approve", "reject", "revoke", "cancel":
        assert "its state is rejected" in cast.head.act(action, key, 409)["detail"]


@pytest.mark.parametrize(("who", "status"), [("owner", 403), ("teammate", 403), ("viewer", 403), ("outsider", 404)])
def test_only_an_administrator_of_the_project_decides(cast, who, status):
    key = cast.owner.submit(8)
    for action in "approve", "reject", "revoke":
        getattr(cast, who).act(action, key, status)


@pytest.mark.parametrize("who", ["lead", "admin"])
def test_nobody_approves_their_own_request(cast, who):
    caller = getattr(cast, who)
    assert "Somebody else" in caller.act("approve", caller.submit(8), 403)["detail"]


def test_a_service_account_is_no_way_to_approve_ones_own_request(cast):
    body = {"name": "bot", "role": "project-admin", "project": "llm"}
    bot = Caller(cast.lead.expect(201, "POST", "service-accounts/", body)["token"])
    second = Caller(bot.expect(201, "POST", "service-accounts/", body | {"name": "second"})["token"])
    for requester, approver in (cast.lead, bot), (bot, cast.lead), (second, bot), (cast.lead, second):
        approver.act("approve", requester.submit(8), 403)
    bot.act("approve", cast.owner.submit(8))


def test_a_departments_rule_is_decided_at_its_level(cast):
    cast.admin.expect(200, "PATCH", "departments/research/", {"approval": {"above_gpus": 6}})
    cast.lead.act("approve", cast.owner.submit(6))
    key = cast.owner.submit(7)
    cast.lead.act("approve", key, 403)
    cast.head.act("approve", key)


def test_a_retry_needs_approval_again(cast):
    key = cast.owner.submit(8)
    cast.lead.act("approve", key)
    cast.owner.act("retry", key, 409)
    cast.owner.act("cancel", key)
    again = cast.teammate.act("retry", key, 201)
    assert (again["state"], again["retry_of"], again["requester"]) == (
        "awaiting_approval",
        key,
        "teammate@test.example",
    )
    assert cast.owner.workload(key)["state"] == "cancelled"


def test_of_two_decisions_at_once_one_stands(cast):
    key = cast.owner.submit(8)
    calls = [
        lambda: cast.lead.call("POST", f"workloads/{key}/approve/").status_code,
        lambda: cast.head.call("POST", f"workloads/{key}/reject/").status_code,
    ]
    assert sorted(at_once(*calls)) == [200, 409]


def test_revoking_stops_running_work(cast, workers):
    key = cast.owner.submit(8)
    cast.lead.act("approve", key)
    workers.until(key, "running")
    cast.lead.act("reject", key, 409)
    assert cast.lead.act("revoke", key, comment="Wrong data")["state"] == "stopping"
    assert "Wrong data" in workers.until(key, "rejected").reason
    assert cast.owner.used("llm") == 0
