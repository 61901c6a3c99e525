"""Whatever can stop work, cut a guarantee or take access away first shows whom it hits."""

import re

import pytest
from django.test import Client

from tenants.models import AuditEntry, Grant, Identity, Provider, Scope, Token
from tenants.services.access import access_settings
from tests.support.clock import in_hours
from tests.support.confirming import agree, effects_shown, is_question
from tests.support.history import ran
from tests.support.workers import at_once
from workloads.models import Workload


def preview(caller, method, path, body=None):
    entries = AuditEntry.objects.count()
    reply = caller.expect(200, method, f"{path}?dry_run=true", body)
    assert (reply["dry_run"], AuditEntry.objects.count()) == (True, entries)
    assert reply["is_harmful"] == any(effect["is_harmful"] for effect in reply["effects"])
    return [effect["detail"] for effect in reply["effects"]]


def test_approving_more_in_a_fully_promised_pool_shows_whose_guarantee_shrinks(cast):
    asked = {"department": "research", "pool": "h100", "more": 16, "justification": "A deadline"}
    key = cast.head.expect(201, "POST", "quota-requests/", asked)["id"]
    [cut] = preview(cast.admin, "POST", f"quota-requests/{key}/approve/")
    assert "cuts the guarantee of product from 4 to 2, of ranking from 4 to 2" in cut

    question = cast.admin.browser.post(f"/quota-requests/{key}/approve/", {"comment": "Good <luck>"})
    assert effects_shown(question) == [cut]
    assert cast.admin.get(f"quota-requests/{key}/")["state"] == "pending"
    assert "approved" not in cast.admin.browser.get("/pools/").text
    agree(cast.admin.browser, question)
    decided = cast.admin.get(f"quota-requests/{key}/")
    assert (decided["state"], decided["comment"]) == ("approved", "Good <luck>")


def test_a_budget_that_is_spent_already_shows_what_it_stops_and_asks_again_if_that_grows(cast, workers):
    cast.owner.submit(1, name="first")
    workers.schedule()
    budget = {"gpu_hours": 0, "when_spent": "stop"}
    stop, sentence = preview(cast.head, "PATCH", "projects/llm/", {"budget": budget})
    assert stop == "This stops first (1 GPU, owner@test.example in llm), because a budget is spent."
    assert "Running work is stopped" in sentence

    form = {"above": "research", "guaranteed-h100": 8, "budget_gpu_hours": 0, "budget_when_spent": "stop"}
    question = cast.head.browser.post("/projects/llm/edit/", form)
    cast.owner.submit(1, name="second")
    workers.schedule()
    again = agree(cast.head.browser, question)
    assert "second" in effects_shown(again)[0]
    assert agree(cast.head.browser, again).status_code == 302
    assert cast.head.get("projects/llm/")["budget"]["when_spent"] == "stop"


def test_a_move_shows_what_the_project_loses_and_who_loses_it(cast):
    cast.admin.apply(data_sources=[{"name": "corpus", "department": "research", "size": "1Gi"}])
    move = {"department": "product", "quota": {"h100": {"guaranteed": 0}}}
    shown = preview(cast.admin, "PATCH", "projects/llm/", move)
    assert "After the move, project llm can no longer use data source corpus." in shown
    assert "head@test.example would lose all access to project llm." in shown

    cast.owner.submit(1, name="fit", data=[{"source": "corpus"}])
    refusal = cast.admin.expect(409, "PATCH", "projects/llm/?dry_run=true", move)["detail"]
    assert re.search("workload fit .* needs data source corpus", refusal)


def test_taking_a_role_away_shows_who_loses_what(cast):
    cast.owner.submit(1)
    grant = Grant.objects.get(account=cast.owner.account, scope__name="llm")
    shown = preview(cast.lead, "DELETE", f"grants/{grant.pk}/")
    assert shown[0] == "owner@test.example would lose all access to project llm."
    assert "They have 1 unfinished workload there." in shown[-1]

    cast.lead.expect(201, "POST", "grants/", {"email": "owner@test.example", "role": "viewer", "project": "llm"})
    assert preview(cast.lead, "DELETE", f"grants/{grant.pk}/")[0].startswith("In project llm, owner@test.example could")
    cast.viewer.expect(403, "DELETE", f"grants/{grant.pk}/?dry_run=true")


