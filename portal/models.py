"""The tables that the portal app owns."""

from typing import Self

from django.db import models
from django.urls import reverse
from django.utils import timezone

from quotas.models import QuotaRequest
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope


class IdempotencyRecord(models.Model):
    """The response to a request with an idempotency key, or to a form. It can hold a secret, so it is encrypted."""

    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=255)
    digest = models.CharField(max_length=64)  # of the request
    status = models.PositiveSmallIntegerField()
    headers = models.JSONField()
    body_sealed = models.TextField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        db_table = "portal_keptreply"
        constraints = [models.UniqueConstraint(fields=["account", "key"], name="reply_key_is_unique")]


class WhatIfQuerySet(models.QuerySet["WhatIf"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.ORGANISE, "scope"))

    def unfinished(self) -> Self:
        return self.filter(state__in=WhatIf.UNFINISHED_STATES)

    def with_related(self) -> Self:
        """The two large columns are left for whoever reads them."""
        return self.select_related("scope", "requester", "applied_by").defer("quotas_then", "answer")


class WhatIf(models.Model):
    """A replay of a period with other quotas or more nodes, and its answer. `portal/whatif/` has the rest."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"

    UNFINISHED_STATES = State.QUEUED, State.RUNNING

    scope = models.ForeignKey(Scope, models.CASCADE, related_name="+")  # the site, or the department that it is about
    requester = models.ForeignKey(Account, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    since = models.DateTimeField()
    until = models.DateTimeField()
    # These two are a record, which stays readable when a project or a pool that they name is deleted.
    changes = models.JSONField()
    quotas_then = models.JSONField(default=list)  # the branch's quotas in the changed pools, when it was asked

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    progress = models.PositiveSmallIntegerField(default=0)  # percent
    started_at = models.DateTimeField(null=True)
    heartbeat_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    conclusion = models.TextField(blank=True)  # about `scope` alone
    answer = models.JSONField(null=True)

    applied_by = models.ForeignKey(Account, models.SET_NULL, null=True, related_name="+")
    applied_at = models.DateTimeField(null=True)
    requested_at = models.DateTimeField(null=True)
    quota_requests = models.ManyToManyField(QuotaRequest, related_name="+")

    objects = WhatIfQuerySet.as_manager()

    class Meta:
        verbose_name = "what-if"

    @property
    def url(self) -> str:
        return reverse("what-if", args=[self.pk])

    @property
    def is_unfinished(self) -> bool:
        return self.state in self.UNFINISHED_STATES
