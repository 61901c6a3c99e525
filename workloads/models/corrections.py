"""The record of corrections to usage that had been charged already."""

from dataclasses import dataclass
from typing import Self

from django.db import models
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission


@dataclass(frozen=True)
class ChangedTotal:
    """The part of one project's month that a correction changes. Names are as they were then, and months in UTC."""

    month: str
    path: str
    department: str
    project: str
    pool: str
    old_hours: float
    new_hours: float
    old_cost: float | None  # None: unpriced
    new_cost: float | None
    old_currency: str
    new_currency: str


class CorrectionQuerySet(models.QuerySet["Correction"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.all() if principal.can_everywhere(Permission.VIEW) else self.none()


class Correction(models.Model):
    """A record of a change to past usage. Reports read only the attempts, which were changed along with it."""

    detail = models.TextField()
    reason = models.TextField(blank=True)
    creator = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)
    # The stretch of time in which totals change.
    since = models.DateTimeField()
    until = models.DateTimeField(db_index=True)
    changes = models.JSONField(default=list)  # `ChangedTotal`s, as mappings

    objects = CorrectionQuerySet.as_manager()

    @property
    def totals(self) -> list[ChangedTotal]:
        return [ChangedTotal(**change) for change in self.changes]
