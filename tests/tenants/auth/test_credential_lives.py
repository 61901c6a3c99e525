"""A credential ends no later than the right that made it, unless it is handed over."""

from datetime import timedelta

import pytest
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client
from django.utils import timezone

from events.models import Webhook
from portal.offboarding.expiry_notices import watch_credentials
from quotas.models import Cluster
from tenants.models import Account, Grant, Identity, Installation, Provider, Scope, Token
from tests.events.receivers import Receiver
from tests.support.cast import Caller
from tests.support.clock import Clock, hours_pass, in_hours
from tests.support.confirming import confirmed
from workloads.models import Viewer
from workloads.services.viewers import dismiss_viewers, viewers_in_force

LEAD = "people/lead@test.example/"
DAY = 24
PROVIDER = {"domains": "test.example", "client_id": "turnwell"}


@pytest.fixture
def receiver(cast):
    cast.admin.expect(200, "PATCH", "outbound/", {"allow": ["127.0.0.1"]})
    with Receiver() as server:
        yield server


def token_of(maker, path="tokens/", **fields):
    made = maker.expect(201, "POST", path, {"name": "made", **fields})
    caller = Caller(made["token"])
    caller.record = made
    return caller


def robot_of(maker, name="robot", role="project-admin"):
    return token_of(maker, "service-accounts/", name=name, role=role, project="llm")


def webhook_of(maker, receiver, name="hook"):
    body = {"name": name, "project": "llm", "url": f"{receiver.url}/{name}", "events": "workload.queued"}
    return maker.expect(201, "POST", "webhooks/", body)


def works(*callers):
    return [caller.call("GET", "me/").status_code == 200 for caller in callers]


def told(caller):
    return [row["detail"] for row in caller.get("notifications/")["results"][::-1] if row["kind"] == "access"]


def signed_in_days_ago(caller, days):
    values = {"issuer": "https://sso.test.example", "subject": caller.account.name}
    values["signed_in_at"] = timezone.now() - timedelta(days=days)
    Identity.objects.update_or_create(account=caller.account, defaults=values)


def test_what_a_token_makes_for_its_own_account_ends_with_it_and_the_rest_is_named(cast, receiver):
    parent = token_of(cast.lead, name="ci", expires_in="1d")
    child = token_of(parent)
    grandchild = token_of(child, expires_in="30d")
    assert child.record["expires_at"] == grandchild.record["expires_at"] == parent.record["expires_at"]
    assert (child.record["made_by"], child.record["made_with"]) == ("lead@test.example", "token ci")
    robot = robot_of(parent)
    webhook_of(child, receiver)
    kubeconfig = Viewer.objects.create(
        account=cast.lead.account,
        session_epoch=0,
        project=Scope.objects.get(name="llm"),
        cluster=Cluster.objects.get(),
        expires_at=timezone.now() + timedelta(hours=1),
        made_with_token_id=int(child.record["id"]),
    )
    assert viewers_in_force([kubeconfig]) == [kubeconfig]

    cast.lead.expect(204, "DELETE", f"tokens/{parent.record['id']}/")
    assert works(parent, child, grandchild, robot, cast.lead) == [False, False, False, True, True]
    assert viewers_in_force([kubeconfig]) == []
    assert len(cast.admin.get("audit/?action=token.revoke")["results"]) == 3
    [notice] = told(cast.lead)
    assert "still work: service account robot, webhook hook, token robot of robot." in notice


@pytest.mark.cluster
@pytest.mark.usefixtures("on_kubernetes")
def test_a_kubeconfig_ends_with_the_token_that_made_it_or_when_it_is_stopped(cast):
    maker = token_of(cast.lead, name="short", expires_in="20m")
    for caller in maker, cast.lead:
        assert caller.call("POST", "projects/llm/kubeconfig/", {"expires_in": "1h"}).status_code == 201
    first, second = Viewer.objects.order_by("pk")
    assert (first.made_with, first.expires_at) == ("token short", Token.objects.get(name="short").expires_at)
    maker.expect(204, "DELETE", "tokens/current/")
    dismiss_viewers()
    assert list(Viewer.objects.all()) == [second]
    cast.admin.expect(200, "POST", f"{LEAD}stop/", {"items": [f"kubeconfig:{second.pk}"]})
    dismiss_viewers()
    assert not Viewer.objects.exists()


