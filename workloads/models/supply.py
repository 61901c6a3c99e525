"""The history of supply and demand that attempts do not hold. Nothing here expires.

Only `GuaranteeTotals` can be derived again.
"""

from datetime import datetime
from typing import Self, TypeVar

from django.db import models
from django.db.models import Q

from quotas.models import Pool
from tenants.models import Account, Scope
from workloads.models.workloads import Workload

_Row = TypeVar("_Row", bound=models.Model)


class PeriodQuerySet(models.QuerySet[_Row]):
    def overlapping(self, since: datetime, until: datetime) -> Self:
        return self.filter(Q(until__gt=since) | Q(until=None), since__lt=until)


class SupplyPeriod(models.Model):
    """A time in which a pool's GPUs did not change. A pool's periods have no gaps, and the last one is open."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+", db_index=False)
    since = models.DateTimeField()
    until = models.DateTimeField(null=True)
    gpus = models.FloatField()  # that Turnwell's work could use or was using
    max_gpus = models.FloatField()  # with those that an autoscaler could have added

    objects = PeriodQuerySet["SupplyPeriod"].as_manager()

    class Meta:
        indexes = [models.Index(fields=["pool", "until"], name="supply_by_end")]


class GuaranteePeriod(models.Model):
    """A time in which a department's or project's guarantee in effect did not change, and was more than 0."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+", db_index=False)
    path = models.TextField()  # of the scope at that time, so that the past stays with its departments after a move
    since = models.DateTimeField()
    until = models.DateTimeField(null=True)
    gpus = models.FloatField()

    objects = PeriodQuerySet["GuaranteePeriod"].as_manager()

    class Meta:
        indexes = [models.Index(fields=["pool", "until"], name="guarantees_by_end")]


class GuaranteeTotals(models.Model):
    """A cache of how a pool's guarantees were used, from the start of its history. A row can be deleted at any time."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+", db_index=False)
    until = models.DateTimeField()
    gpu_seconds = models.JSONField()  # by path: those that were unused, and those of them that others borrowed

    class Meta:
        constraints = [models.UniqueConstraint(fields=["pool", "until"], name="guarantee_totals_are_unique")]


class AbandonedWait(models.Model):
    """A wait for GPUs that ended without an attempt, because the workload was cancelled, revoked or paused."""

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="+")
    # As on an attempt, these three stay as they were after a move or a hand-over.
    project = models.ForeignKey(Scope, models.CASCADE, related_name="+", db_index=False)
    requester = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    path = models.TextField()
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+", db_index=False)  # the first that could run it
    gpus = models.FloatField()  # as usage would have counted them
    since = models.DateTimeField()
    until = models.DateTimeField(db_index=True)

    objects = PeriodQuerySet["AbandonedWait"].as_manager()
