"""Environments, presets and templates that are one person's own."""

import pytest

from tenants.models import AuditEntry
from tests.support.cast import Caller
from tests.support.experiments import create
from tests.support.forms import send_form, submit_form
from tests.support.in_process_cli import run_cli
from tests.workloads.storage.test_code import send, tar
from workloads.models import Preset, Template
from workloads.services import personal_catalog

KINDS = "environments", "presets", "templates"


def make(caller, kind, name, **fields):
    return caller.expect(201, "POST", f"{kind}/", {"name": name, "personal": True, **fields})


def submit(caller, status=201, **fields):
    return caller.expect(status, "POST", "workloads/", {"project": "llm", **fields})


def test_a_researcher_makes_uses_changes_and_deletes_their_own(cast):
    make(cast.owner, "environments", "mine", image="mine:1", command="echo mine")
    make(cast.owner, "presets", "mine", gpus=2, memory="16GB")
    make(cast.owner, "templates", "mine", workload={"environment": "mine", "resources": "personal.mine"})
    for project in "llm", "vision":
        made = submit(cast.owner, template="mine", project=project)
        assert (made["image"], made["environment"]) == ("mine:1", "personal.mine")
        assert (made["resources"]["gpus"], made["resources"]["memory"]) == (2, "16G")
    for kind in KINDS:
        assert cast.owner.names(f"{kind}/?personal=true") == ["mine"]
        changed = cast.owner.expect(200, "PATCH", f"{kind}/mine/", {"title": "New"})
        assert (changed["title"], changed["personal"]) == ("New", True)
        assert "is taken" in cast.owner.expect(400, "POST", f"{kind}/", {"name": "MINE", "personal": True})["detail"]
        cast.owner.expect(204, "DELETE", f"{kind}/personal.mine/")
    entry = AuditEntry.objects.get(action="environment.create", actor="owner@test.example")
    assert (entry.target, entry.new, entry.scope.kind) == ("personal.mine", {}, "site")


def test_nobody_else_sees_uses_or_changes_one(cast):
    for kind in KINDS:
        make(cast.owner, kind, "hush", project="llm")
        for other in cast.teammate, cast.admin:
            assert "hush" not in other.names(f"{kind}/")
            assert "hush" not in other.browser.get(f"/{kind}/").text
            assert "'hush'" not in other.expect(404, "GET", f"{kind}/hus/")["detail"]
            for name in "hush", "personal.hush", "llm.hush":
                other.expect(404, "DELETE", f"{kind}/{name}/")
    for fields in {"environment": "hush"}, {"resources": "personal.hush"}, {"template": "hush"}:
        assert "does not exist" in submit(cast.teammate, 400, command="true", **fields)["detail"]
    make(cast.teammate, "presets", "hush", project="llm")
    cast.lead.expect(201, "POST", "presets/", {"name": "hush", "project": "llm"})


def test_a_bare_name_means_the_shared_one_and_says_so(cast):
    make(cast.owner, "environments", "nemo", image="mine:1", command="true", project="llm")
    made = submit(cast.owner, environment="nemo")
    assert (made["image"], made["environment"]) == ("nvcr.io/nvidia/nemo:25.02", "nemo")
    assert "Write personal.nemo for yours" in made["warnings"][0]
    assert submit(cast.owner, environment="shared.nemo")["warnings"] == []
    assert submit(cast.owner, environment="personal.nemo")["image"] == "mine:1"
    assert "personal.nemo, site.nemo" in cast.owner.expect(409, "DELETE", "environments/nemo/")["detail"]
    elsewhere = submit(cast.owner, 400, environment="personal.nemo", project="vision")
    assert "is for project llm, and not for project vision" in elsewhere["detail"]


def test_a_bare_name_means_the_shared_template_also_without_a_project(cast, live_server):
    cast.admin.apply(templates=[{"name": "tune", "project": "llm", "workload": {"command": "echo shared"}}])
    make(cast.owner, "templates", "tune", project="llm", workload={"command": "echo mine"})
    made = cast.owner.expect(201, "POST", "workloads/", {"template": "tune"})
    assert (made["command"], "Write personal.tune for yours" in made["warnings"][0]) == (["echo", "shared"], True)
    assert cast.owner.expect(201, "POST", "workloads/", {"template": "personal.tune"})["command"] == ["echo", "mine"]
    printed = run_cli(live_server, cast.owner, "run", "--template", "tune", "--dry-run", "--", "true")
    assert "Write personal.tune for yours" in printed


def test_a_personal_environment_is_no_default_of_a_search(cast, workers):
    make(cast.owner, "environments", "default", image="mine:1")
    create(cast.owner)
    workers.schedule()
    assert {workload["image"] for workload in cast.owner.get("workloads/")["results"]} == {""}


