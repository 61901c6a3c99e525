import pytest

from events.models import Notification
from portal.storage.warnings import warn_of_storage_limits
from tests.portal.storage.jobs import GIB, make_volume, set_limit, used
from tests.support.queries import noted_queries
from tests.support.workers import at_once
from workloads.models import DataSource
from workloads.services.submission import submit
from workloads.storage.totals import refresh_storage_totals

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


def test_a_home_needs_room_and_a_workspace_that_loses_the_race_starts_without_a_volume(cast, jobs):
    set_limit(cast, "15Gi")
    first, second = (cast.owner.submit(kind="workspace") for _ in range(2))
    jobs.backend.settle(jobs.workers)
    assert used(cast.owner) == 10 * GIB
    assert cast.owner.workload(second)["state"] == "running"
    assert "leaves no room for one" in " ".join(cast.owner.timeline(second))
    refusal = cast.owner.expect(409, "POST", "workloads/", WORKLOAD | {"kind": "workspace"})["detail"]
    assert "new home folder, which takes 10 GiB" in refusal
    jobs.finish(first)
    cast.owner.act("retry", first, 201)  # it takes over the home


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
