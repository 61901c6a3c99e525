"""Logs as the release before the size limit's omissions and the followers stored them."""

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from workloads import logs
from workloads.models import Attempt, Log
from workloads.periodic.sweep import enqueue_log_filing

pytestmark = pytest.mark.exhaustive

RELEASED = "workloads", "0008_expiry_and_restores"
CUT_OFF = b"x" * 10 + b"\n[Turnwell keeps 512Ki of a worker's output, and no more.]\n"


def test_a_log_that_was_cut_off_at_the_limit_still_opens_whole(cast, workers, settings, tmp_path):
    settings.MAX_LOG_SIZE = 512 * 1024
    key = cast.owner.submit(command=["true"])
    workers.until(key, "succeeded")
    attempt = Attempt.objects.get()
    Log.objects.all().delete()
    parts = [b"a" * 256 * 1024, b"b" * 256 * 1024]
    for number, part in enumerate(parts):
        default_storage.save(f"logs/{attempt.key}/0-{number:06}", ContentFile(part))
    written = b"".join(parts) + CUT_OFF
    try:
        released = MigrationExecutor(connection).migrate([RELEASED]).apps.get_model("workloads", "Log")
        released.objects.create(attempt_id=attempt.pk, worker=0, size=len(written), tail=CUT_OFF, is_complete=True)
    finally:
        call_command("migrate", verbosity=0)

    logs.erase_parts()
    assert cast.owner.log(key).encode() == written
    [match] = cast.owner.get(f"workloads/{key}/logs/search/?text=no+more")["matches"]
    assert (match["number"], match["text"]) == (4, CUT_OFF.decode().splitlines()[1])
    assert len(list(logs.stored_files())) == 2
    enqueue_log_filing()
    workers.deliver()
    assert (bytes(Log.objects.get().tail), len(list(logs.stored_files()))) == (b"", 3)
    assert cast.owner.log(key).encode() == written
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    assert list(tmp_path.glob("files/logs/*/*")) == []
