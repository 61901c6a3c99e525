import json

import pytest

from quotas.models import Node
from tenants.models import AuditEntry
from tests.support.storage import git_server
from tests.support.waiting import eventually
from workloads.models import Credential, DataSource


@pytest.fixture
def volume(cast, workers):
    def make(name="shared", **fields):
        body = {"name": name, "department": "research", "size": "10Gi", **fields}
        made = cast.admin.expect(201, "POST", "data-sources/", body)
        workers.deliver()
        return made

    return make


def run(cast, workers, script, caller=None, **fields):
    key = (caller or cast.owner).submit(command=["sh", "-c", script], **fields)
    workers.until(key, "succeeded")
    return cast.owner.log(key)


def test_a_departments_volume_is_shared_by_its_projects_and_hidden_from_others(cast, workers, volume):
    volume()
    run(cast, workers, "echo hello >$TURNWELL_DATA_SHARED/a", data="shared")
    assert run(cast, workers, "cat shared/a", data=[{"source": "SHARED"}], project="vision") == "hello\n"
    assert cast.outsider.names("data-sources/") == []
    problem = cast.outsider.expect(400, "POST", "workloads/", {"project": "ranking", "command": "x", "data": "shared"})
    assert "does not exist" in problem["errors"]["data.0"][0]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"data": "single", "workers": 2}, "only one node can mount it"),
        ({"data": ["shared:/data", "single"]}, "/data/single clashes with /data, where shared is"),
        ({"data": ["shared:/a/../b/", "single:/b"]}, "/b clashes with /b"),
        ({"data": "shared:/proc/x"}, "needs /proc/x for itself"),
        ({"data": "shared:/home", "kind": "workspace"}, "would hide the home folder"),
        ({"data": ["shared", "shared:/again"]}, "named twice"),
        ({"credentials": "nothing"}, "does not exist"),
        ({"code": "."}, "use --code"),
    ],
)
def test_what_cannot_be_mounted_is_refused_at_submission(cast, volume, fields, words):
    volume()
    volume("single", access="readwriteonce")
    assert words in cast.owner.expect(400, "POST", "workloads/", {"project": "llm", "command": "x", **fields})["detail"]


def test_a_volume_grows_never_shrinks_and_stays_where_it_is(cast, volume):
    volume()
    assert cast.head.expect(200, "PATCH", "data-sources/shared/", {"size": "1,000 Gi"})["size"] == "1000Gi"
    assert (
        "can only grow. It has 1000Gi"
        in cast.head.expect(400, "PATCH", "data-sources/shared/", {"size": "1Gi"})["detail"]
    )
    assert (
        "never changes" in cast.head.expect(400, "PATCH", "data-sources/shared/", {"access": "ReadWriteOnce"})["detail"]
    )
    assert "has no bucket" in cast.head.expect(400, "PATCH", "data-sources/shared/", {"bucket": "abc"})["detail"]
    site = {"data_sources": [{"name": "shared", "size": "1000Gi", "department": "research", "access": "ReadWriteMany"}]}
    assert cast.head.apply(**site)["changes"] == []


@pytest.mark.parametrize(
    "fields", [{"claim": "old", "namespace": "x"}, {"kind": "nfs", "server": "nas", "export": "/x"}]
)
def test_only_site_administrators_adopt_claims_and_define_nfs(cast, fields):
    body = {"name": "new", "department": "research", **fields}
    assert "Only a site administrator" in cast.head.expect(403, "POST", "data-sources/", body)["detail"]


@pytest.mark.parametrize("erase", [False, True])
def test_a_volume_in_use_cannot_be_deleted_and_only_erasing_removes_data(cast, workers, volume, tmp_path, erase):
    volume()
    cast.owner.upload("data-sources/shared/file/?path=a", b"x")
    key = cast.owner.submit(data="shared")
    cast.owner.act("pause", key)
    assert f"({key}, paused)" in cast.head.expect(409, "DELETE", "data-sources/shared/")["detail"]
    cast.owner.act("cancel", key)
    cast.head.expect(204, "DELETE", f"data-sources/shared/?erase={erase}")
    volume()
    assert (DataSource.objects.count(), cast.owner.get("data-sources/shared/files/")["results"]) == (1, [])
    assert len(list(tmp_path.glob("volumes/*/a"))) == (not erase)


def test_a_single_node_volume_keeps_its_users_on_one_node(cast, workers, volume):
    volume(access="ReadWriteOnce")
    first, second = (cast.owner.submit(6, project="vision", pool="h100", data="shared") for _ in range(2))
    workers.until(first, "running")
    workers.until(second, "queued", "serves one node at a time, and is in use on h100-1")
    cast.owner.act("cancel", first)
    workers.until(second, "running")


