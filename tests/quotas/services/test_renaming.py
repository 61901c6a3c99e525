"""Renaming, deleting and archiving departments, projects and pools."""

import pytest

from quotas.models import Node, Pool
from tenants.models import Scope
from tests.support.cast import python
from tests.support.clock import in_hours
from tests.support.confirming import agree, effects_shown
from tests.support.experiments import create, trials
from tests.support.history import ran
from workloads.lifecycle.dispatch import installation_key, namespace_of
from workloads.models import Workload

JANUARY = "2025-01-01T00:00Z", "2025-01-01T10:00Z"
REPORT = "usage/report/?since=2025-01-01&until=2025-02-01"


def rename(caller, kind, old, new, status=200):
    return caller.expect(status, "POST", f"{kind}s/{old}/rename/", {"name": new})


def hours_by(caller, dimension, query=""):
    return {row["name"]: row["gpu_hours"] for row in caller.get(f"{REPORT}&by={dimension}{query}")["rows"]}


@pytest.mark.slow
def test_running_work_its_files_and_history_follow_new_names(cast, workers, tmp_path):
    cast.admin.apply(
        projects=[{"name": "llm", "approval": {"pools": ["h100"]}}],
        data_sources=[{"name": "scratch", "project": "vision", "size": "1Gi"}],
        templates=[{"name": "usual", "workload": {"project": "vision", "pool": "H100", "command": "true"}}],
    )
    workers.deliver()
    assert cast.owner.upload("data-sources/scratch/file/?path=kept.txt", b"kept").status_code < 300
    ran(*JANUARY, project="vision")
    gate = tmp_path / "gate"
    program = f"import os, time\nwhile not os.path.exists('{gate}'): time.sleep(0.02)\nprint('done')"
    running = cast.owner.submit(1, project="vision", pool="h100", command=python(program))
    workers.until(running, "running")
    namespace = namespace_of(Scope.objects.get(name="vision"), installation_key())

    rename(cast.head, "project", "vision", "sight")
    rename(cast.admin, "department", "research", "science")
    rename(cast.admin, "pool", "h100", "hopper")

    shown = cast.owner.workload(running)
    assert (shown["project"], shown["pool"]) == ("sight", "hopper")
    assert workers.until(running, "running", "hopper-1").attempts.get().lost_since is None
    assert cast.owner.used("sight", "hopper") == 1
    gate.touch()
    assert workers.until(running, "succeeded").attempts.count() == 1
    assert cast.owner.log(running) == "done\n"
    assert cast.owner.download("data-sources/scratch/file/?path=kept.txt") == b"kept"
    assert namespace_of(Scope.objects.get(name="sight"), installation_key()) == namespace
    assert [hours_by(cast.head, by) for by in ("project", "pool")] == [{"sight": 10}, {"hopper": 10}]
    assert cast.head.get("projects/llm/")["approval"]["pools"] == ["hopper"]
    again = cast.owner.expect(201, "POST", "workloads/", {"template": "usual"})
    assert (again["project"], again["pool"]) == ("sight", "hopper")


def test_an_experiment_goes_on_making_trials_after_a_rename(cast, workers):
    searcher = {"name": "random", "metric": "loss", "max_trials": 2, "max_concurrent_trials": 1}
    experiment = create(cast.owner, searcher=searcher)
    rename(cast.admin, "project", "llm", "language")
    rename(cast.admin, "pool", "h100", "hopper")
    cast.owner.act("cancel", first := trials(cast.owner, experiment)[0]["id"])
    workers.until(first, "cancelled")
    assert [cast.owner.workload(trial["id"])["project"] for trial in trials(cast.owner, experiment)] == ["language"] * 2


def test_an_old_name_says_the_new_one_and_an_old_site_file_makes_no_twin(cast):
    rename(cast.head, "project", "llm", "language")
    assert "Use its new name, language" in cast.owner.expect(404, "GET", "projects/llm/")["detail"]
    assert "language" in cast.owner.expect(400, "POST", "workloads/", {"project": "llm", "command": "x"})["detail"]
    assert "language" not in cast.outsider.expect(404, "GET", "projects/llm/")["detail"]
    old_file = {"projects": [{"name": "llm", "department": "research"}]}
    assert "renamed to language" in cast.admin.expect(400, "POST", "site/", old_file)["detail"]

    assert "is taken" in rename(cast.head, "project", "language", "VISION", 400)["detail"]
    rename(cast.head, "project", "language", "a b", 400)
    rename(cast.lead, "project", "language", "mine", 403)
    assert rename(cast.head, "project", "language", "Language")["name"] == "Language"
    assert rename(cast.head, "project", "language", "llm")["name"] == "llm"
    [entry, *_] = cast.head.get("audit/?action=project.rename")["results"]
    assert (entry["old"], entry["new"]) == ({"name": "Language"}, {"name": "llm"})


