"""Requests for more quota, which an administrator one level up decides."""

from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from quotas.models.pools import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope

EXPIRES_AFTER = timedelta(days=30)


class QuotaRequestQuerySet(models.QuerySet["QuotaRequest"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "scope"))

    def awaiting(self, principal: Principal) -> Self:
        """The pending requests that the principal may decide. Nobody decides their own."""
        person_id = principal.account.responsible_id if principal.account else 0
        is_own = Q(requester=person_id) | Q(requester__answers_to=person_id) | Q(first_requester=person_id)
        pending = self.filter(principal.where(Permission.ORGANISE, "scope__parent"), state=QuotaRequest.State.PENDING)
        return pending.exclude(is_own)

    def with_related(self) -> Self:
        return self.select_related("scope__parent", "pool", "requester", "decided_by")


class QuotaRequest(models.Model):
    """A request for a larger guarantee, for good or until a date."""

    class State(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"
        CANCELLED = "cancelled"
        EXPIRED = "expired"  # nobody decided it
        ENDED = "ended"  # it was approved, and its temporary quota has ended
        REPLACED = "replaced"  # under an earlier release, somebody set the approved quota by hand

    scope = models.ForeignKey(Scope, models.PROTECT, related_name="quota_requests")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="+")
    more = models.PositiveIntegerField()
    justification = models.TextField()
    until = models.DateTimeField(null=True)
    requester = models.ForeignKey(Account, models.PROTECT, related_name="+")
    # Who made a request that was since handed over to `requester`. Neither of the two may decide it.
    first_requester = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=10, choices=State, default=State.PENDING, db_index=True)
    decided_by = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    decided_at = models.DateTimeField(null=True)
    comment = models.TextField(blank=True)
    made_quota = models.BooleanField(default=False)  # only the previous release uses it

    objects = QuotaRequestQuerySet.as_manager()

    @property
    def label(self) -> str:
        return f"{self.more} more in {self.pool.name} for {self.scope.name}"

    @property
    def url(self) -> str:
        return reverse("quota-request", args=[self.pk])

    @property
    def requester_ids(self) -> tuple[int, int | None]:
        """The people who may not decide it."""
        return self.requester.responsible_id, self.first_requester_id

    @property
    def expires_at(self) -> datetime:
        """When it expires, if nobody has decided it."""
        latest = self.created_at + EXPIRES_AFTER
        return min(self.until, latest) if self.until else latest