def test_the_projects_policy_and_approval_rules_bind_them(cast):
    cast.admin.apply(projects=[{"name": "llm", "policy": {"image_prefixes": ["nvcr.io/"], "max_time_limit": "1h"}}])
    make(cast.owner, "environments", "wild", image="elsewhere.example/x:1", command="true")
    make(cast.owner, "templates", "long", workload={"environment": "nemo", "time_limit": "1w"})
    make(cast.owner, "presets", "big", gpus=8)
    assert submit(cast.owner, 400, environment="wild")["errors"].keys() == {"image"}
    assert submit(cast.owner, 400, template="long")["errors"].keys() == {"time_limit"}
    assert submit(cast.owner, environment="nemo", resources="big")["state"] == "awaiting_approval"


def test_who_may_make_one_and_how_many(cast, monkeypatch):
    body = {"name": "x", "personal": True}
    cast.viewer.expect(403, "POST", "presets/", body)
    cast.teammate.expect(400, "POST", "presets/", body | {"project": "ranking"})
    assert "`personal: true`" in cast.owner.expect(403, "POST", "presets/", {"name": "x"})["detail"]
    make(cast.owner, "presets", "x")
    cast.owner.expect(403, "PATCH", "presets/h100-8g/", {"gpus": 1})
    assert "stays personal" in cast.owner.expect(400, "PATCH", "presets/personal.x/", {"personal": False})["detail"]
    limited = Caller(cast.owner.expect(201, "POST", "tokens/", {"name": "ci", "project": "llm"})["token"])
    limited.expect(403, "DELETE", "presets/x/")
    monkeypatch.setattr(personal_catalog, "MAX_PERSONAL_ITEMS", 1)
    assert "the limit" in cast.owner.expect(400, "POST", "presets/", body | {"name": "y"})["detail"]


def test_a_site_file_neither_holds_nor_touches_them(cast):
    before = cast.admin.get("site/")
    for kind in KINDS:
        make(cast.admin, kind, "mine", project="llm", title="Own")
    assert cast.admin.get("site/") == before
    cast.admin.apply(**{kind: [{"name": "mine", "title": "Shared"}] for kind in KINDS})
    assert [cast.admin.get(f"{kind}/personal.mine/")["title"] for kind in KINDS] == ["Own"] * 3
    refused = cast.admin.expect(400, "POST", "site/", {"presets": [{"name": "mine", "personal": True}]})
    assert refused["errors"].keys() == {"presets.0.personal"}


def test_they_stand_in_no_administrators_way(cast):
    cast.admin.apply(projects=[{"name": "typo", "department": "research"}])
    make(cast.head, "templates", "mine", project="typo", workload={"environment": "nemo", "project": "typo"})
    cast.admin.expect(204, "DELETE", "environments/nemo/")
    cast.admin.expect(204, "DELETE", "projects/typo/")
    assert cast.head.get("templates/mine/")["department"] == "research"


def test_others_who_run_it_again_get_its_values_and_never_a_namesake(cast):
    make(cast.owner, "environments", "mine", image="owners:1", command="true")
    make(cast.teammate, "environments", "mine", image="teammates:1", command="true")
    key = submit(cast.owner, environment="mine")["id"]
    assert submit_form(cast.teammate, f"from={key}")["image"] == "owners:1"
    assert cast.owner.browser.get(f"/workloads/new/?from={key}").context["form"]["environment"].value().endswith("mine")
    send_form(cast.lead, f"/new/template/?from={key}", name="ours")
    assert submit(cast.teammate, template="ours")["image"] == "owners:1"


def test_a_researcher_saves_a_workload_with_its_code_as_their_template(cast):
    code = send(cast.owner, tar(("train.py", b"x"))).json()["id"]
    key = cast.owner.submit(code=code)
    assert f"/new/template/?from={key}" in cast.owner.browser.get(f"/workloads/{key}/").text
    assert send_form(cast.owner, f"/new/template/?from={key}", name="again").status_code == 302
    assert send_form(cast.owner, "/templates/personal.again/edit/", title="Again").status_code == 302
    template = Template.objects.get()
    assert (template.owner, template.code.key, template.title) == (cast.owner.account, code, "Again")
    assert "?template=personal.again" in cast.owner.browser.get("/templates/").text
    assert submit_form(cast.owner, "template=personal.again")["code"] == cast.owner.workload(key)["code"]
    cast.owner.browser.post("/templates/personal.again/delete/")
    assert not Template.objects.exists()


@pytest.mark.parametrize("words", [["h100-8g", "--personal"], ["personal.h100-8g"]])
def test_the_command_line_keeps_ones_own_apart_from_a_shared_namesake(cast, live_server, words):
    assert "is made" in run_cli(live_server, cast.admin, "preset", "set", *words, "gpus=1")
    assert "is saved" in run_cli(live_server, cast.admin, "preset", "set", *words, "gpus=2")
    assert list(Preset.objects.order_by("pk").values_list("gpus", "owner")) == [(8, None), (2, cast.admin.account.pk)]
    assert "personal" in run_cli(live_server, cast.admin, "preset", "list")
