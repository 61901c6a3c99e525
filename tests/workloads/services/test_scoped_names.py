"""Data sources, credentials, environments, presets and templates are named within their project or department."""

from importlib import import_module

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tenants.models import Scope
from tests.support.experiments import create, trials
from workloads.models import DataSource, Template, Workload
from workloads.services.template_references import rename_owner

SHOW = ["sh", "-c", "cat $TURNWELL_DATA_SCRATCH/owner; echo ${KEY#key-of-} $FROM"]
NAMES = {"data": "scratch", "checkpoints": "scratch", "credentials": "wandb", "environment": "train"}
ROUTES = "data-sources/scratch", "credentials/wandb", "environments/train", "presets/small", "templates/nightly"


@pytest.fixture
def equip(cast, workers):
    """Gives a department or a project one of each kind, all of which say whose they are."""

    def equip(caller, **where):
        [owner] = where.values()
        caller.expect(
            201, "POST", "credentials/", {"name": "wandb", "kind": "env", "values": {"KEY": f"key-of-{owner}"}, **where}
        )
        caller.apply(
            data_sources=[{"name": "scratch", "size": "1Gi", **where}],
            environments=[{"name": "train", "image": "train:1", "env": {"FROM": owner}, **where}],
            presets=[{"name": "small", "cpu": len(owner), **where}],
            templates=[{"name": "nightly", "workload": {"name": owner, "command": "true"}, **where}],
        )
        workers.deliver()
        [(kind, _)] = where.items()
        assert (
            caller.upload(f"data-sources/{kind}.{owner}.scratch/file/?path=owner", f"{owner} ".encode()).status_code
            == 204
        )

    return equip


def output_of(cast, workers, key):
    workers.until(key, "succeeded")
    return cast.owner.log(key).split()


def test_every_team_has_its_own_and_learns_nothing_of_anothers(cast, equip):
    equip(cast.lead, project="llm")
    for route in ROUTES:
        assert "llm" not in cast.outsider.expect(404, "GET", f"{route}/")["detail"]
    equip(cast.outsider, project="ranking")
    for route in ROUTES:
        collection, name = route.split("/")
        assert cast.lead.get(f"{route}/")["project"] == "llm"
        assert cast.outsider.get(f"{route}/")["project"] == "ranking"
        cast.outsider.expect(404, "GET", f"{collection}/llm.{name}/")
        for method in "GET", "PATCH", "DELETE":
            assert f"llm.{name}, ranking.{name}." in cast.admin.expect(409, method, f"{route}/", {})["detail"]
        assert cast.admin.get(f"{collection}/Ranking.{name}/")["project"] == "ranking"
    assert cast.lead.download("data-sources/scratch/file/?path=owner") == b"llm "
    taken = cast.lead.expect(400, "POST", "presets/", {"name": "SMALL", "project": "llm"})
    assert "is taken in project llm" in taken["detail"]
    assert cast.admin.apply(**cast.admin.get("site/"))["changes"] == []


def test_a_site_file_moves_nothing_and_an_update_moves_only_to_a_free_name(cast):
    cast.admin.apply(presets=[{"name": "small", "project": "llm", "gpus": 1}])
    applied = cast.admin.apply(
        presets=[{"name": "small", "project": "vision", "gpus": 2}, {"name": "small", "project": None, "gpus": 3}]
    )
    assert [(change["action"], change["scope"]) for change in applied["changes"]] == [
        ("preset.create", "project vision"),
        ("preset.create", "the site"),
    ]
    cast.lead.apply(presets=[{"name": "small", "gpus": 4}])  # a lead manages only one of that name
    refused = cast.head.expect(400, "POST", "site/", {"presets": [{"name": "small", "gpus": 5}]})
    assert "llm.small, vision.small" in refused["detail"]
    assert [cast.admin.get(f"presets/{owner}.small/")["gpus"] for owner in ("llm", "vision", "site")] == [4, 2, 3]

    assert (
        "taken in project vision"
        in cast.admin.expect(400, "PATCH", "presets/llm.small/", {"project": "vision"})["detail"]
    )
    assert cast.admin.expect(200, "PATCH", "presets/llm.small/", {"project": "ranking"})["gpus"] == 4
    twice = {"presets": [{"name": "a", "project": "llm"}, {"name": "A", "project": "LLM"}]}
    assert "already taken by presets.0" in cast.admin.expect(400, "POST", "site/", twice)["detail"]


def test_a_project_and_a_department_of_one_name_are_told_apart(cast):
    cast.admin.apply(
        projects=[{"name": "research", "department": "research"}],
        presets=[{"name": "small", "project": "research"}, {"name": "small", "department": "research"}],
    )
    refused = cast.admin.expect(409, "GET", "presets/research.small/")
    assert "department.research.small, project.research.small" in refused["detail"]
    assert cast.admin.get("presets/department.research.small/")["project"] is None


