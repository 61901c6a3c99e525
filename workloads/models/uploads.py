from django.db import models

from workloads.models.attempts import Attempt
from workloads.models.runs import Run


class StoredObject(models.Model):
    """A file in a run's storage that an agent has written: one of the workload's files, or a tar of small ones."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="stored_objects", db_index=False)
    path = models.CharField(max_length=600)  # in the run's folder
    size = models.PositiveBigIntegerField()
    attempt = models.PositiveIntegerField()
    worker = models.PositiveIntegerField()
    kind = models.CharField(max_length=12)  # of the folder that it is from
    upload_id = models.TextField(blank=True)  # the bucket's, while its parts arrive
    # After the save that it was sent for, it takes no more bytes, and is erased once no part refers to it.
    is_closed = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "path"], name="stored_object_is_unique")]


class AgentStatus(models.Model):
    """What a worker's agent last said."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="agents", db_index=False)
    worker = models.PositiveIntegerField()
    problem = models.TextField(blank=True)
    is_running = models.BooleanField(default=True)  # its program
    settled_at = models.BigIntegerField(default=0)  # nanoseconds: up to when it has sent every change to checkpoints
    deleted_names = models.JSONField(default=list)  # checkpoints that go once the worker's newer saves count

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "worker"], name="agent_status_is_unique")]
