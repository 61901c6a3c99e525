"""Custom roles, tokens with a scope, and taking access away."""

import csv

from tests.support.cast import SLEEP, Caller
from tests.support.confirming import confirmed

OWNER = "owner@test.example"


def test_a_custom_role_gives_exactly_its_permissions_and_only_by_somebody_who_has_them(cast):
    cast.admin.apply(
        roles=[{"name": "Approver", "permissions": ["approve"]}, {"name": "auditor", "permissions": "read-audit"}]
    )
    cast.lead.expect(201, "POST", "grants/", {"email": "viewer@test.example", "role": "APPROVER", "project": "llm"})
    cast.lead.expect(403, "POST", "grants/", {"email": "viewer@test.example", "role": "auditor", "project": "llm"})
    cast.viewer.act("approve", cast.owner.submit(8))
    cast.viewer.expect(403, "POST", "workloads/", {"project": "llm", "command": SLEEP})
    assert "held 1 time" in cast.admin.expect(409, "DELETE", "roles/approver/")["detail"]
    cast.admin.expect(200, "PATCH", "roles/approver/", {"permissions": []})
    cast.viewer.act("approve", cast.owner.submit(8), 403)
    for body in {"name": "viewer"}, {"name": "root", "permissions": ["manage_site"]}:
        cast.admin.expect(400, "POST", "roles/", body)
    for method in "PATCH", "DELETE":
        assert "is built in" in cast.admin.expect(404, method, "roles/Viewer/", {})["detail"]


def test_a_token_does_no_more_than_its_scope_and_makes_no_others(cast):
    key, other = cast.owner.submit(), cast.owner.submit(project="vision")
    made = cast.admin.expect(
        201, "POST", "tokens/", {"name": "watch", "project": "llm", "role": "viewer", "expires_in": "1d"}
    )
    limited = Caller(made["token"])
    assert [row["id"] for row in limited.get("workloads/")["results"]] == [key]
    assert "a token whose scope allows it" in limited.act("cancel", key, 403)["detail"]
    limited.act("cancel", other, 404)
    limited.expect(403, "POST", "tokens/", {"name": "wider"})
    limited.expect(403, "GET", "access/")
    assert limited.names("tokens/") == ["watch"]
    assert cast.admin.get("tokens/")["results"][0]["last_used_at"]
    wider = Caller(cast.viewer.expect(201, "POST", "tokens/", {"name": "x", "role": "administrator"})["token"])
    wider.act("cancel", key, 403)


def test_a_service_accounts_tokens_are_rotated_only_by_whom_it_counts_as(cast):
    first = cast.lead.expect(201, "POST", "service-accounts/", {"name": "ci", "role": "researcher", "project": "llm"})
    cast.head.expect(403, "POST", "service-accounts/ci/tokens/", {"name": "mine"})
    cast.owner.expect(403, "GET", "service-accounts/ci/tokens/")
    second = cast.lead.expect(201, "POST", "service-accounts/ci/tokens/", {"name": "next", "expires_in": "30d"})
    [_, old] = cast.head.get("service-accounts/ci/tokens/")["results"]
    cast.head.expect(204, "DELETE", f"service-accounts/ci/tokens/{old['id']}/")
    Caller(first["token"]).expect(401, "GET", "me/")
    Caller(second["token"]).submit()


def test_s4_a_removed_member_loses_access_everywhere_and_their_queued_work_does_not_start(cast, workers):
    robot = Caller(
        cast.lead.expect(201, "POST", "service-accounts/", {"name": "ci", "role": "researcher", "project": "llm"})[
            "token"
        ]
    )
    notebook = cast.lead.submit(kind="workspace")
    workers.until(notebook, "running")
    assert cast.lead.browser.get(f"/workloads/{notebook}/").status_code == 200
    queued, kept = [cast.lead.submit(), robot.submit()], cast.owner.submit()
    cast.admin.apply(people=[{"email": "lead@test.example", "roles": []}])

    cast.lead.expect(404, "GET", f"workloads/{notebook}/logs/")
    robot.expect(401, "GET", f"workloads/{notebook}/logs/")
    assert cast.lead.browser.get(f"/workloads/{notebook}/").status_code == 404
    for key in queued:
        assert not workers.until(key, "cancelled", "may no longer submit to project llm").attempts.exists()
    workers.until(kept, "running")


def test_deactivating_ends_every_way_in_and_activating_brings_back_only_the_roles(cast):
    robot = Caller(
        cast.lead.expect(201, "POST", "service-accounts/", {"name": "ci", "role": "viewer", "project": "llm"})["token"]
    )
    link = cast.admin.expect(201, "POST", "people/lead@test.example/sign-in-link/")["url"]
    session, untouched = cast.lead.browser, Caller.named("lead").browser
    assert session.get("/").status_code == 200
    cast.head.expect(403, "PATCH", "people/lead@test.example/", {"active": False})
    assert confirmed(cast.admin.browser, f"/people/{cast.lead.account.pk}/deactivate/").status_code == 302
    for caller in cast.lead, robot:
        caller.expect(401, "GET", "me/")
    assert session.get("/").status_code == 302

    cast.admin.expect(200, "PATCH", "people/lead@test.example/", {"active": True})
    for caller in cast.lead, robot:
        caller.expect(401, "GET", "me/")
    assert (untouched.get("/").status_code, session.get(link).status_code) == (302, 400)
    assert Caller.named("lead").get("me/")["roles"]
    cast.admin.expect(409, "PATCH", "people/admin@test.example/", {"active": False})


def test_refusals_are_audited_where_they_happened_and_the_log_is_filtered_and_exported(cast):
    key = cast.owner.submit(name="=cmd()")
    cast.teammate.act("cancel", key, 403)
    cast.viewer.browser.post(f"/workloads/{key}/pause/")
    cast.outsider.expect(403, "POST", "grants/", {"email": OWNER, "role": "department-admin", "project": "ranking"})
    Caller("tw_wrong").expect(401, "GET", "me/")
    cast.admin.expect(201, "POST", "tokens/", {"name": "=1+1"})

    refusals = cast.head.get("audit/?action=access")["results"]
    assert [(row["actor"], row["project"]) for row in refusals] == [
        ("viewer@test.example", "llm"),
        ("teammate@test.example", "llm"),
    ]
    assert refusals[1]["target"] == f"POST /api/v1/workloads/{key}/cancel/"
    assert len(cast.admin.get("audit/?action=access.refuse&address=127.0.0.1&since=2020-01-01")["results"]) == 4
    assert len(cast.admin.get("audit/?action=access&department=product")["results"]) == 1
    assert cast.admin.get("audit/?until=2020-01-01")["results"] == []
    assert "since" in cast.admin.expect(400, "GET", "audit/?since=yesterday")["errors"]
    exported = cast.admin.browser.get("/audit/export/?action=token").getvalue().decode()
    rows = list(csv.DictReader(exported.splitlines()))
    assert [(row["action"], row["target"]) for row in rows] == [("token.create", "'=1+1")]
    assert "ranking" not in cast.head.download("audit/export/").decode()
