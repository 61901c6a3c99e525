"""The file browser, on a folder and on a real S3 server."""

import os
import secrets

import pytest

from workloads.storage.files import buckets, volumes

STORE = "data-sources/store"


def attach(cast, s3, caller=None, status=201, **fields):
    cast.admin.call("POST", "credentials/", {"name": "keys", "kind": "s3", **s3.keys})
    body = {"name": "store", "kind": "bucket", "project": "llm", "endpoint": s3.endpoint, "credential": "keys"}
    return (caller or cast.admin).expect(
        status, "POST", "data-sources/", body | {"bucket": f"b{secrets.token_hex(4)}"} | fields
    )


@pytest.fixture
def folder(cast, workers, tmp_path):
    cast.lead.expect(201, "POST", "data-sources/", {"name": "store", "project": "llm", "size": "1Gi"})
    workers.deliver()
    return next(tmp_path.glob("volumes/*"))


@pytest.fixture(params=["volume", pytest.param("bucket", marks=pytest.mark.s3)])
def store(request, cast, workers):
    if request.param == "volume":
        request.getfixturevalue("folder")
    else:
        attach(cast, request.getfixturevalue("s3"), create=True, prefix="top/")
        workers.deliver()
    assert cast.owner.get(f"{STORE}/")["state"] == "ready"


def listed(cast, path=""):
    return {
        each["name"]: each["size"] or each["kind"] for each in cast.owner.get(f"{STORE}/files/?path={path}")["results"]
    }


def test_files_are_uploaded_listed_previewed_renamed_and_deleted(cast, store):
    owner, name, large = cast.owner, "%3Cb%3E%20%C3%A9%3F.txt", os.urandom(buckets.MIN_PART_SIZE + 1)
    assert owner.upload(f"{STORE}/file/?path=a/{name}", b"<script>1</script>").status_code == 204
    assert "exists already" in owner.upload(f"{STORE}/file/?path=a/{name}", b"x").json()["detail"]
    assert owner.upload(f"{STORE}/file/?path=large", large).status_code == 204
    owner.expect(204, "POST", f"{STORE}/folder/?path=empty")
    assert listed(cast) == {"a": "folder", "empty": "folder", "large": len(large)}
    assert owner.download(f"{STORE}/file/?path=large") == large
    page = owner.browser.get(f"/{STORE}/preview/?path=a/{name}").text
    assert "&lt;script&gt;1" in page
    assert "<b> " not in page + owner.browser.get(f"/{STORE}/?path=a").text

    owner.expect(409, "POST", f"{STORE}/rename/", {"path": "a", "to": "large"})
    owner.expect(204, "POST", f"{STORE}/rename/", {"path": "a", "to": "b"})
    assert listed(cast, "b") == {"<b> é?.txt": 18}
    assert "things in it" in owner.expect(409, "DELETE", f"{STORE}/file/?path=b")["detail"]
    for path in "b&recursive=true", "empty":
        owner.expect(204, "DELETE", f"{STORE}/file/?path={path}")
    assert owner.upload(f"{STORE}/file/?path=large&overwrite=true", b"").status_code == 204
    assert listed(cast) == {"large": "file"}
    assert "does not exist" in owner.expect(404, "GET", f"{STORE}/file/?path=b")["detail"]
    owner.expect(400, "DELETE", f"{STORE}/file/?path=/&recursive=true")


def test_a_long_folder_is_listed_in_pages(cast, store, monkeypatch):
    for module in buckets, volumes:
        monkeypatch.setattr(module, "PAGE_SIZE", 2)
    for name in "abc":
        cast.owner.upload(f"{STORE}/file/?path={name}", b"x")
    first = cast.owner.get(f"{STORE}/files/")
    rest = cast.owner.get(first["next"].partition("/api/v1/")[2])
    assert ([each["name"] for each in first["results"] + rest["results"]], rest["next"]) == (list("abc"), None)


def test_a_read_only_source_takes_no_change_and_a_viewer_opens_none(cast, folder):
    cast.viewer.expect(403, "GET", f"{STORE}/files/")
    cast.lead.expect(200, "PATCH", f"{STORE}/", {"read_only": True})
    assert cast.lead.upload(f"{STORE}/file/?path=a", b"x").status_code == 403
    assert listed(cast) == {}


def test_nothing_leads_out_of_a_volume_and_links_inside_it_work(cast, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("secret")
    (folder / "real").mkdir()
    (folder / "real" / "file").write_text("fine")
    links = {
        "absolute": outside,
        "relative": "../../outside",
        "inner": "real/../real",
        "loop": "loop",
        "hop": "relative",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    assert listed(cast) == dict.fromkeys([*links, "pipe"], "link") | {"inner": "folder", "real": "folder"}
    assert cast.owner.download(f"{STORE}/file/?path=inner/file") == b"fine"
    for link in "absolute", "hop":
        cast.owner.expect(403, "GET", f"{STORE}/file/?path={link}/secret")
        cast.owner.expect(403, "DELETE", f"{STORE}/file/?path={link}/secret")
    cast.owner.expect(403, "GET", f"{STORE}/files/?path=relative")
    cast.owner.expect(403, "POST", f"{STORE}/rename/", {"path": "real", "to": "relative/moved"})
    assert cast.owner.upload(f"{STORE}/file/?path=relative/new", b"x").status_code == 403
    for path, status in ("../outside/secret", 400), ("loop", 409), ("pipe", 409):
        cast.owner.expect(status, "GET", f"{STORE}/file/?path={path}")
    (folder / "real" / "out").symlink_to(outside)
    cast.owner.expect(204, "DELETE", f"{STORE}/file/?path=real&recursive=true")
    assert [path.name for path in outside.iterdir()] == ["secret"]


@pytest.mark.s3
def test_keys_are_tried_on_saving_and_a_workload_gets_them(cast, workers, s3):
    assert "To have it made" in attach(cast, s3, status=400)["detail"]
    assert "not a public https address" in attach(cast, s3, cast.lead, 400, create=True)["detail"]
    bucket = attach(cast, s3, create=True)["bucket"]
    workers.deliver()
    attach(cast, s3, cast.lead, name="second", bucket=bucket)
    for field, words in (
        ("secret_access_key", "secret access key is wrong"),
        ("access_key_id", "does not know the access"),
    ):
        assert words in cast.admin.expect(400, "PATCH", "credentials/keys/", {field: "wrong"})["detail"]
    cast.admin.expect(409, "DELETE", "credentials/keys/")
    printed = "$TURNWELL_DATA_STORE $AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID ${AWS_ACCESS_KEY_ID#te}"
    key = cast.owner.submit(data="store", command=["sh", "-c", f"echo {printed}"])
    workers.until(key, "succeeded")
    assert cast.owner.log(key) == f"s3://{bucket} {s3.endpoint} ******* st-id\n"
