import pytest

from portal.models import SiteFileRecord
from tenants.models import Scope
from tests.portal.sitefile.test_export import EVERYTHING
from tests.support.cast import Caller
from tests.support.site_files import apply_files, check, differences, prune

pytestmark = pytest.mark.slow

SPEECH = {"name": "speech", "department": "research", "quota": {"h100": {"limit": 2}}}
WITH_SPEECH = {"site.yaml": {"projects": [SPEECH]}}
EMPTY = {"site.yaml": {}}


@pytest.mark.exhaustive
def test_a_revert_removes_every_kind_of_thing_but_volumes_and_clusters(cast):
    cast.admin.expect(201, "POST", "secrets/", {"name": "kept", "value": "hidden"})
    cast.admin.expect(201, "POST", "secrets/", {"name": "hook", "value": "https://hooks.example/hidden"})
    before = cast.admin.get("site/")
    files = {"site.yaml": EVERYTHING}
    apply_files(cast.admin, files)
    applied = cast.admin.get("site/")
    assert check(cast.admin, files, prune=True)["differences"] == []
    assert check(cast.admin, {"all.yaml": cast.admin.get("site/?full=true")})["differences"] == []
    rehearsal = prune(cast.admin, EMPTY, dry_run=True)
    assert cast.admin.get("site/") == applied

    result = prune(cast.admin, EMPTY)
    assert len(result["changes"]) == len(rehearsal["changes"])
    assert any("it can hold files" in warning and "disk" in warning for warning in result["warnings"])
    after = cast.admin.get("site/")
    assert [source["name"] for source in after.pop("data_sources")] == ["disk"]
    assert after["clusters"].pop()["name"] == "west"
    for section in "departments", "projects":
        after[section] = [entry for entry in after[section] if not entry.get("archived")]
    assert after == before
    assert not check(cast.admin, EMPTY, prune=True)["differs"]


def test_what_a_file_adds_to_something_made_by_hand_is_undone_and_the_rest_stays(cast):
    before = cast.admin.get("site/")
    llm = {"name": "llm", "quota": {"h100": {"limit": 10}, "a40": {}}, "policy": {"max_time_limit": "1d"}}
    roles = [{"role": "viewer", "project": "llm"}, {"role": "viewer"}]
    apply_files(
        cast.admin, {"./site.yaml": {"projects": [llm], "people": [{"email": "viewer@test.example", "roles": roles}]}}
    )
    assert apply_files(cast.admin, EMPTY)["changes"] == []
    assert differences(cast.admin, EMPTY, prune=True) == {
        ("project llm", "quota.h100.limit"),
        ("project llm", "quota.a40"),
        ("project llm", "policy.max_time_limit"),
        ("role viewer of viewer@test.example on the site", ""),
    }
    assert "no file of these made it: project llm" in " ".join(prune(cast.admin, EMPTY)["warnings"])
    assert cast.admin.get("site/") == before
    assert not SiteFileRecord.objects.exists()


TERM = {"first_day": "2027-01-01", "last_day": "2027-03-31"}


@pytest.mark.parametrize(("by_hand", "in_file"), [({"period": "year"}, TERM), (TERM, {"period": "year"})])
def test_a_revert_gives_a_budget_its_former_period(cast, by_hand, in_file):
    cast.admin.apply(projects=[{"name": "llm", "budget": {"gpu_hours": 100, **by_hand}}])
    before = cast.admin.get("projects/llm/")["budget"]
    apply_files(cast.admin, {"site.yaml": {"projects": [{"name": "llm", "budget": in_file}]}})
    prune(cast.admin, EMPTY)
    assert cast.admin.get("projects/llm/")["budget"] == before


def test_of_projects_that_are_pruned_together_only_the_unused_are_deleted(cast):
    names = "unused", "speech", "owning", "joined"
    apply_files(cast.admin, {"site.yaml": {"projects": [SPEECH | {"name": name} for name in names]}})
    cast.admin.act("cancel", cast.admin.submit(project="speech"))
    cast.admin.apply(
        presets=[{"name": "own", "project": "owning"}],
        people=[{"email": "new@test.example", "roles": [{"role": "viewer", "project": "joined"}]}],
    )
    prune(cast.admin, EMPTY)
    assert dict(Scope.objects.filter(name__in=names).values_list("name", "archived")) == dict.fromkeys(names[1:], True)


def test_a_role_on_a_deleted_project_is_reported_in_that_project(cast):
    members = [{"email": "new@test.example", "role": "researcher"}]
    apply_files(cast.admin, {"site.yaml": {"projects": [SPEECH | {"members": members}]}})
    scopes = {change["action"]: change["scope"] for change in prune(cast.admin, EMPTY)["changes"]}
    assert (scopes["role.revoke"], scopes["project.delete"]) == ("project speech", "department research")