def test_a_harmless_change_is_not_asked_about_and_a_script_never_is(cast):
    assert preview(cast.head, "PATCH", "projects/llm/", {"title": "Language"}) == []
    assert not is_question(cast.head.browser.post("/new/project/", {"name": "new", "above": "research"}))
    loan = {"lender": "vision", "borrower": "llm", "pool": "h100", "gpus": 2, "ends_at": in_hours(5)}
    assert preview(cast.head, "POST", "loans/", loan) == ["In h100, this cuts the guarantee of vision from 4 to 2."]
    cast.head.expect(201, "POST", "loans/", loan)
    ran("2025-01-01T00:00Z", "2025-01-01T01:00Z")
    assert preview(cast.head, "DELETE", "projects/llm/")[0].startswith("This archives project llm.")


@pytest.mark.parametrize("query", ["dry_run=true", "dry-run=true", "dryRun=1", "dry_run=", "dry_run=1&dry_run=0"])
def test_a_dry_run_that_is_not_understood_changes_nothing(cast, query):
    key = cast.owner.submit(1)
    cast.owner.expect(400, "POST", f"workloads/{key}/cancel/?{query}")
    assert cast.owner.workload(key)["state"] == "queued"
    cast.head.call("DELETE", f"projects/vision/?{query}")
    assert cast.head.get("projects/vision/")["archived"] is False


def filled_in(browser, path, **fields):
    token = re.search('name="csrfmiddlewaretoken" value="(\\w+)"', browser.get(path).text)[1]
    return {"csrfmiddlewaretoken": token, **fields}


def test_a_reload_or_a_second_click_repeats_nothing(cast):
    browser = cast.lead.browser
    form = filled_in(browser, "/tokens/", name="deploy")
    twin = Client()
    twin.cookies = browser.cookies
    pages = at_once(lambda: browser.post("/tokens/", form), lambda: twin.post("/tokens/", form))
    pages.append(browser.post("/tokens/", form))
    assert len({page.text for page in pages}) == 1
    assert Token.objects.filter(name="deploy").count() == 1

    form = filled_in(browser, "/workloads/new/", project="llm", kind="training", command="true")
    assert browser.post("/workloads/new/", form).url == browser.post("/workloads/new/", form)["Location"]
    assert Workload.objects.count() == 1
    browser.post("/workloads/new/", filled_in(browser, "/workloads/new/", project="llm", command="true"))
    assert Workload.objects.count() == 2


def test_buttons_of_one_page_can_be_used_in_turn_and_a_refused_form_can_be_sent_again(cast):
    key = cast.owner.submit(1)
    form = filled_in(cast.owner.browser, f"/workloads/{key}/")
    for action in "pause", "resume", "pause":
        cast.owner.browser.post(f"/workloads/{key}/{action}/", form)
    assert cast.owner.workload(key)["state"] == "paused"

    form = filled_in(cast.head.browser, "/new/project/", name="ranking", above="research")
    assert cast.head.browser.post("/new/project/", form).status_code == 400
    cast.admin.expect(204, "DELETE", "projects/ranking/")
    assert cast.head.browser.post("/new/project/", form).status_code == 302


def test_deactivating_somebody_shows_the_keys_that_rest_on_them(cast):
    cast.admin.apply(outbound={"allow": ["127.0.0.1:1"]})
    cast.lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "viewer", "project": "llm"})
    cast.lead.expect(201, "POST", "webhooks/", {"name": "chat", "project": "llm", "url": "https://127.0.0.1:1/"})
    question = cast.admin.browser.post(f"/people/{cast.lead.account.pk}/deactivate/")
    assert effects_shown(question) == [
        "lead@test.example and robot would lose all access to project llm.",
        "This ends token test of lead@test.example, token robot of robot and webhook chat.",
    ]
    cast.lead.get("me/")
    agree(cast.admin.browser, question)
    cast.lead.expect(401, "GET", "me/")


