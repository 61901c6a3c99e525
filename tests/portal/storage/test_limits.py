import pytest

from events.models import Notification
from experiments.controller.reconciler import reconcile_experiment
from experiments.models import Experiment
from portal.storage.warnings import warn_of_storage_limits
from tests.portal.storage.jobs import GIB, make_volume, set_limit, used
from tests.support.queries import noted_queries
from tests.support.workers import at_once
from workloads.execution import homes
from workloads.models import DataSource, ProjectStorage, Workload
from workloads.models.storage_totals import refresh_storage_totals
from workloads.periodic.sweep import enqueue_arrays
from workloads.services.submission import submit

WORKLOAD = {"project": "llm", "command": "true"}
CONFIG = {"entrypoint": "true", "searcher": {"name": "single", "metric": "loss"}}


def test_a_limit_is_set_from_above_and_previewed(cast):
    assert cast.head.expect(200, "PATCH", "projects/llm/", {"storage_limit": "5 GiB"})["storage_limit"] == "5Gi"
    cast.lead.expect(403, "PATCH", "projects/llm/", {"storage_limit": "1Ti"})
    assert "one level up" in cast.head.expect(403, "PATCH", "departments/research/", {"storage_limit": "1Ti"})["detail"]
    assert [project.get("storage_limit") for project in cast.head.get("site/")["projects"]] == ["5Gi", None]
    make_volume(cast.owner, "mine", "4Gi")
    preview = cast.head.expect(200, "PATCH", "projects/llm/?dry_run=true", {"storage_limit": "3Gi"})
    assert "uses 4 GiB of its storage limit of 3 GiB" in str(preview)


def test_a_full_limit_refuses_what_is_new_and_lets_submitted_work_go_on(cast, jobs):
    set_limit(cast, "2Gi", "departments/research")
    make_volume(cast.owner, "mine", "1Gi")
    assert cast.owner.upload("data-sources/mine/file/?path=a", b"x").status_code == 204
    ended = jobs.start()
    jobs.finish(ended)
    key = jobs.start()
    jobs.save(key, "step-1", 3 * GIB)
    for path, body in [
        ("workloads/", WORKLOAD),
        ("workloads/", WORKLOAD | {"array": "0-3"}),
        ("workloads/dry-run/", WORKLOAD),
        (f"workloads/{ended}/retry/", None),
        ("experiments/", {"project": "llm", "config": CONFIG}),
        ("code/uploads/", {"project": "llm", "size": 1}),
        ("data-sources/mine/uploads/", {"path": "b", "size": 1}),
    ]:
        refusal = cast.owner.expect(409, "POST", path, body)["detail"]
        assert "Department research uses 4 GiB of its storage limit of 2 GiB" in refusal
        assert f"workload {key} (3 GiB) or volume llm.mine (1 GiB)" in refusal
    assert cast.owner.upload("data-sources/mine/file/?path=b", b"x").status_code == 409
    cast.outsider.submit(project="ranking")

    cast.owner.act("pause", key)
    jobs.backend.settle(jobs.workers)
    cast.owner.act("resume", key)
    jobs.backend.settle(jobs.workers)
    jobs.save(key, "step-2", GIB)
    assert used(cast.owner) == 5 * GIB
    cast.owner.expect(204, "DELETE", "data-sources/mine/file/?path=a")
    jobs.finish(key)
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    cast.owner.submit()


def test_a_home_needs_room_at_submission_and_then_always_gets_its_volume(cast, jobs):
    set_limit(cast, "15Gi")
    workspace = WORKLOAD | {"kind": "workspace"}
    first = cast.owner.submit(kind="workspace")
    assert "yet to start will take 10 GiB" in cast.owner.expect(409, "POST", "workloads/", workspace)["detail"]
    make_volume(cast.owner, "mine", "6Gi")
    jobs.backend.settle(jobs.workers)
    assert used(cast.owner) == 16 * GIB
    cast.owner.expect(204, "DELETE", "data-sources/mine/?erase=true")
    assert "new home folder, which takes 10 GiB" in cast.owner.expect(409, "POST", "workloads/", workspace)["detail"]
    jobs.finish(first)
    cast.owner.act("retry", first, 201)  # it takes over the home


