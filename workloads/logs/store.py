"""The stored form of a log. Whole parts are files. The rest is unfiled: the row's `tail`, and then its `LogChunk`s."""

from collections.abc import Sequence
from datetime import timedelta
from math import ceil

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import OperationalError, transaction
from django.utils import timezone

from core.crypto import Undecryptable, decrypt, encrypt
from workloads.backends.protocol import LogSlice
from workloads.logs import markers
from workloads.logs.lines import index
from workloads.logs.masking import Carry
from workloads.logs.secrets import masker_for
from workloads.models import Attempt, Log
from workloads.models.logs import LogChunk

PART_BYTES = 256 * 1024  # This is part of the storage format: an offset finds its file by it, so it cannot change.
MAX_CHUNKS = 256  # Beyond this, the chunks are merged into the tail, so that a reader has few rows to fetch.
# A log that has filled a part, or was rotated, counts as busy for this long. Busy logs are the first to be streamed.
BUSY_FOR = timedelta(minutes=10)
_READ_TRIES = 20

# The follower's lease and the eraser's progress are written without the log's lock, so a writer leaves them alone.
_WRITTEN_FIELDS = (
    "size",
    "chunked_size",
    "chunks_end",
    "chunk_count",
    "carry_sealed",
    "withheld",
    "cursor",
    "has_last_byte",
    "is_complete",
    "busy_until",
    "omitted_from",
    "omitted_to",
)


def lock_name(attempt_id: int, worker: int) -> str:
    return f"log:{attempt_id}:{worker}"


def part_name(attempt_key: str, worker: int, part: int) -> str:
    return f"logs/{attempt_key}/{worker}-{part:06}"


def log_of(attempt: Attempt, worker: int) -> Log:
    log, _ = Log.objects.defer("tail").get_or_create(attempt=attempt, worker=worker)
    return log


def head_size() -> int:
    """How much of its start a log keeps once it passes the size limit. The rest of the limit is for its end."""
    return settings.MAX_LOG_SIZE // 2


def parts_within(start: int, end: int) -> range:
    """The parts that hold no byte outside these offsets."""
    return range(ceil(start / PART_BYTES), end // PART_BYTES)


def read(attempt: Attempt, worker: int) -> tuple[Log, bytes]:
    """The row and its unfiled bytes. It takes no lock, so it reads again if a writer has just merged the chunks."""
    for _ in range(_READ_TRIES):
        log = attempt.logs.filter(worker=worker).first() or Log(attempt=attempt, worker=worker)
        chunks = _read_chunks(log)
        if len(chunks) == log.chunked_size:
            return log, bytes(log.tail) + chunks
    raise OperationalError(f"The chunks of a log of attempt {attempt.key} do not add up to its size.")


def unfiled_bytes(log: Log) -> bytes:
    """All that follows the log's last file. The caller holds the log's lock."""
    return bytes(log.tail) + _read_chunks(log)


def append(log: Log, attempt_key: str, slices: Sequence[LogSlice]) -> None:
    """Masks the slices, and adds them in one transaction. The caller holds the log's lock."""
    masker = masker_for(log.attempt_id, attempt_key)
    carry = _stored_carry(log)
    added = bytearray()
    for log_slice in slices:
        if log_slice.gap:
            added += masker.flush(carry)
            added += _on_a_new_line(markers.for_rotation(log_slice.gap), log, added)
            carry = Carry()
        safe, carry = masker.feed(carry, log_slice.data)
        added += safe
    log.cursor = slices[-1].cursor
    log.has_last_byte = slices[-1].is_last
    if _fills_a_part(log, len(added)) or any(log_slice.gap for log_slice in slices):
        log.busy_until = timezone.now() + BUSY_FOR
    _save(log, attempt_key, bytes(added), carry)


def complete(log: Log, attempt_key: str, *, is_cut_short: bool) -> None:
    """Records that no more output will come. The caller holds the log's lock."""
    added = bytearray()
    if log.withheld:
        added += masker_for(log.attempt_id, attempt_key).flush(_stored_carry(log))
    if is_cut_short:
        added += _on_a_new_line(markers.for_lost_end(), log, added)
    log.is_complete = True
    _save(log, attempt_key, bytes(added), Carry())


def _read_chunks(log: Log) -> bytes:
    if not log.chunked_size:
        return b""
    chunks = LogChunk.objects.filter(log=log, offset__gte=log.size - log.chunked_size, offset__lt=log.size)
    return b"".join(chunks.order_by("offset").values_list("data", flat=True))


def _stored_carry(log: Log) -> Carry:
    """The carry is encrypted as text. Latin-1 maps every byte to one character and back."""
    if not log.carry_sealed:
        return Carry()
    try:
        return Carry(decrypt(log.carry_sealed).encode("latin-1"), log.withheld)
    except Undecryptable:
        return Carry(b"*" * log.withheld, log.withheld)


def _on_a_new_line(marker: bytes, log: Log, added: bytearray) -> bytes:
    preceding = added or unfiled_bytes(log)
    is_at_line_start = preceding.endswith(b"\n") if preceding else not log.size
    return marker if is_at_line_start else b"\n" + marker


def _fills_a_part(log: Log, added_bytes: int) -> bool:
    return log.size % PART_BYTES + added_bytes >= PART_BYTES


def _save(log: Log, attempt_key: str, added: bytes, carry: Carry) -> None:
    fields = list(_WRITTEN_FIELDS)
    old_size = log.size
    rewrites_tail = log.is_complete or _fills_a_part(log, len(added)) or log.chunk_count >= MAX_CHUNKS
    index_entries = []
    if rewrites_tail:
        parts, log.tail = _file_whole_parts(log, attempt_key, unfiled_bytes(log) + added)
        index_entries = index.entries_for_new_parts(log, old_size // PART_BYTES, parts)
        log.chunked_size = 0
        log.chunk_count = 0
        fields.append("tail")
    elif added:
        log.chunked_size += len(added)
        log.chunks_end = old_size + len(added)
        log.chunk_count += 1
    log.size += len(added)
    log.carry_sealed = encrypt(carry.data.decode("latin-1")) if carry.data else ""
    log.withheld = carry.withheld
    if log.size > settings.MAX_LOG_SIZE:
        if not log.omitted_to:
            log.omitted_from = head_size()
        log.omitted_to = max(log.omitted_to, log.size - (settings.MAX_LOG_SIZE - head_size()))
    with transaction.atomic():
        # Retention empties a log without taking its lock, and the log must then stay empty.
        unchanged = Log.objects.filter(pk=log.pk, size=old_size, is_complete=False)
        if not unchanged.update(**{field: getattr(log, field) for field in fields}):
            return
        if rewrites_tail:
            LogChunk.objects.filter(log=log).delete()
            index.save(log, index_entries)
        elif added:
            LogChunk.objects.create(log=log, offset=old_size, data=added)


def _file_whole_parts(log: Log, attempt_key: str, unfiled: bytes) -> tuple[list[bytes], bytes]:
    """Returns those parts and the rest. Files are written before the row, so after a crash they are written again."""
    whole_size = len(unfiled) - len(unfiled) % PART_BYTES
    parts = [unfiled[start : start + PART_BYTES] for start in range(0, whole_size, PART_BYTES)]
    for number, part in enumerate(parts, start=log.size // PART_BYTES):
        default_storage.save(part_name(attempt_key, log.worker, number), ContentFile(part))
    return parts, unfiled[whole_size:]
