"""The routes for what pages show or do outside the site file's entries."""

from django.utils import timezone

from core.api import BaseAPIView
from portal.api.urls import urlpatterns
from quotas.models import Cluster, Node
from tenants.models import Identity
from tests.portal.conftest import results
from tests.portal.who_may import MORE
from workloads.models import Activity, Attempt
from workloads.services import code


def test_prices_are_set_together_or_not_at_all(cast):
    refused = cast.admin.expect(400, "PATCH", "prices/", {"currency": "eur", "prices": {"h100": 2, "a4": 1}})
    assert "Did you mean 'a40'" in refused["errors"]["prices.a4"][0]
    assert cast.admin.get("prices/") == {"currency": "USD", "prices": {"h100": None, "a40": None}}
    cast.admin.expect(200, "PATCH", "prices/", {"currency": "eur", "prices": {"H100": 2.5, "a40": 1}})
    assert cast.admin.expect(200, "PATCH", "prices/", {"prices": {"a40": None}})["prices"]["a40"] is None
    assert cast.outsider.get("prices/") == {"currency": "EUR", "prices": {"h100": 2.5}}


def test_the_sites_policy_binds_everybody_until_it_is_cleared(cast):
    too_long = {"project": "llm", "command": "true", "time_limit": "3h"}
    assert cast.admin.expect(200, "PATCH", "policy/", {"max_time_limit": "2h"}) == cast.viewer.get("policy/")
    assert "2h" in cast.owner.expect(400, "POST", "workloads/", too_long)["detail"]
    cast.admin.expect(200, "PATCH", "policy/", {"max_time_limit": None})
    cast.owner.expect(201, "POST", "workloads/", too_long)


def test_the_checklist_is_hidden_and_shown_again(cast):
    for hidden in True, False:
        assert cast.admin.expect(200, "PATCH", "checklist/", {"hidden": hidden})["hidden"] is hidden
        assert (cast.admin.browser.get("/dashboard/").context["checklist"] is None) is hidden


def test_the_inbox_holds_what_the_caller_may_decide_oldest_first(cast):
    first, own, second, _ = cast.owner.submit(8), cast.lead.submit(8), cast.teammate.submit(5), cast.owner.submit(1)
    inbox = cast.lead.get("approvals/")["results"]
    assert [each["id"] for each in inbox] == [first, second]
    assert inbox[0]["effects"] == cast.lead.get(f"workloads/{first}/effect/")["effects"] != []
    assert [each["id"] for each in cast.head.get("approvals/?requester=lead@test.example")["results"]] == [own]
    assert cast.owner.get("approvals/")["results"] == []
    cast.lead.expect(201, "POST", "quota-requests/", MORE)
    assert [len(each.get("quota-requests/?to_decide=true")["results"]) for each in (cast.head, cast.lead)] == [1, 0]


def test_a_workload_gives_its_file_and_how_busy_it_is(cast, workers):
    key = cast.owner.submit(2, environment="nemo", time_limit="1h")
    again = cast.owner.expect(201, "POST", "workloads/", file := cast.viewer.get(f"workloads/{key}/document/"))
    assert cast.owner.get(f"workloads/{again['id']}/document/") == file
    assert (file["image"], file["resources"]["gpus"]) == ("nvcr.io/nvidia/nemo:25.02", 2)
    assert set(cast.owner.get(f"workloads/{key}/activity/").values()) == {None}
    workers.schedule()
    Attempt.objects.update(started_at=(now := timezone.now()))
    attempt = Attempt.objects.get(workload__key=key)
    Activity.objects.create(attempt=attempt, at=now, gpus=2, busy=0.25, mean=0.5, readings=2)
    live = cast.owner.get(f"workloads/{key}/activity/")
    assert (live["activity"]["busy"], bool(live["deadline"])) == (0.25, True)


def test_a_runs_artifacts_and_a_checkpoints_files_are_listed(cast, workers, monkeypatch):
    monkeypatch.setattr(code, "repack", lambda *_: 1)
    made = results(cast, workers)
    run = f"runs/{made['trial']}/"
    assert [each["id"] for each in cast.viewer.get(f"runs/?workload={made['trial']}")["results"]] == [made["trial"]]
    assert cast.viewer.get(run)["project"] == "llm"
    assert cast.viewer.names(f"{run}artifacts/") == ["a"]
    assert cast.owner.download(f"{run}artifact/?path=artifacts/a") == b"x"
    cast.owner.expect(404, "GET", f"{run}artifact/?path=checkpoints")
    cast.owner.expect(400, "GET", f"{run}artifact/?path=artifacts/../..")
    [file] = cast.viewer.get(f"checkpoints/{made['checkpoint']}/files/")["results"]
    assert file["path"].startswith("step-2")
    assert cast.viewer.get(f"experiments/{made['over']}/trials/1/")["id"] == made["trial"]
    cast.viewer.expect(404, "GET", f"experiments/{made['over']}/trials/99/")


def test_a_node_is_found_by_its_name_and_only_administrators_see_its_labels(cast):
    Node.objects.update(labels={"rack": "7"})
    assert [each.get("nodes/a40-1/")["labels"] for each in (cast.admin, cast.owner)] == [{"rack": "7"}, None]
    Node.objects.create(cluster=Cluster.objects.create(name="west", context="west"), name="a40-1")
    assert "default, west" in cast.admin.expect(409, "GET", "nodes/a40-1/")["detail"]
    assert cast.admin.get("nodes/a40-1/?cluster=west")["pool"] is None


def test_a_profile_has_roles_and_identity_and_built_in_roles_can_only_be_read(cast):
    Identity.objects.create(account=cast.owner.account, issuer="https://sso.example", subject="42")
    profile = cast.admin.get("people/owner@test.example/profile/")
    assert ([each["project"] for each in profile["roles"]], profile["identity"]["subject"]) == (["llm", "vision"], "42")
    assert cast.owner.get("roles/Viewer/") == {
        "name": "viewer",
        "title": "",
        "department": None,
        "permissions": ["view"],
        "built_in": True,
    }
    cast.admin.expect(404, "DELETE", "roles/viewer/")


def test_no_route_lacks_the_conventions():
    assert len(urlpatterns) > 100
    assert [str(route.pattern) for route in urlpatterns if not issubclass(route.callback.cls, BaseAPIView)] == []
