"""The file browser, on a folder and on a real S3 server."""

import io
import os
import re
import secrets
import tarfile

import pytest

from tests.support.in_process_cli import run_cli
from turnwell.errors import Unavailable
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


def unpacked(response):
    with tarfile.open(fileobj=io.BytesIO(b"".join(response.streaming_content))) as archive:
        return {member.name: archive.extractfile(member).read() if member.isfile() else None for member in archive}


def test_a_folder_is_downloaded_as_a_tar(cast, store, monkeypatch):
    monkeypatch.setattr(buckets, "PAGE_SIZE", 2)
    files = {"set/a": b"a\n", "set/deep/large": os.urandom(600_000), "set/deep/none": b""}
    for path, content in (files | {"settings": b"x"}).items():
        cast.owner.upload(f"{STORE}/file/?path={path}", content)
    cast.owner.expect(204, "POST", f"{STORE}/folder/?path=set/empty")
    response = cast.owner.browser.get(f"/{STORE}/archive/?path=set")
    assert response["Content-Disposition"] == 'attachment; filename="set.tar"'
    members = unpacked(response)
    assert ({name: content for name, content in members.items() if content is not None}, members["set/empty"]) == (
        files,
        None,
    )
    assert unpacked(cast.owner.call("GET", f"{STORE}/archive/"))["store/settings"] == b"x"
    assert "does not exist" in cast.owner.expect(404, "GET", f"{STORE}/archive/?path=se")["detail"]
    assert "not a folder" in cast.owner.expect(409, "GET", f"{STORE}/archive/?path=settings")["detail"]


def test_a_tar_follows_links_inside_the_volume_and_names_what_it_leaves_out(cast, folder, tmp_path, live_server):
    (tmp_path / "secret").write_text("secret")
    (folder / "other").write_text("fine")
    (folder / "set").mkdir()
    for name, target in {"inner": "../other", "outer": tmp_path / "secret", "self": "."}.items():
        (folder / "set" / name).symlink_to(target)
    os.mkfifo(folder / "set" / "pipe")
    run_cli(live_server, cast.owner, "files", "download", "--tar", "store:set", str(tmp_path))
    with tarfile.open(tmp_path / "set.tar") as archive:
        assert archive.getnames() == ["set", "set/inner", "set/TURNWELL-LEFT-OUT.txt"]
        assert archive.extractfile("set/inner").read() == b"fine"
        assert archive.extractfile("set/TURNWELL-LEFT-OUT.txt").read().decode().splitlines() == [
            "outer is a link that leads out of the volume, or lies under one.",
            "pipe is not an ordinary file.",
            "self is a link that leads in a circle.",
        ]


def test_a_tar_is_made_as_it_is_read_and_breaks_off_if_a_file_shrinks(cast, folder):
    (folder / "large").write_bytes(bytes(8 * 2**20))
    chunks = iter(cast.owner.call("GET", f"{STORE}/archive/").streaming_content)
    assert len(next(chunks)) < 2**20
    os.truncate(folder / "large", 0)
    with pytest.raises(Unavailable):
        list(chunks)


def test_any_name_can_be_seen_and_deleted(cast, folder):
    shown = {
        b"two\nlines": r"two\nlines",
        b"caf\xe9": r"caf\xe9",
        "\uefe9".encode(): r"\xee\xbf\xa9",
        b"100%41": "100%41",
        b".turnwell-upload-0123456789abcdef": ".turnwell-upload-0123456789abcdef",
    }
    for name in shown:
        (folder / os.fsdecode(name)).write_text("x")
    browser = cast.owner.browser
    page = browser.get(f"/{STORE}/").text
    assert sorted(re.findall(r'data-confirm="Delete (.*)\? That', page)) == sorted(shown.values())
    for value in set(re.findall(r'type="hidden"\s+name="name"\s+value="(.*?)"', page)):
        assert cast.owner.download(f"{STORE}/file/?path={value}") == b"x"
        assert browser.post(f"/{STORE}/files/delete/", {"name": value}).status_code == 302
    assert list(folder.iterdir()) == []
