"""Events, the feed that orders them, and the keys that keep a timed event from being recorded twice."""

import secrets
from functools import cached_property
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from events.specs.event_types import TYPE_BY_BUDGET_STATE, VISIBLE_FROM_BELOW
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope

_NUMBERED = Q(position__isnull=False)


def event_key() -> str:
    return f"evt_{secrets.token_hex(12)}"


class EventQuerySet(models.QuerySet["Event"]):
    def visible_to(self, principal: Principal) -> Self:
        is_budget_of_other = Q(type__in=TYPE_BY_BUDGET_STATE.values(), requester__isnull=False)
        if principal.account:
            is_budget_of_other &= ~Q(requester=principal.account.responsible_id)
        from_below = Q(type__in=VISIBLE_FROM_BELOW) & principal.where_or_above("scope") & ~is_budget_of_other
        return self.filter(principal.where(Permission.VIEW, "scope") | from_below)

    def with_related(self) -> Self:
        """Prefetches: many events share few scopes and requesters, which a join would read once per event."""
        scopes = Scope.objects.select_related("parent")
        return self.prefetch_related(models.Prefetch("scope", scopes), "requester")


class Event(models.Model):
    """Inserted in the transaction of a change. It gets its `position` in the feed after that has committed."""

    key = models.CharField(max_length=28, default=event_key)
    position = models.BigIntegerField(null=True)
    at = models.DateTimeField(default=timezone.now)
    type = models.CharField(max_length=40)
    # These two have no database constraint, so that inserting an event locks no scope and no account.
    # Accounts are never deleted, and `services.scope_deletion` moves the events of a deleted scope.
    scope = models.ForeignKey(Scope, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    requester = models.ForeignKey(
        Account, models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    workload = models.CharField(max_length=16, blank=True)  # the workload's key
    experiment = models.CharField(max_length=16, blank=True)  # the experiment's key
    page = models.CharField(max_length=200)  # the path of the page that shows the event's subject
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
        """The event as the feed returns it and webhooks receive it."""
        project = self.scope.name_if(Scope.Kind.PROJECT)
        enclosing = self.scope.parent if project else self.scope
        requester = {"requester": self.requester.name} if self.requester else {}
        return {
            "id": self.key,
            "type": self.type,
            "timestamp": self.at.isoformat(timespec="microseconds").replace("+00:00", "Z"),
            "project": project,
            "department": enclosing.name_if(Scope.Kind.DEPARTMENT) if enclosing else None,
            "data": {**self.data, **requester, "url": settings.PUBLIC_URL + self.page},
        }


class Feed(models.Model):
    """A single row, with the last position that has been assigned, published and pruned."""

    numbered = models.BigIntegerField(default=0)
    published = models.BigIntegerField(default=0)
    pruned = models.BigIntegerField(default=0)
    check_at = models.DateTimeField(default=timezone.now)  # no publishing task is enqueued before this time

    @classmethod
    def current(cls) -> "Feed":
        return cls.objects.get_or_create(pk=1)[0]


class EventDedupKey(models.Model):
    """Records that a timed event, such as a budget warning, exists already, so that no later sweep repeats it."""

    key = models.CharField(max_length=120, unique=True)
    kept_until = models.DateTimeField()

    class Meta:
        db_table = "events_mark"
