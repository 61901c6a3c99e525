"""What a workload's agents have uploaded and reported."""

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
    kind = models.CharField(max_length=12)  # checkpoints or outputs
    upload_id = models.TextField(blank=True)  # the bucket's, while its parts arrive
    # Set when its save is recorded. A closed object takes no more bytes, and is erased once no part refers to it.
    is_closed = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "path"], name="stored_object_is_unique")]


class AgentStatus(models.Model):
    """The last report of one worker's agent."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="agents", db_index=False)
    worker = models.PositiveIntegerField()
    problem = models.TextField(blank=True)
    is_running = models.BooleanField(default=True)  # whether the worker's program is
    settled_at = models.BigIntegerField(default=0)  # nanoseconds; all earlier changes to checkpoints have been sent
    deleted_names = models.JSONField(default=list)  # checkpoints that go once the worker's newer saves count

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "worker"], name="agent_status_is_unique")]
