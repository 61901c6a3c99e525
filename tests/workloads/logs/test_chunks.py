"""What a poll writes to the database, and that a complete log leaves nothing there."""

from unittest.mock import Mock

import pytest
from django.core.files.storage import default_storage
from django.db import IntegrityError, connection
from django.test.utils import CaptureQueriesContext

from workloads import logs
from workloads.backends.protocol import LogSlice
from workloads.logs import store
from workloads.models import Attempt, Log
from workloads.models.logs import LogChunk
from workloads.periodic.sweep import enqueue_log_filing


@pytest.fixture
def attempt(cast, workers):
    cast.owner.submit()
    workers.schedule()
    return Attempt.objects.get()


def write(attempt, data):
    store.append(store.log_of(attempt, 0), attempt.key, [LogSlice(data, "")])


def read(attempt):
    return b"".join(logs.read_excerpt(attempt, 0).chunks)


def test_a_poll_writes_only_what_is_new_and_chunks_stay_few(attempt, monkeypatch):
    monkeypatch.setattr(store, "MAX_CHUNKS", 3)
    write(attempt, b"a" * (logs.PART_BYTES + 100_000))
    with CaptureQueriesContext(connection) as queries:
        write(attempt, b"b")
    assert not [query for query in queries if '"tail"' in query["sql"]]
    with pytest.raises(IntegrityError):  # as the release before would append
        Log.objects.update(size=logs.PART_BYTES + 100_002, tail=b"a" * 100_000 + b"xx")
    for _ in range(9):
        write(attempt, b"b")
        assert LogChunk.objects.count() <= 3
    assert read(attempt) == b"a" * (logs.PART_BYTES + 100_000) + b"b" * 10


def test_the_tail_leaves_the_database_at_the_end_or_once_the_storage_is_back(attempt, workers, monkeypatch):
    written = b"ValueError: no\nbye\n"
    write(attempt, written)
    Log.objects.update(has_last_byte=True)
    with monkeypatch.context() as faulty:
        faulty.setattr(default_storage, "save", Mock(side_effect=OSError))
        logs.copy_remaining_output(attempt, 0, readable=False)
        logs.file_tails()
    assert (read(attempt), logs.error_line(attempt, 0), list(logs.stored_files())) == (written, "ValueError: no", [])
    workers.lose_messages()
    enqueue_log_filing()
    workers.deliver()
    assert (bytes(Log.objects.get().tail), LogChunk.objects.count()) == (b"", 0)
    assert (read(attempt), logs.error_line(attempt, 0)) == (written, "ValueError: no")
    assert list(logs.stored_files()) == [store.part_name(attempt.key, 0, 0)]
