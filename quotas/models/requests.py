from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from quotas.models.pools import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope


class QuotaRequestQuerySet(models.QuerySet["QuotaRequest"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "scope"))

    def awaiting(self, principal: Principal) -> Self:
        """Those that this principal may decide."""
        own = principal.account.responsible_id if principal.account else 0
        rows = self.filter(principal.where(Permission.ORGANISE, "scope__parent"), state=QuotaRequest.State.PENDING)
        return rows.exclude(Q(requester=own) | Q(requester__answers_to=own) | Q(first_requester=own))

    def with_related(self) -> Self:
        return self.select_related("scope__parent", "pool", "requester", "decided_by")

    in_full = with_related  # MOVED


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
    # Of one that was handed over. They do not decide it either.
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
