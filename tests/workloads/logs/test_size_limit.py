"""A log over TURNWELL_MAX_LOG_SIZE keeps its start and its end."""

import re

import pytest
from django.core.files.storage import default_storage
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from tests.support.cast import python
from workloads import logs
from workloads.backends.protocol import LogSlice
from workloads.logs import PART_BYTES, store
from workloads.models import Attempt, Log
from workloads.periodic import retention

COUNT = "print(*range(400_000), sep='\\n', flush=True); raise SystemExit('the final traceback')"
WRITTEN = "".join(f"{number}\n" for number in range(400_000)) + "the final traceback\n"


def marker(size):
    return f"\n[Turnwell: {size:,} bytes are left out here. A log over the size limit keeps its start and its end.]\n"


def files(tmp_path):
    return sorted(str(path.relative_to(tmp_path / "files")) for path in tmp_path.glob("files/logs/*/*"))


@pytest.fixture
def attempt(cast, workers):
    cast.owner.submit()
    workers.schedule()
    return Attempt.objects.get()


def write(attempt, data):
    store.append(store.log_of(attempt, 0), attempt.key, [LogSlice(data, "")])


@pytest.mark.parametrize("limit", [1024, 4 * PART_BYTES, 1_000_001])
def test_a_log_past_the_limit_keeps_its_start_and_its_end(cast, workers, settings, tmp_path, limit):
    settings.MAX_LOG_SIZE = limit
    key = cast.owner.submit(command=python(COUNT))
    workers.until(key, "failed")
    retention.expire_logs()
    head, end = limit // 2, len(WRITTEN) - (limit - limit // 2)

    reply = cast.owner.call("GET", f"workloads/{key}/logs/")
    whole = b"".join(reply.streaming_content).decode()
    assert whole == WRITTEN[:head] + marker(end - head) + WRITTEN[end:]
    headers = [int(reply[name]) for name in ("Content-Length", "Turnwell-Next-Offset", "Turnwell-Omitted-Bytes")]
    assert headers == [len(whole), len(WRITTEN), end - head]
    assert cast.owner.log(key, f"offset={end - 5}") == marker(5) + WRITTEN[end:]
    assert cast.owner.log(key, f"offset={end}") == WRITTEN[end:]
    assert cast.owner.log(key, "offset=-20") == "the final traceback\n"
    assert cast.owner.log(key, "search=traceback") == marker(end - head)[1:] + "the final traceback\n"

    assert files(tmp_path) == list(logs.stored_files())  # which is what a backup takes
    assert len(files(tmp_path)) <= limit // PART_BYTES + 3
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    assert files(tmp_path) == []


def test_a_reader_who_keeps_up_gets_every_byte_of_a_log_past_the_limit(attempt, settings, tmp_path):
    settings.MAX_LOG_SIZE = 2 * PART_BYTES
    read, offset = b"", 0
    for start in range(0, len(WRITTEN), 200_000):
        write(attempt, WRITTEN[start : start + 200_000].encode())
        logs.erase_parts()
        excerpt = logs.read_excerpt(attempt, 0, offset)
        read, offset = read + b"".join(excerpt.chunks), excerpt.end
        assert len(files(tmp_path)) <= 3
    assert read.decode() == WRITTEN


def test_a_download_that_the_limit_overtakes_says_what_it_missed(attempt, settings):
    settings.MAX_LOG_SIZE = 4 * PART_BYTES
    write(attempt, b"a" * 2 * PART_BYTES + b"b" * PART_BYTES + b"c" * PART_BYTES)
    slow = logs.read_excerpt(attempt, 0)
    write(attempt, b"d" * PART_BYTES)
    logs.erase_parts()
    assert slow.length is None
    assert b"".join(slow.chunks) == b"a" * 2 * PART_BYTES + marker(PART_BYTES).encode() + b"c" * PART_BYTES


def test_a_missing_part_of_a_finished_log_is_not_passed_off_as_left_out(attempt, settings):
    settings.MAX_LOG_SIZE = 2 * PART_BYTES
    write(attempt, b"a" * 4 * PART_BYTES)
    logs.copy_remaining_output(attempt, 0, readable=False)
    default_storage.delete(store.part_name(attempt.key, 0, 3))
    with pytest.raises(FileNotFoundError):
        list(logs.read_excerpt(attempt, 0).chunks)


def test_whatever_is_written_and_erased_any_offset_reads_right(attempt, settings, tmp_path, monkeypatch):
    for module in "store", "reading", "retention":
        monkeypatch.setattr(f"workloads.logs.{module}.PART_BYTES", 8)
    monkeypatch.setattr("workloads.logs.retention._PARTS_PER_STEP", 2)

    @hypothesis_settings(max_examples=40)
    @given(st.integers(1, 60), st.lists(st.tuples(st.integers(1, 50), st.booleans()), max_size=6), st.integers(0, 200))
    def check(limit, steps, offset):
        settings.MAX_LOG_SIZE = limit
        Log.objects.all().delete()
        size = 0
        for length, erases in steps:
            write(attempt, WRITTEN[size : size + length].encode())
            size += length
            if erases:
                logs.erase_parts()
        read = b"".join(logs.read_excerpt(attempt, 0, offset).chunks).decode()
        kept = [
            WRITTEN[at] if not limit // 2 <= at < size - (limit - limit // 2) else "?" for at in range(offset, size)
        ]
        assert read == re.sub(r"\?+", lambda cut: marker(len(cut[0])), "".join(kept))
        assert set(logs.stored_files()) <= set(files(tmp_path))
        logs.empty_logs([attempt.workload_id])
        logs.erase_parts()
        assert files(tmp_path) == []

    check()