def test_a_sign_in_link_ends_with_the_token_or_the_role_that_made_it(cast):
    def link_by(maker):
        return maker.expect(201, "POST", f"{LEAD}sign-in-link/")["url"].partition("?")[2]

    maker = token_of(cast.admin)
    link = link_by(maker)
    maker.expect(204, "DELETE", "tokens/current/")
    assert "has lost the access" in Client().get(f"/sign-in/?{link}").text
    grant = cast.admin.expect(201, "POST", "grants/", {"email": "head@test.example", "role": "administrator"})
    link = link_by(cast.head)
    cast.admin.expect(204, "DELETE", f"grants/{grant['id']}/")
    assert "has lost the access" in Client().get(f"/sign-in/?{link}").text


@pytest.mark.parametrize("end_tokens", [False, True])
def test_a_leaver_cannot_outlast_a_hand_over_with_the_tokens_that_they_have_seen(cast, receiver, end_tokens):
    robot = robot_of(cast.lead)
    inner = robot_of(robot, "inner")
    handed = {"to": "head@test.example", "items": ["service-account:robot"], "end_tokens": end_tokens}
    cast.admin.expect(200, "POST", f"{LEAD}hand-over/", handed)
    cast.admin.expect(200, "PATCH", LEAD, {"active": False})
    assert works(robot, inner) == [not end_tokens] * 2
    seen = [robot, inner]
    if not end_tokens:
        seen.append(token_of(robot))
        for path, body in {
            "service-accounts/": {"role": "viewer", "project": "llm"},
            "service-accounts/inner/tokens/": {},
            "webhooks/": {"project": "llm", "url": receiver.url},
        }.items():
            assert "was handed over" in seen[-1].expect(403, "POST", path, {"name": "escape", **body})["detail"]
    hours_pass(7 * DAY, Token.objects.exclude(expires_at=None), "expires_at")
    assert not any(works(*seen))
    assert works(robot_of(token_of(cast.head, "service-accounts/robot/tokens/"), "fresh")) == [True]


def test_what_a_deactivated_person_made_stops_and_those_who_can_keep_it_are_told(cast, workers, receiver):
    cast.admin.expect(201, "POST", "grants/", {"email": "outsider@test.example", "role": "administrator"})
    own = robot_of(cast.outsider, "theirs")
    leads = robot_of(cast.lead)
    seen = token_of(cast.outsider, "service-accounts/robot/tokens/")
    webhook_of(cast.outsider, receiver)
    cast.admin.expect(200, "PATCH", "people/outsider@test.example/", {"active": False})
    assert works(own, seen, leads) == [False, False, True]
    cast.owner.submit()
    workers.send()
    [unsent] = cast.lead.get("webhooks/hook/deliveries/")["results"]
    assert (receiver.calls, unsent["state"]) == ([], "failed")
    assert "who is deactivated" in cast.lead.expect(409, "POST", "webhooks/hook/test/")["detail"]
    assert "Stopped" in cast.lead.browser.get("/webhooks/").text
    watch_credentials()
    watch_credentials()
    [notice] = told(cast.lead)
    assert notice.startswith("Webhook hook of project llm has stopped. It rests on outsider@test.example")

    taken = cast.lead.expect(200, "POST", "webhooks/hook/take-over/")
    assert (taken["owner"], taken["made_by"], taken["stopped"]) == ("lead@test.example", "outsider@test.example", "")
    cast.lead.expect(202, "POST", f"webhooks/hook/deliveries/{unsent['id']}/redeliver/")
    workers.send()
    assert len(receiver.calls) == 1


def test_keys_lapse_by_default_with_notice_and_a_teams_automation_follows_a_week_later(cast, receiver):
    robot = robot_of(cast.lead)
    webhook_of(cast.lead, receiver)
    browser = cast.lead.browser
    assert cast.admin.get("access/")["keys_lapse_after"] == "30d"

    def after(days):
        signed_in_days_ago(cast.lead, days)
        watch_credentials()
        return [*works(cast.lead, robot), not cast.head.get("webhooks/hook/")["stopped"]]

    assert (after(22), told(cast.lead)) == ([True, True, True], [])
    assert (after(24), told(cast.head)) == ([True, True, True], [])
    assert "unless you sign in through SSO" in told(cast.lead)[0]
    assert "Your tokens lapse at" in cast.lead.call("GET", "projects/")["Turnwell-Warning"]
    assert after(31) == [False, True, True]
    assert "Your API tokens have lapsed" in browser.get("/notifications/").text
    assert ["will stop by" in notice for notice in told(cast.head)] == [True, True]
    assert after(38) == [False, False, False]
    assert "has not signed in through SSO since" in robot.expect(401, "GET", "me/")["detail"]
    assert after(0) == [True, True, True]


