"""An approval is of the revision that the approver saw, and under the present policy."""

import pytest
from django.utils import timezone

from events.services.publishing import publish_events
from experiments.models import Experiment
from experiments.services import control as experiment_control
from tests.support.experiments import create
from turnwell.errors import Forbidden
from workloads.models import Workload
from workloads.periodic.overdue import review_requests
from workloads.services import control, sharing
from workloads.specs.workloads import WorkloadChange

ADMIN, HEAD, LEAD = (f"{name}@test.example" for name in ("admin", "head", "lead"))


def _change(cast, key, **values):
    return cast.owner.expect(200, "PATCH", f"workloads/{key}/", values)


def _set(cast, path, **values):
    cast.admin.expect(200, "PATCH", path, values)


def test_a_raised_request_is_approved_only_with_its_revision(cast):
    lowered = cast.owner.submit(8, time_limit="2d")
    _change(cast, lowered, time_limit="1d")
    cast.lead.act("approve", lowered, 409, revision=1)
    cast.lead.act("approve", lowered)

    raised = cast.owner.submit(8, time_limit="1d")
    read = cast.lead.workload(raised)["revision"]
    now = _change(cast, raised, time_limit="30d", priority="high")
    assert now["approval"]["raised"]
    assert "changed since" in cast.lead.act("approve", raised, 409, revision=read)["detail"]
    refusal = cast.lead.act("approve", raised, 409)["detail"]
    assert "time limit to 30d and the priority to high" in refusal
    assert f"--revision {now['revision']}" in refusal
    assert cast.lead.act("approve", raised, revision=now["revision"])["state"] == "queued"


def test_an_extension_is_a_request_of_its_own(cast):
    key = cast.owner.submit(8, time_limit="1d")
    cast.lead.act("approve", key, revision=_change(cast, key, time_limit="2d")["revision"])
    for limits, status in (["3d"], 200), (["9d", "4d"], 200), (["5d", "6d"], 409):
        for limit in limits:
            _change(cast, key, time_limit=limit)
        cast.lead.act("approve", key, status)
    cast.lead.act("reject", key)
    for limit in "5d", "1d", "30d":  # withdrawn in between, while the approver has 5d in mind
        _change(cast, key, time_limit=limit)
    cast.lead.act("approve", key, 409)
    assert cast.owner.workload(key)["time_limit"] == "1d"


def test_the_present_policy_holds_and_the_card_shows_the_breach(cast):
    key = cast.owner.submit(8, time_limit="10d", priority="high", image="docker.io/x")
    experiment = create(cast.owner, resources={"slots_per_trial": 8})
    extended = cast.owner.submit(8, time_limit="1d")
    cast.lead.act("approve", extended)
    _change(cast, extended, time_limit="5d")
    _set(cast, "projects/llm/", policy={"max_time_limit": "2d", "priorities": "normal", "image_prefixes": "nvcr.io"})

    card = cast.lead.browser.get("/approvals/").text
    refusal = cast.lead.act("approve", key, 400)["detail"]
    for breach in "allows at most 2d", "allows only normal", "images under nvcr.io":
        assert breach in card
        assert breach in refusal
        assert breach in " ".join(cast.owner.workload(key)["warnings"])
    assert "high priority" in card
    assert "Approve</button>" not in card
    assert "at most 2d" in cast.lead.act("approve", extended, 400)["detail"]
    assert "at most 2d" in cast.lead.expect(400, "POST", f"experiments/{experiment}/approve/")["detail"]

    _set(cast, "projects/llm/", policy={"image_prefixes": None})
    _change(cast, key, time_limit="2d", priority="normal")
    assert cast.lead.act("approve", key)["state"] == "queued"


def test_a_rule_that_is_set_higher_up_meanwhile_takes_the_decision_there(cast):
    key = cast.owner.submit(8)
    _set(cast, "departments/research/", approval={"above_gpus": 6})
    assert cast.owner.workload(key)["approval"]["deciders"] == [HEAD, ADMIN]
    assert "needs approval higher up" in cast.lead.act("approve", key, 403)["detail"]
    assert "department research" in cast.head.act("approve", key)["approval"]["reason"]


