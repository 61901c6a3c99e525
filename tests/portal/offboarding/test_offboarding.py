import re
from datetime import datetime

import pytest
from django.utils import timezone

from tenants.models import Account, Scope
from tenants.services.ownership import run_as_of
from tests.support.cast import Caller
from tests.support.confirming import confirmed
from tests.support.experiments import create, trials
from tests.support.html import compact
from tests.support.waiting import eventually
from workloads.models import Attempt

LEAD = "people/lead@test.example/"
HEIR = {"to": "head@test.example"}


@pytest.fixture
def theirs(cast, workers):
    lead = cast.lead
    lead.expect(201, "POST", "credentials/", {"name": "hf", "kind": "env", "values": {"HF": "x"}, "personal": True})
    robot = lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "researcher", "project": "llm"})
    made = {"running": lead.submit(credentials=["hf"]), "workspace": lead.submit(kind="workspace")}
    made |= {"robot": Caller(robot["token"]), "asking": lead.submit(8), "search": create(lead)}
    made["robots"] = made["robot"].submit()
    for name in "running", "workspace", "robots":
        workers.until(made[name], "running")
    more = {"project": "llm", "pool": "h100", "more": 1, "justification": "Why not"}
    cast.owner.submit(8)
    return made | {"more": lead.expect(201, "POST", "quota-requests/", more)["id"]}


def kinds(cast, person=LEAD):
    return sorted(each["kind"] for each in cast.admin.get(f"{person}belongings/")["results"])


def test_all_that_is_theirs_is_listed_and_can_be_handed_over_with_nothing_disturbed(cast, workers, theirs):
    everything = ["credential", "experiment", "home", "quota-request", "role", "service-account", "token"]
    assert kinds(cast) == [*everything, *["workload"] * 4]
    page = cast.admin.browser.get(f"/people/{cast.lead.account.pk}/leaving/").text
    assert "1 request there could be decided by them." in page
    assert theirs["asking"] in page.partition("Pending approvals")[2]

    running = set(Attempt.objects.filter(ended_at=None))
    cast.admin.expect(200, "POST", f"{LEAD}hand-over/", HEIR)
    assert kinds(cast) == ["role", "token"]
    cast.lead.act("approve", theirs["asking"], 403)
    cast.admin.expect(200, "PATCH", LEAD, {"active": False})
    workers.look_at_everything()
    assert running <= set(Attempt.objects.filter(ended_at=None, outcome=""))
    for key in theirs["running"], trials(cast.head, theirs["search"])[0]["id"]:
        assert cast.head.workload(key)["requester"] == HEIR["to"]
    assert cast.head.get(f"experiments/{theirs['search']}/")["requester"] == HEIR["to"]
    assert theirs["robot"].workload(theirs["robots"])["requester"] == "robot"
    [token] = cast.head.get("service-accounts/robot/tokens/")["results"]
    assert (datetime.fromisoformat(token["expires_at"]) - timezone.now()).days == 6
    cast.head.act("pause", theirs["running"])
    workers.until(theirs["running"], "paused")
    cast.head.act("resume", theirs["running"])
    workers.until(theirs["running"], "running")


def test_stopping_everything_leaves_roles_and_home_folders_until_those_are_named(cast, workers, theirs):
    home = {"items": [f"home:{theirs['workspace']}"]}
    assert "Cancel it first" in cast.admin.expect(400, "POST", f"{LEAD}stop/", home)["detail"]
    cast.admin.expect(200, "POST", f"{LEAD}stop/", {})
    for name in "running", "workspace", "robots", "asking":
        workers.until(theirs[name], "cancelled")
    eventually(lambda: workers.look_at_everything() or kinds(cast) == ["home", "role"])
    for caller in cast.lead, theirs["robot"]:
        caller.expect(401, "GET", "me/")
    left = [each["id"] for each in cast.admin.get(f"{LEAD}belongings/")["results"]]
    cast.admin.expect(200, "POST", f"{LEAD}stop/", {"items": left})
    assert kinds(cast) == []


def test_a_hand_over_that_cannot_work_says_why_and_changes_nothing(cast, theirs):
    before = kinds(cast)
    for body, message in [
        ({"to": "outsider@test.example"}, "outsider@test.example may not submit to llm"),
        ({"to": "teammate@test.example"}, "robot (service-account:robot): teammate@test.example may not manage"),
        (HEIR | {"items": f"workload:{theirs['running']}"}, "It uses credential hf"),
        (HEIR | {"items": "workload:nothing"}, "'workload:nothing' is not lead@test.example's"),
        (HEIR | {"items": []}, "must not be empty"),
        ({"to": "lead@test.example"}, "Name somebody else"),
        ({"to": "haed@test.example"}, "Did you mean 'head@test.example'"),
    ]:
        assert message in str(cast.admin.expect(400, "POST", f"{LEAD}hand-over/", body)["errors"])
    assert kinds(cast) == before


