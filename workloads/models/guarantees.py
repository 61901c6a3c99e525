"""What is recorded of waits within a guarantee, beside `QueueEntry.guaranteed_since` and `Attempt.guaranteed_wait`."""

from datetime import timedelta
from typing import Self

from django.db import models
from django.db.models import Exists, OuterRef
from django.urls import reverse
from django.utils import timezone

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.quantities import format_duration
from workloads.models.queue import QueueEntry

UNKEPT_AFTER = timedelta(minutes=10)  # A shorter wait within a guarantee is never reported.


class UnkeptGuaranteeQuerySet(models.QuerySet["UnkeptGuarantee"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "project"))

    def current(self) -> Self:
        """A pool without a queue is not checked, so a row can outlast the wait that it describes."""
        overdue = QueueEntry.objects.filter(
            pool=OuterRef("pool"),
            workload__project=OuterRef("project"),
            guaranteed_since__lte=timezone.now() - UNKEPT_AFTER,
        )
        return self.filter(Exists(overdue))


class UnkeptGuarantee(models.Model):
    """One episode in which a project's work has waited too long within its guarantee. It is deleted at the end."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+", db_index=False)
    project = models.ForeignKey(Scope, models.CASCADE, related_name="+")
    since = models.DateTimeField()  # the `guaranteed_since` of the workload that has waited longest
    cause = models.CharField(max_length=32)
    explanation = models.TextField()  # of the cause. It names no workload, and no other project

    objects = UnkeptGuaranteeQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["pool", "project"], name="unkept_guarantee_is_unique")]

    @property
    def description(self) -> str:
        waited = format_duration((timezone.now() - self.since).total_seconds(), parts=2)
        return (
            f"The guarantee of {self.project.name} in {self.pool.name} is not being kept: "
            f"work that fits it has waited for {waited}. {self.explanation}"
        )

    @property
    def url(self) -> str:
        return f"{reverse('workloads')}?project={self.project.name}&pool={self.pool.name}&state=queued"


class GuaranteeCheck(models.Model):
    """How far a pool's queue has been compared with the guarantees."""

    pool = models.OneToOneField(Pool, models.CASCADE, primary_key=True, related_name="+")
    newest_since = models.DateTimeField()  # the latest `QueueEntry.since` that has been seen


class GuaranteedWaitTotals(models.Model):
    """A cache of a pool's recent waits within guarantees. The row can be deleted at any time, and is made again."""

    pool = models.OneToOneField(Pool, models.CASCADE, primary_key=True, related_name="+")
    at = models.DateTimeField()
    last_attempt_id = models.BigIntegerField()  # The pool's later attempts are not counted.
    totals = models.JSONField()  # by the path that the attempts recorded: the waits' count, sum and maximum
