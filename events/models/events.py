import secrets
from functools import cached_property
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from events.specs.event_types import SEEN_FROM_BELOW
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope

_NUMBERED = Q(position__isnull=False)


def event_key() -> str:
    return f"evt_{secrets.token_hex(12)}"


class EventQuerySet(models.QuerySet["Event"]):
    def visible_to(self, principal: Principal) -> Self:
        from_below = Q(type__in=SEEN_FROM_BELOW) & principal.where_or_above("scope")
        return self.filter(principal.where(Permission.VIEW, "scope") | from_below)

    def in_full(self) -> Self:
        """Many events share few scopes and people, which a join would read again for each."""
        scopes = Scope.objects.select_related("parent")
        return self.prefetch_related(models.Prefetch("scope", scopes), "requester")


class Event(models.Model):
    """Written with its change. It gets its `position` in the feed once that has committed."""

    key = models.CharField(max_length=28, default=event_key)
    position = models.BigIntegerField(null=True)
    at = models.DateTimeField(default=timezone.now)
    type = models.CharField(max_length=40)
    # Neither is ever deleted, and without constraints a write locks no row of theirs.
    scope = models.ForeignKey(Scope, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    requester = models.ForeignKey(
        Account, models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    workload = models.CharField(max_length=16, blank=True)  # these two by key
    experiment = models.CharField(max_length=16, blank=True)
    page = models.CharField(max_length=200)
    data = models.JSONField()

    objects = EventQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["position"], condition=_NUMBERED, name="position_is_unique")]
        indexes = [
            models.Index(fields=["id"], condition=Q(position=None), name="events_to_number"),
            models.Index(fields=["scope", "position"], condition=_NUMBERED, name="events_by_scope"),
            models.Index(fields=["workload", "position"], condition=_NUMBERED, name="events_by_workload"),
            models.Index(fields=["experiment", "position"], condition=_NUMBERED, name="events_by_experiment"),
        ]

    @cached_property
    def payload(self) -> dict[str, Any]:
        """As the feed and webhooks give it."""
        project = self.scope.name_if(Scope.Kind.PROJECT)
        above = self.scope.parent if project else self.scope
        requester = {"requester": self.requester.name} if self.requester else {}
        return {
            "id": self.key,
            "type": self.type,
            "timestamp": self.at.isoformat(timespec="microseconds").replace("+00:00", "Z"),
            "project": project,
            "department": above.name_if(Scope.Kind.DEPARTMENT) if above else None,
            "data": {**self.data, **requester, "url": settings.PUBLIC_URL + self.page},
        }


class Feed(models.Model):
    """One row, with the last position that has been given out, published and pruned."""

    numbered = models.BigIntegerField(default=0)
    published = models.BigIntegerField(default=0)
    pruned = models.BigIntegerField(default=0)
    check_at = models.DateTimeField(default=timezone.now)  # no worker is woken for it before

    @classmethod
    def current(cls) -> "Feed":
        return cls._default_manager.get_or_create(pk=1)[0]


class EventDedupKey(models.Model):
    """Says that an event which falls due with time has been written."""

    key = models.CharField(max_length=120, unique=True)
    kept_until = models.DateTimeField()

    class Meta:
        db_table = "events_mark"
