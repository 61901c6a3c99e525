from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now
from django.utils import timezone

from workloads.models.attempts import Attempt


class Log(models.Model):
    """A worker's output so far. Whole parts are files in storage, and the rest is `tail`."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="logs")
    worker = models.PositiveIntegerField()
    size = models.PositiveBigIntegerField(default=0)  # with the bytes that are omitted
    tail = models.BinaryField(default=b"")
    cursor = models.CharField(max_length=100, blank=True)  # the backend's
    is_complete = models.BooleanField(default=False)
    stale_parts = models.PositiveBigIntegerField(default=0, db_default=0)  # files that are yet to be erased
    has_its_end = models.BooleanField(default=False, db_default=False)  # the backend has given the worker's last byte

    # The offsets of what the size limit has left out of the middle, and up to which its files have been erased.
    omitted_from = models.PositiveBigIntegerField(default=0, db_default=0)
    omitted_to = models.PositiveBigIntegerField(default=0, db_default=0)
    erased_to = models.PositiveBigIntegerField(default=0, db_default=0)

    followed_until = models.DateTimeField(null=True, default=None)  # the lease of the watcher that has a stream open
    # The later this is, the sooner the log gets a stream. It is the log's first copy, or ahead for a busy log.
    busy_until = models.DateTimeField(default=timezone.now, db_default=Now())

    class Meta:
        indexes = [
            models.Index(fields=["id"], condition=Q(stale_parts__gt=0), name="logs_to_erase"),
            models.Index(fields=["id"], condition=Q(omitted_to__gt=F("erased_to")), name="logs_to_trim"),
        ]
        constraints = [models.UniqueConstraint(fields=["attempt", "worker"], name="log_is_unique")]
