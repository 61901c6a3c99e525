from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from events.models.leases import LeasedEndpoint
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.services.notices import NoticeKind


class Kind(models.TextChoices):
    APPROVAL_WANTED = "approval_wanted", "Approval wanted"
    APPROVAL_DECIDED = "approval_decided", "Approval decided"
    STARTED = "started", "Started"
    PREEMPTED = "preempted", "Preempted"
    FAILED = "failed", "Failed"
    ABOUT_TO_TIME_OUT = "about_to_time_out", "About to time out"
    STORAGE_PROBLEM = "storage_problem", "Files not stored"
    BUDGET = "budget", "Budget"
    ACCESS = NoticeKind.ACCESS.value, "Keys and access"
    QUOTA = NoticeKind.QUOTA.value, "Temporary quota ended"
    STRANDED = NoticeKind.STRANDED.value, "Moved or cancelled by a change"


class Channel(models.TextChoices):
    PORTAL = "portal"
    EMAIL = "email"
    SLACK = "slack"


# What needs nobody to act stays in the portal.
DEFAULTS = {
    kind.value: [Channel.PORTAL.value] if kind in (Kind.STARTED, Kind.PREEMPTED) else list(Channel.values)
    for kind in Kind
}


def within_sight(principal: Principal) -> Q:
    """A message goes when the role that it came by does. A notice is addressed to the person, and stays."""
    budgets = Q(kind=Kind.BUDGET) & principal.where_or_above("scope")
    return principal.where(Permission.VIEW, "scope") | budgets | Q(kind__in=list(NoticeKind))


class Message(models.Model):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="+", db_index=False)
    kind = models.CharField(max_length=20, choices=Kind)
    detail = models.TextField()
    page = models.CharField(max_length=200)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        abstract = True


class NotificationQuerySet(models.QuerySet["Notification"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(within_sight(principal), account=principal.account) if principal.account else self.none()

    def unread(self) -> Self:
        return self.filter(read=False)


class Notification(Message):
    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    read = models.BooleanField(default=False)

    objects = NotificationQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["account", "-id"], name="notifications_by_account"),
            models.Index(fields=["account"], condition=Q(read=False), name="notifications_unread"),
        ]


class Preferences(models.Model):
    account = models.OneToOneField(Account, models.CASCADE, related_name="+")
    chosen = models.JSONField(default=dict)  # channels by kind, where they differ from the defaults
    slack_sealed = models.TextField(blank=True)
    slack_masked = models.CharField(max_length=300, blank=True)

    @property
    def channels(self) -> dict[str, list[str]]:
        return DEFAULTS | self.chosen


class NotificationChannel(LeasedEndpoint):
    """Somebody's email or Slack."""

    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    channel = models.CharField(max_length=10, choices=Channel)
    sent_at = models.DateTimeField(null=True)
    streak = models.PositiveIntegerField(default=0)  # messages that have followed closely on another

    class Meta:
        db_table = "events_outlet"
        constraints = [models.UniqueConstraint(fields=["account", "channel"], name="outlet_is_unique")]


class PendingMessage(Message):
    """Waits to go out with its outlet's next message."""

    outlet = models.ForeignKey(NotificationChannel, models.CASCADE, related_name="letters")

    class Meta:
        db_table = "events_letter"
