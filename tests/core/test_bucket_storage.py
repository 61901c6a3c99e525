"""Saved logs and code in TURNWELL_FILES_BUCKET, on a real S3 server."""

import hashlib
import secrets
import socket
import tracemalloc
from datetime import timedelta

import pytest
from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.utils import timezone

from portal.settings.storages import storages_setting
from tests.support.buckets import client_of, new_bucket
from tests.support.cast import python
from tests.support.waiting import eventually, free_port
from tests.workloads.storage.test_code import send, tar
from workloads.backends.protocol import Phase
from workloads.lifecycle.dispatch import local_backend, plan_of
from workloads.models import Attempt, CodeArchive
from workloads.services.code import delete_unused_code

pytestmark = pytest.mark.s3

LONG = "x" * 600_000 + "\n"
TALKER = python("print('x' * 600_000)")


@pytest.fixture
def use(s3, settings, tmp_path):
    """Points the portal at a new bucket, or at that one with something changed."""
    where = new_bucket(s3)

    def use(**changes):
        settings.STORAGES = storages_setting(tmp_path, where | changes)

    use.stored = lambda: [
        each["Key"] for each in client_of(s3).list_objects_v2(Bucket=where["bucket"]).get("Contents", [])
    ]
    use.nothing = lambda: use(endpoint=f"http://127.0.0.1:{free_port()}")
    return use


def test_code_and_logs_go_through_the_bucket_and_not_the_folder(cast, workers, use, tmp_path):
    use(prefix="site/a")
    code = send(cast.owner, tar(("say.txt", LONG.encode()))).json()["id"]
    key = cast.owner.submit(code=code, command=["cat", "say.txt"])
    workers.until(key, "succeeded", seconds=90)
    assert (cast.owner.log(key), cast.owner.log(key, "offset=300000")) == (LONG, LONG[300_000:])
    logs = f"site/a/logs/{Attempt.objects.get().key}"
    assert use.stored() == [f"site/a/code/{code}.tgz", *(f"{logs}/0-00000{part}" for part in range(3))]
    assert not (tmp_path / "files").exists()


def test_what_the_folder_holds_still_opens_and_can_be_deleted(cast, workers, use, tmp_path):
    key = cast.owner.submit(command=TALKER)
    workers.until(key, "succeeded")
    use()
    default_storage.save("logs/new/0", ContentFile(b"new"))
    assert cast.owner.log(key) == LONG
    old = Attempt.objects.get().key
    assert default_storage.listdir("logs") == (sorted([old, "new"]), [])
    assert [default_storage.size(f"logs/{name}") for name in ("new/0", f"{old}/0-000000")] == [3, 256 * 1024]
    default_storage.delete(f"logs/{old}/0-000000")
    assert sorted(each.name for each in (tmp_path / "files/logs" / old).iterdir()) == ["0-000001", "0-000002"]
    assert "missing from the portal's storage" in cast.owner.expect(404, "GET", f"workloads/{key}/logs/")["detail"]


def test_a_bucket_that_is_down_is_said_plainly_and_loses_nothing(cast, workers, use):
    use()
    early = cast.owner.submit(command=TALKER)
    workers.until(early, "succeeded")
    send(cast.owner, tar(("a", b"a")))
    CodeArchive.objects.update(created_at=timezone.now() - timedelta(days=2))

    use.nothing()
    late = cast.owner.submit(command=TALKER)
    workers.deliver()
    plan = plan_of(Attempt.objects.get(workload__key=late))
    eventually(lambda: local_backend().observe(plan).workers[0].phase is Phase.ENDED)
    workers.until(late, "succeeded")
    assert local_backend().observe(plan).exists
    for answer in (
        cast.owner.call("GET", f"workloads/{early}/logs/"),
        cast.owner.call("GET", f"workloads/{early}/logs/?search=x"),
        cast.owner.browser.get(f"/workloads/{early}/logs/"),
        send(cast.owner, tar(("b", b"b"))),
    ):
        assert (answer.status_code, b"its store cannot be reached" in answer.content) == (503, True)
    delete_unused_code()
    assert CodeArchive.objects.count() == 1

    use()
    workers.look_at_everything()
    assert (cast.owner.log(late), local_backend().observe(plan).exists) == (LONG, False)
    delete_unused_code()
    assert not any(key.startswith("code/") for key in use.stored())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"secret_access_key": "hunter2"}, "the secret access key is wrong"),
        ({"access_key_id": "hunter2"}, "does not know the access key id"),
        ({"bucket": "no-such-bucket"}, "there is no such bucket"),
    ],
)
def test_a_refusal_of_the_store_is_an_os_error_without_the_keys(use, changes, words):
    use(**changes)
    with pytest.raises(OSError, match=words) as raised:
        default_storage.open("a")
    assert "hunter2" not in str(raised.value)


def test_a_store_that_hangs_is_given_up_on_and_then_left_alone(use, monkeypatch):
    monkeypatch.setattr("workloads.storage.portal_bucket.READ_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        use(endpoint=f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(OSError, match="does not answer in time"):
            default_storage.delete("a")
    with pytest.raises(OSError, match="does not answer in time"):  # a call would now be refused
        default_storage.delete("a")


def test_nothing_is_taken_from_the_machines_own_aws_settings(use, monkeypatch):
    for name in "AWS_PROFILE", "AWS_S3_SESSION_PROFILE", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID":
        monkeypatch.setenv(name, "of-the-machine")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    use()
    sent = []
    default_storage.connection.meta.client.meta.events.register(
        "before-send", lambda request, **_: sent.append(request)
    )
    default_storage.save("a", ContentFile(b"a"))
    assert default_storage.open("a").read() == b"a"
    assert [("of-the-machine" in str(request.headers)) for request in sent] == [False, False]


def test_a_large_file_is_not_held_in_memory(use, tmp_path):
    use()
    (tmp_path / "large").write_bytes(content := secrets.token_bytes(2**20) * 64)
    default_storage.exists("warm")
    tracemalloc.start()
    try:
        with (tmp_path / "large").open("rb") as large:
            default_storage.save("large", File(large))
        with default_storage.open("large") as fetched:
            digest = hashlib.file_digest(fetched.file, "sha256").digest()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert digest == hashlib.sha256(content).digest()
    assert peak < 32 * 2**20