def test_a_home_that_is_stored_without_a_volume_is_not_replaced_by_an_empty_one(cast, jobs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(homes, "_create_home", lambda attempt: None)
        key = jobs.start(kind="workspace")
    jobs.save(key, "notes", 10, folder="home")
    for action in "pause", "resume":
        cast.owner.act(action, key)
        jobs.backend.settle(jobs.workers)
    assert cast.owner.workload(key)["state"] == "running"
    assert not DataSource.objects.exists()


def test_further_tasks_wait_for_room(cast, jobs):
    set_limit(cast, "1Gi")
    key = jobs.start(array="0-1%1")
    first, second = Workload.objects.tasks_of(key).order_by("array_index").values_list("key", flat=True)
    jobs.save(first, "step-1", GIB)
    jobs.finish(first)
    jobs.backend.settle(jobs.workers)
    assert cast.owner.workload(second)["state"] == "queued"
    assert "project llm is at its storage limit" in cast.owner.workload(key)["reason"]
    [thing] = cast.owner.get("storage/")["largest"]
    assert (thing["kind"], thing["id"], thing["size"]) == ("array", key, GIB)
    set_limit(cast, "2Gi")
    enqueue_arrays()
    jobs.backend.settle(jobs.workers)
    assert cast.owner.workload(second)["state"] == "running"


def test_further_trials_wait_for_room_and_an_experiment_is_one_large_thing(cast, jobs):
    def run_next_trial():
        reconcile_experiment(Experiment.objects.get().pk)
        jobs.backend.settle(jobs.workers)
        key = Workload.objects.get(state="running").key
        jobs.save(key, "results", GIB, folder="outputs")
        jobs.finish(key)
        jobs.backend.settle(jobs.workers)

    set_limit(cast, "1Gi")
    searcher = {"name": "random", "metric": "loss", "max_trials": 2, "max_concurrent_trials": 1}
    config = CONFIG | {"name": "sweep", "searcher": searcher}
    key = cast.owner.expect(201, "POST", "experiments/", {"project": "llm", "config": config})["id"]
    run_next_trial()
    waiting = Experiment.objects.get()
    assert (waiting.state, waiting.trials.count()) == ("running", 1)
    assert "project llm is at its storage limit" in waiting.reason
    set_limit(cast, "2Gi")
    run_next_trial()
    assert Experiment.objects.get().is_final

    for recount in lambda: None, ProjectStorage.objects.all().delete:
        recount()
        refresh_storage_totals()
        [thing] = cast.owner.get("storage/?project=llm")["largest"]
        assert (thing["kind"], thing["id"], thing["name"], thing["size"]) == ("experiment", key, "sweep", 2 * GIB)
    cast.owner.expect(204, "DELETE", f"experiments/{key}/")
    jobs.clean_up()
    assert not cast.admin.get("storage/")["largest"]


def test_only_whoever_sets_the_limits_may_keep_the_claim_of_a_deleted_volume(cast):
    set_limit(cast, "10Gi")
    for name in "first", "second":
        make_volume(cast.lead, name, "1Gi")
    assert "erase" in cast.lead.expect(400, "DELETE", "data-sources/first/")["errors"]
    cast.head.expect(204, "DELETE", "data-sources/first/")
    set_limit(cast, "10Gi", "departments/research")
    cast.head.expect(400, "DELETE", "data-sources/second/")
    cast.admin.expect(204, "DELETE", "data-sources/second/")


def test_only_a_submission_under_a_limit_asks_what_is_stored(cast):
    def storage_queries():
        with noted_queries() as queries:
            submit(cast.owner.principal, WORKLOAD)
        return sum("projectstorage" in query or "runsize" in query for query in queries)

    refresh_storage_totals()
    assert storage_queries() == 0
    set_limit(cast, "1Ti", "departments/research")
    set_limit(cast, "1Ti")
    assert storage_queries() == 1


def test_researchers_manage_their_own_volumes_only_under_a_limit(cast):
    assert "under a storage limit" in make_volume(cast.owner, "mine", "1Gi", 403)["detail"]
    set_limit(cast, "10Gi", "departments/research")
    set_limit(cast, "1Ti")
    make_volume(cast.viewer, "mine", "1Gi", 403)
    form = {"name": "mine", "scope": "project:llm", "size": "4Gi", "access": "ReadWriteMany"}
    assert cast.owner.browser.post("/new/data-source/volume/", form).status_code == 302
    assert cast.owner.browser.post("/data-sources/mine/edit/", {"size": "6Gi"}).status_code == 302
    assert "5 GiB more, and 4 GiB is left" in make_volume(cast.teammate, "more", "5Gi", 400)["errors"]["size"][0]
    cast.owner.expect(400, "PATCH", "data-sources/mine/", {"size": "11Gi"})
    cast.owner.expect(403, "PATCH", "data-sources/llm.mine/", {"project": "vision"})
    cast.teammate.expect(403, "PATCH", "data-sources/mine/", {"size": "7Gi"})
    cast.teammate.expect(403, "DELETE", "data-sources/mine/?erase=true")

    make_volume(cast.outsider, "large", "5Gi", project="ranking")
    cast.admin.expect(400, "PATCH", "data-sources/ranking.large/", {"project": "llm"})
    cast.admin.apply(departments=[{"name": "research", "storage_limit": None}])
    set_limit(cast, None)
    cast.owner.expect(403, "PATCH", "data-sources/mine/", {"size": "7Gi"})
    assert "erase" in cast.owner.expect(400, "DELETE", "data-sources/mine/")["errors"]
    assert cast.owner.browser.post("/data-sources/mine/delete/", {"erase": "true"}).status_code == 302
    assert used(cast.owner) == 0


def test_an_own_volume_is_a_plain_one_of_an_allowed_class_in_the_project(cast):
    set_limit(cast, "1Ti", "departments/research")
    make_volume(cast.head, "datasets", "1Gi", project=None, department="research")
    for status, fields in [
        (403, {"claim": "old", "namespace": "other"}),
        (403, {"kind": "nfs", "server": "nas.example", "export": "/"}),
        (403, {"project": None, "department": "research"}),
        (400, {"namespace": "other"}),
        (400, {"labels": {"backup": "hourly"}}),
        (400, {"cluster": "other"}),
        (400, {"storage_class": "fast"}),
    ]:
        make_volume(cast.owner, "mine", "1Gi", status, **fields)
    assert "taken in department research" in make_volume(cast.owner, "Datasets", "1Gi", 400)["detail"]
    cast.admin.apply(policy={"storage_classes": ["shared", "fast"]})
    make_volume(cast.owner, "mine", "1Gi", 400, storage_class="local")
    made = make_volume(cast.teammate, "mine", "1Gi", project=None)
    assert (made["project"], made["storage_class"], made["made_by"]) == ("llm", "shared", "teammate@test.example")
    cast.teammate.expect(400, "PATCH", "data-sources/mine/", {"storage_class": "fast"})
    cast.teammate.expect(400, "PATCH", "data-sources/mine/", {"claim": "old"})


@pytest.mark.postgres
def test_two_requests_at_once_cannot_both_take_the_last_room(cast):
    set_limit(cast, "10Gi", "departments/research")

    def ask(project):
        return lambda: cast.owner.call("POST", "data-sources/", {"name": "v", "project": project, "size": "6Gi"})

    assert sorted(reply.status_code for reply in at_once(ask("llm"), ask("vision"))) == [201, 400]
    assert DataSource.objects.count() == 1


def test_people_are_warned_once_before_it_is_full_and_again_only_after_it_has_recovered(cast):
    def warnings():
        warn_of_storage_limits()
        return Notification.objects.filter(kind="storage_limit", account=cast.owner.account).count()

    set_limit(cast, "10Gi")
    make_volume(cast.owner, "large", "7Gi")
    assert warnings() == 0
    for _ in range(2):
        make_volume(cast.owner, "small", "1Gi")
        assert warnings() == warnings() == 1
        cast.owner.expect(204, "DELETE", "data-sources/small/?erase=true")
        assert warnings() == 1
    told = Notification.objects.filter(kind="storage_limit").values_list("account__name", flat=True)
    assert sorted(name.partition("@")[0] for name in told) == ["admin", "head", "lead", "owner"]
    cast.owner.expect(204, "DELETE", "data-sources/large/?erase=true")
    assert warnings() == 1
    make_volume(cast.owner, "all", "10Gi")
    assert warnings() == 2
    assert "uses 10 GiB of its storage limit" in cast.teammate.browser.get("/home/").content.decode()
    assert "uses 10 GiB of its storage limit" in str(cast.head.get("attention/"))
