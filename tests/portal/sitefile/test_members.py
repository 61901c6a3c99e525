"""A department's or project's own `members`, roles that end, and what a site file's difference says."""

from datetime import timedelta

import pytest
import yaml
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from events.models import Event
from tenants.models import Account, AuditEntry, Grant, Scope
from tenants.services.members import remove_ended_roles
from tests.support.cast import Caller
from turnwell.cli.commands.site import format_difference, format_heading
from turnwell.documents import write_document

LEAD = {"email": "lead@test.example", "role": "project-admin"}
OWNER = {"email": "owner@test.example", "role": "researcher"}
PROVIDER = {"name": "campus", "kind": "oidc", "issuer": "https://id.example", "client_id": "c", "domains": "x.example"}


def roles_of(name):
    return sorted(Grant.objects.filter(account__name__startswith=f"{name}@").values_list("role", "scope__name"))


def summary(applied):
    return [(change["action"], change["target"], change["scope"]) for change in applied["changes"]]


def test_a_leads_file_changes_only_her_project_and_she_can_export_it(cast):
    cast.admin.apply(providers=[PROVIDER])
    cast.lead.expect(201, "POST", "service-accounts/", {"name": "ci", "project": "llm", "role": "researcher"})
    members = [
        LEAD,
        {"email": "outsider@test.example", "role": "viewer", "until": "2999-06-30"},
        {"group": "class-of-99", "provider": "campus", "role": "researcher"},
    ]
    applied = cast.lead.apply(projects=[{"name": "llm", "department": "research", "members": members}])
    assert [action for action, _, _ in summary(applied)] == ["role.revoke"] * 3 + ["role.grant"] * 2
    assert {scope for _, _, scope in summary(applied)} == {"project llm"}
    assert applied["is_harmful"]
    assert roles_of("owner") == [("researcher", "vision")]
    assert roles_of("outsider") == [("project-admin", "ranking"), ("viewer", "llm")]
    assert Grant.objects.filter(account__name="ci").exists()

    assert cast.lead.get("site/") == {"projects": [{"name": "llm", "members": members}]}
    assert cast.lead.get("projects/llm/")["members"] == members
    assert cast.lead.get("departments/research/")["members"] is None
    for caller in cast.lead, cast.head, cast.admin:
        assert caller.apply(**caller.get("site/"))["changes"] == []


def test_members_come_through_the_api_too_and_never_beyond_the_callers_own_rights(cast):
    made = cast.head.expect(201, "POST", "projects/", {"name": "new", "department": "research", "members": [OWNER]})
    assert made["members"] == [OWNER]
    assert cast.lead.expect(200, "PATCH", "projects/llm/", {"members": [LEAD, OWNER]})["members"] == [LEAD, OWNER]
    cast.owner.expect(403, "PATCH", "projects/llm/", {"members": [OWNER | {"role": "project-admin"}]})
    cast.lead.expect(403, "PATCH", "departments/research/", {"members": [LEAD]})
    cast.lead.expect(403, "PATCH", "projects/llm/", {"members": [LEAD], "title": "Mine"})
    cast.admin.apply(roles=[{"name": "auditor", "permissions": ["read_audit"]}])
    cast.lead.expect(403, "PATCH", "projects/llm/", {"members": [LEAD, LEAD | {"role": "auditor"}]})
    cast.outsider.expect(403, "POST", "site/", {"projects": [{"name": "llm", "members": []}]})
    assert roles_of("lead") == [("project-admin", "llm")]


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ({"role": "viewer"}, "members.1: Give either `email` or `group`"),
        (OWNER | {"role": "reseacher"}, "Did you mean 'researcher'"),
        (OWNER | {"role": "administrator"}, "is held on the whole site"),
        (OWNER | {"until": "30/06/2999"}, "members.1.until: '30/06/2999' is not a date"),
        (LEAD | {"until": "2999-01-01"}, "members.0 gives the same role with another end"),
        ({"group": "g", "role": "viewer"}, "Name the provider"),
    ],
)
def test_a_bad_member_is_named(cast, member, words):
    site = {"projects": [{"name": "llm", "members": [LEAD, member]}]}
    assert words in cast.admin.expect(400, "POST", "site/", site)["detail"]