def test_what_has_no_history_is_deleted_with_its_quotas_and_roles(cast, workers):
    quota = {"quota": {"h100": {"guaranteed": 0}, "typo": {"guaranteed": 1}}}
    cast.admin.apply(
        pools=[{"name": "typo", "node": {"gpus": 8}}],
        departments=[{"name": "typo", **quota}, {"name": "research", "quota": {"typo": {"guaranteed": 0}}}],
        projects=[
            {"name": "typo", "department": "typo", **quota},
            {"name": "llm", "quota": {"typo": {"guaranteed": 0}}, "approval": {"pools": ["typo"]}},
        ],
        presets=[{"name": "small", "project": "typo", "gpus": 1}],
        templates=[{"name": "usual", "workload": {"pool": "typo", "command": "true"}}],
        people=[{"email": "new@test.example", "roles": [{"role": "researcher", "project": "typo"}]}],
    )
    cast.admin.expect(201, "POST", "tokens/", {"name": "narrow", "project": "typo"})
    second_choice = cast.admin.submit(1, pool=["h100", "typo"])
    workers.send()

    assert "still holds project typo" in cast.admin.expect(409, "DELETE", "departments/typo/")["detail"]
    assert "still has preset small" in cast.admin.expect(409, "DELETE", "projects/typo/")["detail"]
    assert cast.admin.get("projects/typo/")["archived"] is False
    cast.admin.expect(204, "DELETE", "presets/small/")
    assert "template usual" in cast.admin.expect(409, "DELETE", "pools/typo/")["detail"]
    cast.admin.expect(204, "DELETE", "templates/usual/")
    for kind in "projects", "departments", "pools":
        cast.admin.expect(204, "DELETE", f"{kind}/typo/")
        cast.admin.expect(404, "GET", f"{kind}/typo/")

    assert not Node.objects.filter(name="typo-1").exists()
    assert Workload.objects.get(key=second_choice).pool_ids == [Pool.objects.get(name="h100").pk]
    assert cast.admin.get("projects/llm/")["approval"] == {"above_gpus": 4}
    actions = {entry["action"] for entry in cast.admin.get("audit/?limit=200")["results"] if entry["target"] == "typo"}
    assert actions >= {"project.create", "project.delete", "department.delete", "pool.delete"}
    workers.send()
    assert cast.admin.get("events/")["results"]
    cast.admin.expect(201, "POST", "projects/", {"name": "typo", "department": "research"})


def test_what_has_history_is_archived_and_its_usage_stays_readable(cast, workers):
    ran(*JANUARY, project="vision", pool="a40")
    loan = {"lender": "vision", "borrower": "llm", "pool": "a40", "gpus": 1, "ends_at": in_hours(5)}
    cast.admin.apply(projects=[{"name": "llm", "quota": {"a40": {"guaranteed": 0}}}])
    cast.head.expect(201, "POST", "loans/", loan)

    question = cast.admin.browser.post("/pools/a40/delete/")
    assert effects_shown(question)[0].startswith("This archives pool a40.")
    assert effects_shown(question)[1] == "This takes the quota in a40 away from research, llm and vision."
    assert agree(cast.admin.browser, question).url == "/pools/a40/"

    assert cast.admin.get("pools/a40/")["archived"] is True
    assert "a40" not in str([cast.admin.get("attention/"), cast.admin.get("usage/"), cast.admin.get("nodes/")])
    assert hours_by(cast.head, "pool", "&pool=a40") == {"a40": 10}
    giving = {"quota": {"a40": {"guaranteed": 1}}}
    assert "archived" in cast.admin.expect(400, "PATCH", "departments/research/", giving)["detail"]
    cast.admin.expect(200, "PATCH", "pools/a40/", {"archived": False})
    assert [cast.admin.get(f"projects/{name}/")["quota"]["a40"]["guaranteed"] for name in ("llm", "vision")] == [0, 8]
    assert cast.admin.names("nodes/?pool=a40") == ["a40-1"]

    assert cast.head.expect(200, "DELETE", "projects/vision/")["archived"] is True
    assert hours_by(cast.head, "project") == {"vision": 10}
    assert cast.owner.get("projects/vision/")["quota"]["h100"]["guaranteed"] == 4


def test_a_department_whose_projects_have_moved_away_keeps_its_bills(cast):
    ran(*JANUARY, project="ranking")
    cast.admin.apply(projects=[{"name": "ranking", "department": "research", "quota": {"h100": {"guaranteed": 0}}}])
    assert cast.admin.expect(200, "DELETE", "departments/product/")["archived"] is True
    assert hours_by(cast.admin, "department") == {"product": 10}


def test_work_that_runs_is_in_the_way_of_deleting_its_pool_or_its_project(cast, workers):
    cast.owner.submit(1, name="fit")
    workers.schedule()
    refusal = cast.admin.expect(409, "DELETE", "pools/h100/")["detail"]
    assert "workload fit" in refusal
    assert "drain the pool" in refusal
    assert "workload fit" in cast.admin.expect(409, "DELETE", "projects/llm/")["detail"]
    assert "workload fit" in cast.admin.browser.post("/projects/llm/delete/", follow=True).text
    assert cast.admin.get("pools/h100/")["archived"] is False