def test_on_the_page_a_role_goes_first_so_that_its_work_can_follow(cast, theirs):
    path, ids = f"/people/{cast.lead.account.pk}/leaving/", cast.admin.get(f"{LEAD}belongings/")["results"]
    ticked = [each["id"] for each in ids if each["kind"] != "token"]
    refused = cast.admin.browser.post(path, {"ticked": ticked, "to": "nobody@test.example"})
    assert (refused.status_code, refused.text.count(" checked")) == (400, len(ticked))
    assert confirmed(cast.admin.browser, path, {"ticked": ticked, "to": "viewer@test.example"}).status_code == 302
    assert kinds(cast) == ["token"]
    assert len(cast.viewer.get("workloads/?requester=viewer@test.example")["results"]) == 4


def test_a_service_account_that_an_administrator_made_is_theirs(cast):
    cast.admin.expect(201, "POST", "service-accounts/", {"name": "ci", "role": "viewer"})
    assert "service-account" in kinds(cast, "people/admin@test.example/")


def test_a_hand_over_does_not_let_the_leaver_approve_what_they_asked_for(cast):
    body = {"name": "robot", "role": "project-admin", "project": "llm"}
    robot = Caller(cast.head.expect(201, "POST", "service-accounts/", body)["token"])
    more = {"project": "llm", "pool": "h100", "more": 1, "justification": "Why not"}
    asked = [f"quota-requests/{each.expect(201, 'POST', 'quota-requests/', more)['id']}" for each in (robot, cast.head)]
    asked.append(f"workloads/{robot.submit(8)}")
    cast.admin.expect(200, "POST", "people/head@test.example/hand-over/", {"to": "lead@test.example"})
    for path in asked:
        assert "your own request" in cast.head.expect(403, "POST", f"{path}/approve/")["detail"]


@pytest.mark.parametrize(("own", "status"), [({"uid": 1111}, 200), (None, 401)])
def test_a_token_that_the_leaver_has_seen_never_runs_as_the_heir(cast, own, status):
    body = {"name": "robot", "role": "researcher", "project": "llm"}
    robot = Caller(cast.lead.expect(201, "POST", "service-accounts/", body)["token"])
    ids = {"lead@test.example": own, HEIR["to"]: {"uid": 7777, "groups": [7]}}
    cast.admin.apply(people=[{"email": email, "run_as": run_as} for email, run_as in ids.items()])
    cast.admin.expect(200, "POST", f"{LEAD}hand-over/", HEIR)
    robot.expect(status, "GET", "me/")
    now = run_as_of(Account.objects.get(name="robot"), Scope.objects.site())
    assert (now.uid, now.groups) == ((1111, []) if own else (7777, [7]))


def test_an_heir_who_has_the_role_keeps_the_later_end(cast):
    role = {"role": "researcher", "project": "ranking"}
    for given, held, kept in (
        ("2990", None, None),
        ("2990", "2991", "2991"),
        ("2992", "2991", "2992"),
        (None, "2991", None),
    ):
        grants = [
            cast.admin.expect(201, "POST", "grants/", {"email": email, "until": year and f"{year}-01-01", **role})
            for email, year in (("lead@test.example", given), ("viewer@test.example", held))
        ]
        body = {"to": "viewer@test.example", "items": [f"role:{grants[0]['id']}"]}
        cast.admin.expect(200, "POST", f"{LEAD}hand-over/", body)
        until = cast.admin.get(f"grants/{grants[1]['id']}/")["until"]
        assert (until and until[:4]) == kept


def test_a_refused_hand_over_lists_each_problem_apart(cast):
    keys = [cast.owner.submit(name=f"run-{number}") for number in range(9)]
    ticked = [belonging["id"] for belonging in cast.admin.get("people/owner@test.example/belongings/")["results"]]
    form = {"to": "outsider@test.example", "ticked": [item for item in ticked if "workload" in item]}
    page = confirmed(cast.admin.browser, f"/people/{cast.owner.account.pk}/leaving/", form)
    assert (page.status_code, "Nothing was changed, because of 9 problems:" in page.text) == (400, True)
    assert [key for key in keys if not re.search(rf"<li>run-\d \(\S*{key}\): [^<]+</li>", compact(page.text))] == []


def test_a_handed_over_webhook_still_names_who_set_its_address(cast):
    cast.lead.expect(201, "POST", "webhooks/", {"name": "hook", "project": "llm", "url": "https://receiver.example/"})
    cast.admin.expect(200, "POST", f"{LEAD}hand-over/", HEIR)
    webhook = cast.head.get("webhooks/hook/")
    assert (webhook["owner"], webhook["made_by"]) == ("head@test.example", "lead@test.example")
    assert "set by lead@test.example" in cast.head.browser.get("/webhooks/hook/").text