def test_a_role_ends_at_its_time_and_last_terms_file_does_not_bring_it_back(cast, monkeypatch):
    end = timezone.now() + timedelta(days=1)
    site = {"projects": [{"name": "ranking", "members": [{**OWNER, "until": end.isoformat()}]}]}
    cast.admin.apply(**site)
    cast.owner.get("projects/ranking/")
    monkeypatch.setattr(timezone, "now", lambda: end)
    cast.owner.expect(404, "GET", "projects/ranking/")
    remove_ended_roles()
    assert AuditEntry.objects.filter(action="role.revoke", target=OWNER["email"], actor="turnwell").count() == 1
    applied = cast.admin.apply(**site)
    assert applied["changes"] == []
    assert "projects.0.members.0 gives no role" in applied["warnings"][-1]
    assert "has passed" in cast.admin.expect(400, "POST", "grants/", {**OWNER, "until": "2020-01-01"})["detail"]


def test_a_role_that_either_list_has_is_kept(cast):
    site = {
        "projects": [{"name": "ranking", "members": [OWNER]}],
        "people": [
            {"email": "lead@test.example", "roles": [{"role": "viewer", "project": "ranking"}]},
            {"email": OWNER["email"], "roles": []},
        ],
    }
    cast.admin.apply(**site)
    assert (roles_of("owner"), roles_of("lead")) == ([("researcher", "ranking")], [("viewer", "ranking")])
    assert cast.admin.apply(**site)["changes"] == []


def test_no_file_leaves_the_site_without_a_lasting_administrator(cast):
    for roles in [], [{"role": "administrator", "until": "2999-01-01"}]:
        site = {"people": [{"email": "admin@test.example", "roles": roles}]}
        assert "only administrator" in cast.admin.expect(409, "POST", "site/", site)["detail"]
    cast.admin.apply(people=[*site["people"], {"email": "head@test.example", "roles": [{"role": "administrator"}]}])
    assert Caller.named("head").principal.is_administrator


def test_an_address_that_has_changed_makes_no_second_account(cast):
    cast.admin.expect(200, "PATCH", "people/owner@test.example/", {"email": "married@test.example"})
    people = {"people": [{"email": "Owner@test.example", "roles": [{"role": "viewer"}]}]}
    for path, body in (
        ("site/", people),
        ("site/", {"projects": [{"name": "llm", "members": [OWNER]}]}),
        ("grants/", OWNER),
    ):
        assert "has changed from owner@test.example to married@" in cast.admin.expect(400, "POST", path, body)["detail"]
    refused = cast.outsider.expect(400, "PATCH", "projects/ranking/", {"members": [OWNER]})["detail"]
    assert "has changed" in refused
    assert "married" not in refused
    assert not Account.objects.filter(name=OWNER["email"]).exists()

    assert "--reuse-address" in refused
    cast.lead.expect(403, "POST", "grants/", {**OWNER, "project": "llm", "reuse_address": True})
    assert "Reuse a former address" not in cast.lead.browser.get("/new/member/").text
    form = {**OWNER, "scope": "project:llm", "reuse_address": "false"}
    assert cast.admin.browser.post("/new/member/", form).status_code == 400
    assert cast.admin.browser.post("/new/member/", form | {"reuse_address": "true"}).status_code == 302
    assert Account.objects.filter(name__in=[OWNER["email"], "married@test.example"]).count() == 2