def test_a_request_names_who_can_decide_it_and_when_it_expires(cast):
    workload = cast.owner.workload(cast.owner.submit(8))
    experiment = create(cast.owner, resources={"slots_per_trial": 8})
    named = f"It can be decided by {LEAD}, {HEAD} or {ADMIN}."
    assert workload["approval"]["deciders"] == [LEAD, HEAD, ADMIN]
    assert f"{named} It expires at {workload['approval']['expires_at'][:10]}" in workload["reason"]
    assert named in cast.owner.get(f"experiments/{experiment}/")["reason"]
    for page in f"/workloads/{workload['id']}/", f"/experiments/{experiment}/", "/approvals/":
        assert named in cast.owner.browser.get(page).text, page


def test_a_request_that_nobody_can_decide_says_so_at_once(cast):
    _set(cast, "departments/product/", approval={"above_gpus": 1})
    body = {"project": "ranking", "command": "true", "resources": {"gpus": 2}}
    forecast = cast.admin.expect(200, "POST", "workloads/dry-run/", body)
    made = cast.admin.expect(201, "POST", "workloads/", body)
    for reply in forecast, made:
        assert "Nobody can decide it." in reply["reason"]
        assert "Nobody else may decide requests in department product" in reply["warnings"][-1]
    assert "Nobody else may decide" in cast.admin.browser.get(f"/workloads/{made['id']}/").text
    cast.admin.expect(201, "POST", "grants/", {"email": HEAD, "role": "department-admin", "department": "product"})
    assert cast.admin.workload(made["id"])["approval"]["deciders"] == [HEAD]


def test_requests_that_expire_are_called_expired(cast):
    body = {"project": "llm", "command": "true", "resources": {"gpus": 8}}
    key = cast.owner.expect(201, "POST", "workloads/bulk/", [body] * 7)["results"][0]["id"]
    Workload.objects.update(approval_expires_at=timezone.now())
    assert "has expired" in cast.lead.act("approve", key, 409)["detail"]  # though the sweep has yet to come
    review_requests()
    publish_events()
    [told] = cast.owner.get("notifications/")["results"]
    assert told["detail"].startswith("7 requests in project llm have expired")
    assert cast.owner.workload(key)["approval"]["expired"]
    assert "has expired" in cast.lead.act("approve", key, 409)["detail"]
    assert ">Expired</span>" in cast.owner.browser.get("/workloads/").text


def test_a_former_owner_is_refused_though_the_row_was_read_before_the_hand_over(cast):
    live = cast.owner.submit()
    ended = cast.owner.submit()
    cast.owner.act("cancel", ended)
    stale = Workload.objects.select_related("requester", "project").in_bulk([live, ended], field_name="key")
    Workload.objects.update(requester=cast.teammate.account)
    former = cast.owner.principal
    for act in (
        lambda: control.cancel(former, stale[live]),
        lambda: control.pause(former, stale[live]),
        lambda: control.change(former, stale[live], WorkloadChange.parse({"priority": "low"})),
        lambda: control.keep_running(former, stale[live]),
        lambda: sharing.share(former, stale[live], ["owner@test.example"]),
        lambda: control.delete(former, stale[ended]),
    ):
        with pytest.raises(Forbidden):
            act()


def test_an_experiments_owner_is_checked_under_its_lock(cast, monkeypatch):
    experiment = Experiment.objects.get(key=create(cast.owner))
    lock = experiment_control.lock_experiment

    def lock_after_a_hand_over(key):
        Workload.objects.update(requester=cast.teammate.account)
        return lock(key)

    monkeypatch.setattr(experiment_control, "lock_experiment", lock_after_a_hand_over)
    with pytest.raises(Forbidden):
        experiment_control.cancel_experiment(cast.owner.principal, experiment)