def test_work_refuses_a_prune_and_history_is_archived_until_the_file_holds_it_again(cast):
    apply_files(cast.admin, WITH_SPEECH)
    key = cast.admin.submit(project="speech")
    assert key in prune(cast.admin, EMPTY, status=409)["detail"]
    without_quota = {"site.yaml": {"projects": [{"name": "speech", "department": "research"}]}}
    assert "a prune stops no work" in prune(cast.admin, without_quota, status=409)["detail"]
    cast.admin.act("cancel", key)
    assert any(warning.startswith("Archived") for warning in prune(cast.admin, EMPTY)["warnings"])
    assert cast.admin.get("projects/speech/")["archived"]
    assert ("project speech", "archived") in differences(cast.admin, WITH_SPEECH)
    apply_files(cast.admin, {"other.yaml": {"projects": [SPEECH]}})
    assert not cast.admin.get("projects/speech/")["archived"]
    assert cast.admin.workload(key)["project"] == "speech"


def test_a_role_is_not_pruned_from_under_waiting_work_or_from_the_last_administrator(cast):
    def person(**role):
        return {"site.yaml": {"people": [{"email": "new@test.example", "roles": [role]}]}}

    apply_files(cast.admin, person(role="researcher", project="llm"))
    new = Caller.named("new")
    key = new.submit()
    assert key in prune(cast.admin, EMPTY, status=409)["detail"]
    new.act("cancel", key)
    apply_files(cast.admin, person(role="administrator"))
    new.apply(people=[{"email": "admin@test.example", "roles": []}])
    assert "only administrator" in prune(new, EMPTY, status=409)["detail"]


def test_an_entry_can_move_and_be_renamed_and_goes_with_its_file(cast):
    apply_files(cast.admin, {"site/a.yaml": {"projects": [SPEECH]}})
    apply_files(cast.admin, {"site/b.yaml": {"projects": [SPEECH]}})
    assert prune(cast.admin, {"site/a.yaml": {}})["changes"] == []
    cast.admin.expect(200, "POST", "projects/speech/rename/", {"name": "voice"})
    cast.admin.expect(200, "POST", "pools/h100/rename/", {"name": "big"})
    prune(cast.admin, {"site/c.yaml": {"projects": [{"name": "voice", "department": "research"}]}}, folders=["site/"])
    assert cast.admin.get("projects/voice/")["quota"] == {}
    assert prune(cast.admin, {"site/a.yaml": {}})["other_files"] == ["site/c.yaml"]
    assert "folders.0" in prune(cast.admin, EMPTY, folders=["site"], status=400)["errors"]
    prune(cast.admin, {"site/a.yaml": {}}, folders=["site"])
    assert "voice" not in cast.admin.names("projects/")


def test_files_of_one_name_in_two_branches_or_repositories_are_two_files(cast):
    apply_files(cast.head, WITH_SPEECH)
    apply_files(cast.outsider, {"site.yaml": {"presets": [{"name": "own", "project": "ranking"}]}})
    presets = {"site.yaml": {"presets": [{"name": "shared"}]}}
    apply_files(cast.admin, presets, repository="git.example/a")
    assert prune(cast.admin, EMPTY, repository="git.example/b")["changes"] == []
    assert prune(cast.admin, EMPTY)["changes"] == []
    assert [change["target"] for change in prune(cast.outsider, EMPTY)["changes"]] == ["own"]
    assert "speech" in cast.admin.names("projects/")
    prune(cast.head, EMPTY)
    assert "speech" not in cast.admin.names("projects/")
    assert "shared" in cast.admin.names("presets/")


@pytest.mark.exhaustive
def test_a_department_and_a_pool_stay_for_what_was_made_in_them_by_hand(cast):
    pool = {"name": "t4", "node": {"gpus": 1}}
    apply_files(cast.admin, {"site.yaml": {"pools": [pool], "departments": [{"name": "arts", "quota": {"t4": {}}}]}})
    cast.admin.expect(201, "POST", "projects/", {"name": "own", "department": "arts"})
    assert prune(cast.admin, EMPTY)["changes"] == []
    assert not check(cast.admin, EMPTY, prune=True)["differs"]
    cast.admin.expect(204, "DELETE", "projects/own/")
    prune(cast.admin, EMPTY)
    assert "t4" not in cast.admin.names("pools/")
    assert "arts" not in cast.admin.names("departments/")