def test_placement_honours_a_volumes_zone_and_region(cast, workers, volume):
    volume()
    volume("far", region="west")
    for name, zone in ("h100-1", "a"), ("h100-2", "b"):
        Node.objects.filter(name=name).update(labels={"zone": zone, "topology.kubernetes.io/region": "east"})
    DataSource.objects.filter(name="shared").update(
        terms=[{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]
    )
    workers.until(cast.owner.submit(data="far"), "queued", "in a zone or region where h100 has no node")
    key = cast.owner.submit(data="shared")
    workers.schedule()
    assert cast.owner.workload(key)["attempts"][0]["nodes"] == ["h100-2"]


def test_a_repository_is_fetched_with_a_login_that_the_workload_never_sees(cast, workers, tmp_path):
    with git_server(tmp_path / "git") as repository:
        login = {"name": "git", "kind": "git", "server": repository, "username": "reader", "project": "llm"}
        cast.lead.expect(201, "POST", "credentials/", login | {"password": "wrong"})
        source = {"name": "repo", "kind": "git", "credential": "git", "project": "llm"}
        elsewhere = source | {"repository": "https://elsewhere.example/x"}
        assert "is sent nowhere else" in cast.lead.expect(400, "POST", "data-sources/", elsewhere)["detail"]
        cast.lead.expect(201, "POST", "data-sources/", source | {"repository": repository, "revision": "main"})
        workers.until(cast.owner.submit(data="repo"), "failed", "could not be fetched: fatal: Authentication failed")
        cast.lead.expect(200, "PATCH", "credentials/git/", {"password": "open-sesame"})
        output = run(cast, workers, "cat repo/hello.txt repo/.git/config; env", data="repo")
    assert output.startswith("from git\n")
    assert "open-sesame" not in output
    assert (
        "required"
        in cast.lead.expect(400, "PATCH", "credentials/git/", {"server": "mine.example"})["errors"]["password"][0]
    )


def test_a_secret_reaches_its_workload_and_nothing_else(cast, workers, tmp_path):
    shared = {"name": "hf", "kind": "env", "project": "llm", "values": {"TOKEN": "of-the-project", "B": "b"}}
    cast.lead.expect(201, "POST", "credentials/", shared)
    cast.owner.expect(403, "POST", "credentials/", shared | {"name": "other"})
    cast.owner.expect(
        201,
        "POST",
        "credentials/",
        {"name": "hf", "kind": "env", "personal": True, "values": {"TOKEN": "of-the-owner"}},
    )
    key = cast.owner.submit(credentials="hf")
    workers.until(key, "running")
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    shown = [cast.owner.call("GET", path).content for path in ("credentials/", "credentials/hf/", f"workloads/{key}/")]
    shown += [cast.owner.browser.get(path).content for path in ("/credentials/", f"/workloads/{key}/")]
    rows = json.dumps([list(model.objects.values()) for model in (AuditEntry, Credential)], default=str).encode()
    assert b"of-the-" not in b"".join([*stored, *shown, rows])

    assert run(cast, workers, "echo ${TOKEN#of-} $B", credentials="hf") == "the-owner\n"  # whole, it is masked
    cast.lead.expect(200, "PATCH", "credentials/hf/", {"values": {"B": None, "C": "c"}})
    assert run(cast, workers, "echo ${TOKEN#of-} $B$C", cast.teammate, credentials="hf") == "the-project c\n"
    assert [each["personal"] for each in cast.admin.get("credentials/")["results"]] == [False]
    late = cast.teammate.submit(credentials="hf")
    assert late in cast.lead.expect(409, "DELETE", "credentials/hf/")["detail"]
    Credential.objects.filter(owner=None).delete()  # as an earlier release allowed
    workers.until(late, "failed", "credential hf is no longer available")


def test_a_workspace_keeps_its_own_home_until_it_is_deleted(cast, workers, tmp_path):
    key = cast.owner.submit(kind="workspace", command=["sh", "-c", "echo x >>~/visits; wc -l <~/visits; sleep 300"])
    for attempt in 1, 2:
        if attempt == 2:
            cast.owner.act("resume", key)
        workers.until(key, "running")
        eventually(lambda: cast.owner.log(key))
        cast.owner.act("pause", key)
        workers.until(key, "paused")
    assert cast.owner.log(key) == "2\n"
    [home] = cast.owner.names("data-sources/")
    assert cast.admin.names("data-sources/") == cast.teammate.names("data-sources/") == []
    again = cast.owner.act("rerun", key, 201, command=["sh", "-c", "wc -l <~/visits"])["id"]
    workers.until(again, "succeeded")
    workers.until(key, "cancelled", f"Replaced by {again}")
    assert (cast.owner.log(again), cast.owner.download(f"data-sources/{home}/file/?path=visits")) == ("2\n", b"x\nx\n")
    cast.owner.expect(204, "DELETE", f"workloads/{again}/")
    workers.deliver()
    assert not list(tmp_path.glob("volumes/*"))


def test_the_forms_make_a_volume_and_a_credential_and_keep_what_was_typed(cast, workers):
    typed = {"name": "big", "scope": "project:llm", "size": "lots", "access": "ReadWriteMany", "labels": "team=nlp"}
    page = cast.lead.browser.post("/new/data-source/volume/", typed)
    assert (page.status_code, "is not a size" in page.text, "team=nlp" in page.text) == (400, True, True)
    assert cast.lead.browser.post("/new/data-source/volume/", typed | {"size": "1Ti"}).status_code == 302
    assert cast.lead.browser.post("/data-sources/big/edit/", typed | {"size": "2Ti"}).status_code == 302
    assert cast.lead.get("data-sources/big/")["size"] == "2Ti"
    login = {"name": "ngc", "scope": "personal:", "password": "nvapi-1"}
    assert "nvapi-1" not in cast.owner.browser.post("/new/credential/ngc/", login | {"name": "bad name"}).text
    assert cast.owner.browser.post("/new/credential/ngc/", login).status_code == 302
    assert Credential.objects.get(server="nvcr.io").reveal() == {"username": "$oauthtoken", "password": "nvapi-1"}
