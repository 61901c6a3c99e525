from datetime import timedelta
from typing import Self

from django.db import models
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import Secret
from tenants.models.named import Named, NamedQuerySet, unique_name

DEFAULT_CLUSTER = "default"
SILENCE_ALLOWED = timedelta(seconds=90)
JOBS_NOT_COMPARED_ERROR = "its Jobs have yet to be compared with the restored database, which the sweep does"


class ClusterQuerySet(NamedQuerySet["Cluster"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.all() if principal.is_administrator else self.none()


class Cluster(Named):
    # A context of the kubeconfig that the settings name; empty for its current one.
    context = models.CharField(max_length=253, blank=True, default="")
    # Where people reach its API server, if the portal reaches it elsewhere.
    address = models.CharField(max_length=500, blank=True, default="")
    seen_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True, default="")
    # When the backup was made from which the database has been restored, until its Jobs have been compared with that.
    restored_to = models.DateTimeField(null=True, default=None)
    # By node, what the pods of unknown Jobs request. It is part of each node's `foreign`.
    unknown_load = models.JSONField(null=True, default=None)

    prometheus_url = models.CharField(max_length=500, blank=True, default="")
    prometheus_token = models.ForeignKey(Secret, models.PROTECT, null=True, default=None, related_name="clusters")
    activity_error = models.TextField(blank=True, default="")  # why the last reading of its GPUs gave nothing

    objects = ClusterQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("cluster")]

    @property
    def unavailable_reason(self) -> str:
        """Why nothing can start there now, or nothing."""
        if self.error:
            return f"Cluster {self.name} cannot be reached: {self.error}."
        if not self.seen_at:
            return f"Cluster {self.name} has not been reached yet."
        if timezone.now() - self.seen_at > SILENCE_ALLOWED:
            return f"Nothing has been heard from cluster {self.name} since {self.seen_at:%Y-%m-%d %H:%M} UTC."
        return ""

    trouble = unavailable_reason  # MOVED


NOT_COMPARED = JOBS_NOT_COMPARED_ERROR  # MOVED