@pytest.mark.slow
def test_a_request_finds_the_nearest_unless_it_names_the_owner(cast, workers, equip):
    equip(cast.head, department="research")
    equip(cast.lead, project="llm")
    assert output_of(cast, workers, cast.owner.submit(command=SHOW, **NAMES)) == ["llm"] * 3
    assert output_of(cast, workers, cast.owner.submit(command=SHOW, project="vision", **NAMES)) == ["research"] * 3
    further = {field: f"research.{name}" for field, name in NAMES.items()}
    assert output_of(cast, workers, cast.owner.submit(command=SHOW, **further)) == ["research"] * 3

    def submitted(status=201, **body):
        return cast.owner.expect(status, "POST", "workloads/", body)

    nearest = submitted(template="nightly", project="llm", resources="small")
    assert (nearest["name"], nearest["resources"]["cpu"]) == ("llm", "3")
    assert submitted(template="nightly", project="vision")["name"] == "research"
    assert submitted(template="llm.nightly")["project"] == "llm"
    assert "llm.nightly, research.nightly" in submitted(400, template="nightly")["detail"]
    request = {"project": "llm", "command": "true"}
    assert "TURNWELL_DATA_SCRATCH" in submitted(400, data=["scratch", "research.scratch:/b"], **request)["detail"]
    assert "Choose one" in submitted(400, credentials=["wandb", "research.wandb"], **request)["detail"]
    assert "research.train" in submitted(400, **request | {"project": "vision", "environment": "llm.train"})["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("is_from_an_earlier_release", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_nearer_one_made_later_changes_nothing_for_submitted_work(cast, workers, equip, is_from_an_earlier_release):
    equip(cast.head, department="research")
    key = cast.owner.submit(command=SHOW, **NAMES)
    cast.owner.act("pause", key)
    if is_from_an_earlier_release:
        apps = MigrationExecutor(connection).migrate([("workloads", "0024_rename_models")]).apps
        stored = apps.get_model("workloads", "Workload").objects
        stored.update(pins={}, data=[{"source": "scratch", "path": "/data/scratch", "read_only": False}])
        import_module("workloads.migrations.0019_pin_stored_work").pin_stored_work(apps, None)
        call_command("migrate", verbosity=0)
    equip(cast.lead, project="llm")
    for route in "data-sources/research.scratch/", "credentials/research.wandb/":
        assert key in cast.head.expect(409, "DELETE", route)["detail"]
    assert "/data-sources/department.research.scratch/" in cast.owner.browser.get(f"/workloads/{key}/").text
    cast.owner.act("resume", key)
    assert output_of(cast, workers, key) == ["research"] * 3
    assert Workload.objects.get(key=key).runs.get().source.scope.name == "research"

    retry = cast.owner.act("retry", key, 201)["id"]
    for route in "data-sources/llm.scratch/", "credentials/llm.wandb/":
        cast.lead.expect(204, "DELETE", route)
    assert output_of(cast, workers, retry) == ["research"] * 3


def test_later_trials_get_what_the_first_one_got(cast, workers, equip):
    equip(cast.head, department="research")
    searcher = {"name": "random", "max_trials": 2, "max_concurrent_trials": 1}
    key = create(cast.owner, searcher, entrypoint=SHOW, turnwell=NAMES)
    equip(cast.lead, project="llm")
    assert key in cast.head.expect(409, "DELETE", "data-sources/research.scratch/")["detail"]
    workers.until(trials(cast.owner, key)[0]["id"], "succeeded")
    workers.look_at_everything()
    assert output_of(cast, workers, trials(cast.owner, key)[1]["id"]) == ["research"] * 3


def test_single_node_volumes_of_one_name_do_not_hold_each_other(cast, workers):
    volume = {"name": "scratch", "size": "1Gi", "access": "ReadWriteOnce"}
    cast.admin.apply(data_sources=[volume | {"project": project} for project in ("llm", "vision")])
    workers.deliver()
    keys = [cast.owner.submit(data="scratch"), cast.owner.submit(data="scratch", project="vision", pool="a40")]
    for key in keys:
        workers.until(key, "running")
    assert [cast.owner.workload(key)["attempts"][0]["nodes"] for key in keys] == [["h100-1"], ["a40-1"]]


def test_a_source_keeps_its_credential_when_a_nearer_one_is_made(cast):
    login = {"name": "git", "kind": "git", "server": "git.example", "username": "u", "password": "p"}
    source = {
        "name": "repo",
        "project": "llm",
        "kind": "git",
        "repository": "https://git.example/a",
        "credential": "git",
    }
    cast.admin.expect(201, "POST", "credentials/", login)
    cast.admin.apply(data_sources=[source])
    cast.lead.expect(201, "POST", "credentials/", login | {"project": "llm"})
    assert cast.admin.apply(data_sources=[source])["changes"] == []
    assert cast.admin.get("site/")["data_sources"][0]["credential"] == "site.git"
    cast.admin.apply(data_sources=[source | {"credential": "llm.git"}])
    assert DataSource.objects.get().credential.scope.name == "llm"


def test_the_pages_tell_namesakes_apart(cast, equip):
    equip(cast.head, project="llm")
    equip(cast.head, project="vision")
    browser = cast.head.browser
    assert "/presets/project.vision.small/edit/" in browser.get("/presets/").text
    assert (
        browser.post("/presets/project.vision.small/edit/", {"scope": "project:vision", "gpus": "2"}).status_code == 302
    )
    assert [cast.head.get(f"presets/{owner}.small/")["gpus"] for owner in ("llm", "vision")] == [0, 2]
    assert "taken in project llm" in browser.post("/presets/vision.small/edit/", {"scope": "project:llm"}).text
    assert browser.get("/data-sources/project.llm.scratch/").status_code == 200

    equip(cast.head, department="research")
    form = browser.get("/workloads/new/").text
    for offered in "llm.scratch", "research.wandb", "research.train", "llm.small":
        assert f'value="{offered}"' in form
    cast.head.expect(200, "PATCH", "templates/llm.nightly/", {"workload": {"environment": "train"}})
    assert "train (the project&#x27;s nearest)" in browser.get("/workloads/new/?template=llm.nightly").text


def test_a_templates_references_follow_their_owners_new_name(cast, equip):
    equip(cast.head, department="research")
    workload = {field: f"research.{name}" for field, name in NAMES.items()} | {"resources": "research.small"}
    cast.admin.apply(templates=[{"name": "tune", "project": "llm", "workload": workload | {"command": "true"}}])
    Scope.objects.filter(name="research").update(name="science")
    rename_owner(Scope.objects.get(name="science"), "research")
    assert "research" not in str(Template.objects.get(name="tune").workload)
    assert cast.owner.expect(201, "POST", "workloads/", {"template": "tune"})["env"] == {"FROM": "research"}


def test_a_change_moves_nothing_unless_its_address_names_the_owner(cast, equip):
    equip(cast.lead, project="llm")
    for route in ROUTES:
        kind, name = route.split("/")
        for place in {"project": "vision"}, {"Department": "research"}, {"project": None}:
            assert f"call it llm.{name}." in cast.admin.expect(404, "PATCH", f"{route}/", place)["detail"]
        assert cast.admin.get(f"{kind}/llm.{name}/")["project"] == "llm"
    equip(cast.head, project="vision")
    for route in ROUTES:
        assert cast.head.expect(200, "PATCH", f"{route}/", {"project": "vision", "title": "New"})["project"] == "vision"


def test_a_retry_never_gets_a_namesake_in_place_of_what_has_gone(cast, workers, equip):
    equip(cast.head, department="research")
    equip(cast.lead, project="llm")
    key = cast.owner.submit(data="scratch", checkpoints="scratch", credentials="wandb")
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    cast.admin.expect(200, "PATCH", "data-sources/llm.scratch/", {"project": "vision"})
    cast.admin.expect(204, "DELETE", "credentials/llm.wandb/")
    instead = {"data": "research.scratch", "checkpoints": "research.scratch", "credentials": "research.wandb"}
    errors = cast.owner.expect(400, "POST", f"workloads/{key}/retry/")["errors"]
    assert all(f"rerun with {name} in `{field}`" in errors[field][0] for field, name in instead.items())
    assert cast.owner.expect(400, "POST", f"workloads/{key}/rerun/", {"data": []})["errors"].keys() == {
        "checkpoints",
        "credentials",
    }
    assert "now finds another, research.wandb" in cast.owner.browser.get(f"/workloads/new/?from={key}").text
    cast.owner.expect(201, "POST", f"workloads/{key}/rerun/", instead)


def test_a_file_makes_a_site_wide_namesake_only_on_purpose(cast):
    train = {"name": "train", "image": "train:1"}
    cast.lead.apply(environments=[{**train, "project": "llm"}], presets=[{"name": "small", "project": "llm"}])
    refused = cast.admin.expect(400, "POST", "site/", {"environments": [train], "presets": [{"name": "Small"}]})
    assert refused["errors"].keys() == {"environments.0.project", "presets.0.project"}
    assert "Add `project: llm` to change that, or `project: null`" in refused["errors"]["presets.0.project"][0]
    cast.admin.apply(environments=[train, {**train, "project": "llm"}], presets=[{"name": "small", "project": None}])
    cast.admin.apply(environments=[{**train, "image": "train:2"}])
    assert [cast.admin.get(f"environments/{owner}.train/")["image"] for owner in ("site", "llm")] == [
        "train:2",
        "train:1",
    ]
    assert cast.admin.expect(200, "POST", "site/", cast.admin.get("site/"))["changes"] == []