def test_site_wide_roles_and_revocations_stand_first_and_each_names_its_scope(cast):
    site = {
        "presets": [{"name": "small", "project": "llm"}],
        "people": [
            {
                "email": "owner@test.example",
                "roles": [{"role": "researcher", "project": "llm"}, {"role": "viewer", "department": "product"}],
            },
            {
                "email": "teammate@test.example",
                "roles": [{"role": "researcher", "project": "llm"}, {"role": "researcher"}],
            },
        ],
    }
    changes = cast.admin.expect(200, "POST", "site/?dry_run=true", site)["changes"]
    assert [format_heading(change) for change in changes] == [
        "+ grant role teammate@test.example on the whole site",
        "- revoke role owner@test.example in project vision",
        "+ create preset small in project llm",
        "+ grant role owner@test.example in department product",
    ]


def test_an_export_survives_yaml_1_1_and_a_difference_names_the_keys(cast):
    variables = {"A": "no", "T": "12:30", "on": "010", "N": "1_000", "Y": "y", "KEPT": "x"}
    cast.admin.apply(
        environments=[{"name": "nemo", "env": variables}],
        templates=[{"name": "tune", "workload": {"env": variables, "workers": 2}}],
    )
    site = yaml.safe_load(write_document(cast.admin.get("site/")))
    assert cast.admin.apply(**site)["changes"] == []

    site["environments"][0]["env"] |= {"A": "secret", "NEW": "secret"}
    del site["templates"][0]["workload"]["env"]["T"]
    site["templates"][0]["workload"]["env"]["A"] = "secret"
    changes = cast.admin.apply(**site)["changes"]
    assert [list(format_difference(change["old"], change["new"])) for change in changes] == [
        ["~     env.A: another value", "+     env.NEW"],
        ["~     workload.env.A: another value", "-     workload.env.T"],
    ]
    assert "secret" not in str(changes)


def class_file(size):
    return {
        "projects": [
            {
                "name": f"team-{number}",
                "department": "research",
                "quota": {"h100": {"limit": 2}},
                "budget": {"gpu_hours": 10},
                "members": [{"email": f"student-{number}@test.example", "role": "researcher"}],
            }
            for number in range(size)
        ],
        "presets": [{"name": "small", "project": f"team-{number}", "memory": "16Gi"} for number in range(size)],
        "people": [{"email": f"student-{number}@test.example", "title": "A student"} for number in range(size)],
    }


def test_what_has_not_changed_costs_no_queries(cast):
    counts = []
    for size in 2, 12:
        cast.admin.apply(**class_file(size))
        with CaptureQueriesContext(connection) as queries:
            assert cast.admin.apply(**class_file(size))["changes"] == []
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_projects_made_in_bulk_are_like_those_made_singly(cast):
    entry = {
        "title": "A team",
        "department": "Research",
        "quota": {"H100": {"limit": 2, "weight": 0.5}, "a40": {}},
        "approval": {"pools": ["a40"]},
        "policy": {"max_time_limit": "2d"},
        "run_as": {"uid": 1200},
    }
    cast.admin.expect(201, "POST", "projects/", {"name": "singly", **entry})
    cast.admin.apply(projects=[{"name": "bulk", **entry}])

    def facts(name):
        project = Scope.objects.get(name=name)
        assert project.path == f"{project.parent.path}{project.pk}/"
        log = AuditEntry.objects.filter(scope=project).order_by("pk").values_list("action", "target", "old", "new")
        events = Event.objects.filter(scope=project).order_by("pk").values_list("type", "data")
        return str([cast.admin.get(f"projects/{name}/"), list(log), list(events)]).replace(name, "NAME")

    assert facts("bulk") == facts("singly")


def test_null_in_place_of_a_list_takes_nobodys_role(cast):
    before = cast.admin.get("grants/")
    cast.admin.apply(projects=[{"name": "llm", "members": None}])
    cast.admin.expect(200, "PATCH", "projects/llm/", {"members": None})
    cast.admin.expect(200, "PATCH", "departments/research/", {"members": None})
    assert cast.admin.get("grants/") == before
