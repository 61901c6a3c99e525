"""Quota that is given for a time. `services/temporary.py` has the rules for giving and ending it."""

from datetime import datetime
from typing import Self

from django.db import models
from django.db.models import Sum
from django.utils import timezone

from quotas.models.periods import format_utc
from quotas.models.pools import Pool
from quotas.models.requests import QuotaRequest
from quotas.rules.temporary_cover import Span
from tenants.auth.principal import Principal
from tenants.models import Account, Scope


class TemporaryQuotaQuerySet(models.QuerySet["TemporaryQuota"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where_or_above("scope"))

    def active(self, now: datetime | None = None) -> Self:
        return self.filter(ends_at__gt=now or timezone.now())

    def with_related(self) -> Self:
        return self.select_related("scope__parent", "pool", "creator")

    def total(self) -> int:
        gpus: int = self.aggregate(gpus=Sum("gpus", default=0))["gpus"]
        return gpus


class TemporaryQuota(models.Model):
    """GPUs that are guaranteed on top of a standing quota. The clock alone says whether they still are."""

    scope = models.ForeignKey(Scope, models.CASCADE, related_name="temporary_quotas")
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="temporary_quotas")
    gpus = models.PositiveIntegerField()  # 0: it only opens the pool, for borrowing
    limit_gpus = models.PositiveIntegerField()  # what it adds to a limit
    ends_at = models.DateTimeField(db_index=True)
    end_is_recorded = models.BooleanField(default=False)  # its end has been audited and announced

    request = models.ForeignKey(QuotaRequest, models.SET_NULL, null=True, related_name="temporary_quotas")
    # The row is the part of a raised guarantee that the department itself has only for a time.
    is_passed_on = models.BooleanField(default=False)
    reason = models.TextField(blank=True)
    creator = models.ForeignKey(Account, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    objects = TemporaryQuotaQuerySet.as_manager()

    @property
    def label(self) -> str:
        return f"{self.addition} in {self.pool.name} for {self.scope.name}"

    @property
    def addition(self) -> str:
        return f"{self.gpus} more" if self.gpus else "borrowing"

    @property
    def until(self) -> str:
        return f"until {format_utc(self.ends_at)}"

    @property
    def state(self) -> str:
        return "active" if self.ends_at > timezone.now() else "ended"

    @property
    def span(self) -> Span:
        return Span(self.gpus, self.ends_at)