def test_the_end_of_a_role_is_announced_for_what_rests_on_it(cast):
    robot = robot_of(cast.lead)
    Grant.objects.filter(account=cast.lead.account).update(until=in_hours(3 * DAY))
    watch_credentials()
    assert told(cast.head)[0].startswith("Service account robot will stop by")
    hours_pass(3 * DAY, Grant.objects.exclude(until=None), "until")
    assert works(robot) == [False]
    assert "whose right to manage robot has ended" in cast.head.get("service-accounts/")["results"][0]["stopped"]


def test_a_persons_page_shows_all_that_is_alive_because_of_them_and_one_action_ends_it(cast, receiver):
    cast.lead.browser.post("/new/service-account/", {"name": "by-page", "scope": "project:llm", "role": "viewer"})
    robot = robot_of(cast.lead)
    inner = robot_of(robot, "inner")
    webhook_of(inner, receiver)
    path = f"/people/{cast.lead.account.pk}/"
    page = cast.admin.browser.get(path)
    assert [row.name for row in page.context["credentials"]] == ["by-page", "inner", "robot", "hook", "test"]
    for origin in "lead@test.example with a browser session", "robot with token robot", "inner with token inner":
        assert f"Made by {origin}" in page.text

    assert confirmed(cast.admin.browser, f"{path}end-access/").status_code == 302
    assert not any(works(cast.lead, robot, inner))
    assert cast.lead.browser.get("/").status_code == 302
    assert cast.admin.get("webhooks/")["results"] == []
    assert [row["kind"] for row in cast.admin.get(f"{LEAD}belongings/")["results"]] == ["role"]


def test_removing_a_service_account_from_the_members_takes_only_its_role(cast):
    robot = robot_of(cast.lead, role="viewer")
    confirmed(cast.lead.browser, f"/members/{Grant.objects.get(account__name='robot').pk}/remove/")
    assert robot.get("me/")["roles"] == []
    cast.lead.browser.post("/new/member/", {"service_account": "robot", "scope": "project:llm", "role": "viewer"})
    assert "viewer on project llm" in cast.lead.browser.get("/service-accounts/").text
    confirmed(cast.lead.browser, "/service-accounts/robot/delete/")
    assert works(robot) == [False]


def test_a_mistyped_invitation_can_be_renamed_or_deleted_and_a_used_account_cannot_be_deleted(cast):
    cast.lead.expect(201, "POST", "grants/", {"email": "nwe@test.example", "role": "viewer", "project": "llm"})
    taken = cast.admin.expect(400, "POST", "people/nwe@test.example/rename/", {"name": "owner@test.example"})
    assert "Another account has the address" in taken["detail"]
    cast.admin.expect(200, "POST", "people/nwe@test.example/rename/", {"name": "New@test.example"})
    assert Account.objects.by_former_address(["NWE@test.example"]) == {}
    cast.lead.expect(403, "DELETE", "people/new@test.example/")
    for email, is_offered in ("new@test.example", True), ("lead@test.example", False):
        page = cast.admin.browser.get(f"/people/{Account.objects.get(name=email).pk}/")
        assert ("Delete invitation" in page.text) == is_offered
    cast.admin.expect(204, "DELETE", "people/new@test.example/")
    assert "new@test.example" not in cast.admin.names("people/")
    assert "Deactivate them instead" in cast.admin.expect(409, "DELETE", LEAD)["detail"]
    assert len(cast.lead.get("me/")["roles"]) == 1


