"""Jobs in a cluster of which the database has no record."""

from typing import Self

from django.db import models

from quotas.models import Cluster
from tenants.auth.principal import Principal
from workloads.models.workloads import Workload


class UnknownJobQuerySet(models.QuerySet["UnknownJob"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.all() if principal.is_administrator else self.none()

    def with_related(self) -> Self:
        return self.select_related("cluster", "workload")


class UnknownJob(models.Model):
    """What a cluster holds of an attempt that has this installation's label and no row, as after a restore."""

    class State(models.TextChoices):
        PENDING = "pending"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        STOPPING = "stopping"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="unknown_jobs")
    namespace = models.CharField(max_length=63)
    key = models.CharField(max_length=63)  # of its attempt
    name = models.CharField(max_length=253)
    workload = models.ForeignKey(Workload, models.SET_NULL, null=True, related_name="unknown_jobs")
    state = models.CharField(max_length=10, choices=State)
    nodes = models.JSONField(default=list)  # those on which it takes room now
    gpus = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField()

    objects = UnknownJobQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "namespace", "key"], name="unknown_job_is_unique")]

    @property
    def description(self) -> str:
        """Why the workload stays paused: its next attempt could get this Job's name, and would repeat its work."""
        return (
            f"The cluster has a Job of it, {self.name}, of which the portal has no record, as after a restore from a "
            "backup. It can be resumed once an administrator has deleted that Job."
        )
