"""What workers have written to their standard output and error."""

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now
from django.utils import timezone

from workloads.models.attempts import Attempt

HAS_TAIL_TO_FILE = Q(is_complete=True) & ~Q(tail=b"")


class Log(models.Model):
    """A worker's output so far. Whole parts are files in storage, and the rest is `tail` and then `chunks`.

    Once the log is complete, that rest becomes its last file.
    """

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="logs")
    worker = models.PositiveIntegerField()
    size = models.PositiveBigIntegerField(default=0)  # with the bytes that are omitted
    tail = models.BinaryField(default=b"")
    chunked_size = models.PositiveIntegerField(default=0, db_default=0)  # these three summarize `chunks`
    chunks_end = models.PositiveBigIntegerField(default=0, db_default=0)
    chunk_count = models.PositiveIntegerField(default=0, db_default=0)
    # The last bytes read, encrypted, if they may be the start of a secret; and how many of them `size` leaves out.
    carry_sealed = models.TextField(blank=True, default="", db_default="")
    withheld = models.PositiveIntegerField(default=0, db_default=0)
    error_line = models.TextField(blank=True, default="", db_default="")  # kept when the tail goes to storage
    cursor = models.CharField(max_length=100, blank=True)  # the backend's position in the log
    is_complete = models.BooleanField(default=False)
    stale_parts = models.PositiveBigIntegerField(default=0, db_default=0)  # files that are yet to be erased
    has_last_byte = models.BooleanField(default=False, db_default=False)  # the backend has given the worker's last byte

    # The offsets of what the size limit has left out of the middle, and up to which its files have been erased.
    omitted_from = models.PositiveBigIntegerField(default=0, db_default=0)
    omitted_to = models.PositiveBigIntegerField(default=0, db_default=0)
    erased_to = models.PositiveBigIntegerField(default=0, db_default=0)

    followed_until = models.DateTimeField(null=True, default=None)  # the lease of the watcher that has a stream open
    # Until then somebody waits for its output, so it gets a stream first, and the stream saves every second.
    watched_until = models.DateTimeField(null=True, default=None)
    # Logs with a later time get a stream first. It is the time of the first copy, or a future one for a busy log.
    busy_until = models.DateTimeField(default=timezone.now, db_default=Now())

    class Meta:
        indexes = [
            models.Index(fields=["id"], condition=Q(stale_parts__gt=0), name="logs_to_erase"),
            models.Index(fields=["id"], condition=Q(omitted_to__gt=F("erased_to")), name="logs_to_trim"),
            models.Index(fields=["id"], condition=HAS_TAIL_TO_FILE, name="logs_to_file"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["attempt", "worker"], name="log_is_unique"),
            # During an upgrade, this stops a process that knows of no chunks from writing over them.
            models.CheckConstraint(
                condition=Q(chunked_size=0) | Q(is_complete=False, chunks_end=F("size")),
                name="log_counts_its_chunks",
            ),
        ]

    @property
    def bytes_read(self) -> int:
        return self.size + self.withheld


class LogChunk(models.Model):
    """What one poll has added to a log. PostgreSQL would write the whole of a longer `tail` again."""

    log = models.ForeignKey(Log, models.CASCADE, related_name="chunks", db_index=False)
    offset = models.PositiveBigIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["log", "offset"], name="log_chunk_is_unique")]


class LogPart(models.Model):
    """Where a terminal's cursor is after one of a log's whole parts. These rows are the index from lines to parts.

    They follow from the parts' bytes, so a reader adds any that are missing.
    """

    log = models.ForeignKey(Log, models.CASCADE, related_name="parts", db_index=False)
    number = models.PositiveBigIntegerField()
    last_line = models.PositiveBigIntegerField()  # the lowest line that the cursor has reached, counted from 1
    cursor_line = models.PositiveBigIntegerField()
    # Bit N is set if the part writes to the line that lies N above the previous part's `last_line`.
    rewritten_lines = models.PositiveBigIntegerField()
    unfinished_move = models.BinaryField(default=b"")  # the part's last bytes, if they may begin a cursor move

    class Meta:
        constraints = [models.UniqueConstraint(fields=["log", "number"], name="log_part_is_unique")]


class AttemptSecrets(models.Model):
    """The values of the credentials that an attempt was given, for as long as its output has to be masked."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    sealed = models.TextField()