@pytest.mark.exhaustive
def test_an_upgrade_cuts_off_nothing_without_notice(cast, receiver):
    cast.admin.expect(201, "POST", "grants/", {"email": "outsider@test.example", "role": "administrator"})
    orphan = robot_of(cast.outsider, "orphan")
    healthy = robot_of(cast.lead)
    webhook_of(cast.outsider, receiver)
    cast.admin.expect(200, "PATCH", "people/viewer@test.example/", {"email": "moved@test.example"})
    signed_in_days_ago(cast.owner, 400)
    cast.admin.apply(providers=[{"name": "sso", "issuer": "https://sso.test.example", **PROVIDER}])
    Identity.objects.update(groups_at=timezone.now())  # which an access token sets too
    cast.lead.expect(201, "POST", "grants/", {"email": "tpyo@test.example", "role": "viewer", "project": "llm"})
    cast.admin.expect(200, "PATCH", "people/tpyo@test.example/", {"email": "typo@test.example"})
    Account.objects.filter(pk=cast.outsider.account.pk).update(is_active=False)  # as the last release left it
    MigrationExecutor(connection).migrate([("tenants", "0006_former_names"), ("events", "0003_notices")])
    call_command("migrate", verbosity=0)
    cache.clear()
    cast.admin.expect(200, "PATCH", "access/", cast.admin.get("access/"))  # as saving the Security page does

    watch_credentials()
    assert works(orphan, healthy, cast.owner) == [True, True, True]
    assert cast.lead.get("webhooks/hook/")["stopped"] == ""
    assert cast.lead.get("service-accounts/orphan/")["made_by"] == "outsider@test.example"
    assert Account.objects.by_former_address(["viewer@test.example", "tpyo@test.example"]).keys() == {
        "viewer@test.example"
    }
    assert not Provider.objects.get().sends_groups_at_sign_in
    assert ["will stop by" in notice for notice in told(cast.lead)] == [True, True]
    assert "Your API tokens lapse at" in told(cast.owner)[0]
    assert list(Account.objects.exclude(grace_until=None).values_list("name", flat=True)) == ["orphan"]

    for model, field in (Account, "grace_until"), (Webhook, "grace_until"), (Installation, "lapse_grace_until"):
        hours_pass(30 * DAY, model.objects.all(), field)
    cache.clear()
    assert works(orphan, healthy, cast.owner) == [False, True, False]
    assert cast.lead.get("webhooks/hook/")["stopped"]


def test_a_token_for_somebody_elses_service_account_makes_nothing_that_outlasts_its_maker(cast):
    robot_of(cast.lead)
    lent = token_of(token_of(cast.admin, "service-accounts/robot/tokens/"))
    for path, fields in ("service-accounts/", {"role": "viewer"}), ("webhooks/", {"url": "http://127.0.0.1:1"}):
        cast.admin.expect(200, "PATCH", "outbound/", {"allow": ["127.0.0.1"]})
        refused = lent.expect(403, "POST", path, {"name": "more", "project": "llm", **fields})
        assert "ends with the right of admin@test.example" in refused["detail"]
    assert works(robot_of(token_of(cast.lead, "service-accounts/robot/tokens/"), "more")) == [True]


def test_a_token_keeps_its_grace_while_its_account_is_ending_too(cast, monkeypatch):
    for email in "lead@test.example", "outsider@test.example":
        cast.admin.expect(201, "POST", "grants/", {"email": email, "role": "administrator"})
    robot_of(cast.lead)
    lent = token_of(cast.outsider, "service-accounts/robot/tokens/")
    Account.objects.filter(pk__in=[cast.lead.account.pk, cast.outsider.account.pk]).update(is_active=False)
    start = timezone.now()
    Account.objects.filter(name="robot").update(grace_until=start + timedelta(days=30))
    Token.objects.filter(name="made").update(grace_until=start + timedelta(days=30))
    clock = Clock(monkeypatch, start.isoformat())
    for day in 0, 24, 29, 31:
        clock.now = start + timedelta(days=day)
        watch_credentials()
        assert works(lent) == [day < 30], day


def test_what_a_deactivated_person_has_left_says_so(cast):
    robot_of(cast.head)
    more = {"project": "llm", "pool": "h100", "more": 1, "justification": "A deadline"}
    asked = cast.head.expect(201, "POST", "quota-requests/", more)["id"]
    cast.admin.expect(200, "PATCH", "people/head@test.example/", {"active": False})
    refused = cast.admin.expect(409, "POST", "service-accounts/robot/tokens/", {"name": "new"})["detail"]
    assert "who is deactivated. A site administrator can hand it over" in refused
    assert refused in cast.admin.browser.get("/service-accounts/robot/tokens/").text
    assert "Deactivated" in cast.admin.browser.get(f"/quota-requests/{asked}/").text