def test_an_allow_list_shows_who_has_called_from_outside_it_and_a_dry_run_shuts_nobody_out(cast):
    AuditEntry.objects.create(account=cast.owner.account, address="192.0.2.7", scope=Scope.objects.site())
    [shut_out] = preview(cast.admin, "PATCH", "access/", {"allow": ["127.0.0.0/8"]})
    assert shut_out.endswith("would be refused: owner@test.example at 192.0.2.7.")
    assert access_settings().allow == []


def test_giving_a_role_an_earlier_end_is_asked_about(cast):
    grant = {"email": "owner@test.example", "role": "researcher", "until": "2990-01-01"}
    [shown] = preview(cast.lead, "POST", "grants/", grant | {"project": "llm"})
    assert "an earlier end: researcher of owner@test.example in project llm (at 2990-01-01" in shown
    question = cast.lead.browser.post("/new/member/", grant | {"scope": "project:llm"})
    assert effects_shown(question) == [shown]
    assert agree(cast.lead.browser, question).status_code == 302
    for harmless in {"until": "2991-01-01"}, {"until": None}, {"email": "new@test.example"}:
        assert preview(cast.lead, "POST", "grants/", grant | {"project": "llm"} | harmless) == []


def test_a_change_of_provider_shows_who_is_shut_out_and_sends_no_secret_back(cast):
    provider = {"name": "sso", "issuer": "https://sso.test.example", "domains": "test.example", "client_id": "x"}
    cast.admin.apply(providers=[provider])
    Identity.objects.create(account=cast.owner.account, issuer=provider["issuer"], subject="owner")
    shut_out = ["owner@test.example could no longer sign in as they do now."]
    assert preview(cast.admin, "DELETE", "providers/sso/") == shut_out
    assert preview(cast.admin, "PATCH", "providers/sso/", {"subject_claim": "oid"}) == shut_out
    assert preview(cast.admin, "PATCH", "providers/sso/", {"title": "Ours"}) == []
    browser = cast.admin.browser
    assert shut_out[0] in effects_shown(browser.post(f"/people/{cast.owner.account.pk}/reset/"))

    question = browser.post("/providers/sso/edit/", provider | {"issuer": "https://new.test", "secret_value": "s3cret"})
    assert effects_shown(question) == shut_out
    assert "s3cret" not in question.text
    assert 'type="password" id="id_secret_value" name="secret_value"' in question.text
    question.context["fields"].append(("secret_value", "s3cret"))
    assert agree(browser, question).status_code == 302
    assert Provider.objects.get(issuer="https://new.test").client_secret.reveal() == "s3cret"


def test_stopping_and_handing_over_show_what_ends(cast):
    cast.lead.expect(201, "POST", "service-accounts/", {"name": "ci", "role": "viewer", "project": "llm"})
    cast.lead.expect(
        201, "POST", "credentials/", {"name": "own", "kind": "env", "values": {"K": "v"}, "personal": True}
    )
    ends = "This ends token ci of ci"
    assert preview(cast.lead, "DELETE", f"service-accounts/ci/tokens/{Token.objects.get(name='ci').pk}/") == [
        f"{ends}."
    ]
    lead, heir = "people/lead@test.example/", {"to": "head@test.example"}
    assert preview(cast.admin, "POST", f"{lead}hand-over/", heir | {"end_tokens": True}) == [f"{ends}."]
    [later] = preview(cast.admin, "POST", f"{lead}hand-over/", heir)
    assert later.startswith(f"{ends} by ")

    [own] = [row["id"] for row in cast.admin.get(f"{lead}belongings/")["results"] if row["kind"] == "credential"]
    question = cast.admin.browser.post(f"/people/{cast.lead.account.pk}/leaving/", {"stop": "", "ticked": own})
    assert effects_shown(question) == ["This deletes credential own for good."]
    assert cast.lead.names("credentials/") == ["own"]
    agree(cast.admin.browser, question)
    assert cast.lead.names("credentials/") == []
