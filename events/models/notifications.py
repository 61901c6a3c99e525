"""Notifications in the portal, messages that wait for email or Slack, and an account's choice between them."""

from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from events.models.leases import LeasedEndpoint
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.services.notices import NoticeKind


class NotificationKind(models.TextChoices):
    APPROVAL_WANTED = "approval_wanted", "Approval wanted"
    APPROVAL_DECIDED = "approval_decided", "Approval decided"
    STARTED = "started", "Started"
    PREEMPTED = "preempted", "Preempted"
    MOVED = "moved", "Moved to other nodes"
    NO_PROGRESS = "no_progress", "No progress"
    SUCCEEDED = "succeeded", "Succeeded"
    FAILED = "failed", "Failed"
    STOPPED = "stopped", "Stopped by somebody else"
    ABOUT_TO_TIME_OUT = "about_to_time_out", "About to time out"
    STORAGE_PROBLEM = "storage_problem", "Files not stored"
    BUDGET = "budget", "Budget"
    GUARANTEE = "guarantee", "Guarantee not kept"
    ACCESS = NoticeKind.ACCESS.value, "Keys and access"
    QUOTA = NoticeKind.QUOTA.value, "Temporary quota ended"
    STRANDED = NoticeKind.STRANDED.value, "Moved or cancelled by a change"
    STORAGE_LIMIT = NoticeKind.STORAGE_LIMIT.value, "Storage limit"


class ChannelType(models.TextChoices):
    PORTAL = "portal"
    EMAIL = "email"
    SLACK = "slack"


# By default, the kinds that need no action are shown in the portal only.
_PORTAL_ONLY = NotificationKind.STARTED, NotificationKind.PREEMPTED, NotificationKind.MOVED
DEFAULT_CHANNELS: dict[str, list[str]] = {
    kind.value: [ChannelType.PORTAL.value] if kind in _PORTAL_ONLY else list(ChannelType.values)
    for kind in NotificationKind
}
DEFAULT_CHANNELS[NotificationKind.SUCCEEDED.value] = []  # only for those who ask


def visible_messages(principal: Principal) -> Q:
    """A message about a scope disappears with the reader's role there. A notice is personal, so it stays."""
    budgets = Q(kind=NotificationKind.BUDGET) & principal.where_or_above("scope")
    return principal.where(Permission.VIEW, "scope") | budgets | Q(kind__in=list(NoticeKind))


class BaseMessage(models.Model):
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="+", db_index=False)
    kind = models.CharField(max_length=20, choices=NotificationKind)
    detail = models.TextField()
    page = models.CharField(max_length=200)  # the path that the message links to
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        abstract = True


class NotificationQuerySet(models.QuerySet["Notification"]):
    def visible_to(self, principal: Principal) -> Self:
        if not principal.account:
            return self.none()
        return self.filter(visible_messages(principal), account=principal.account)

    def unread(self) -> Self:
        return self.filter(read=False)


class Notification(BaseMessage):
    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    read = models.BooleanField(default=False)
    # If this is a summary of requests that await approval, their pages.
    request_pages = models.JSONField(null=True, default=None)

    objects = NotificationQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["account", "-id"], name="notifications_by_account"),
            models.Index(fields=["account"], condition=Q(read=False), name="notifications_unread"),
            models.Index(
                fields=["scope"],
                condition=Q(read=False, kind=NotificationKind.APPROVAL_WANTED.value),
                name="unread_approvals_by_scope",
            ),
        ]


class Preferences(models.Model):
    account = models.OneToOneField(Account, models.CASCADE, related_name="+")
    chosen = models.JSONField(default=dict)  # channels by kind, where they differ from the defaults
    slack_sealed = models.TextField(blank=True)
    slack_masked = models.CharField(max_length=300, blank=True)

    @classmethod
    def for_account(cls, account: Account) -> "Preferences":
        """The saved preferences, or an unsaved row with the defaults."""
        return cls.objects.filter(account=account).first() or cls(account=account)

    @property
    def channels_by_kind(self) -> dict[str, list[str]]:
        return DEFAULT_CHANNELS | self.chosen


class NotificationChannel(LeasedEndpoint):
    """One account's email or Slack."""

    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    channel = models.CharField(max_length=10, choices=ChannelType)
    sent_at = models.DateTimeField(null=True)
    streak = models.PositiveIntegerField(default=0)  # how many sends in a row came soon after the one before

    class Meta:
        db_table = "events_outlet"
        constraints = [models.UniqueConstraint(fields=["account", "channel"], name="outlet_is_unique")]


class PendingMessage(BaseMessage):
    """A notification that waits to be part of the next email or Slack message of its endpoint."""

    endpoint = models.ForeignKey(
        NotificationChannel, models.CASCADE, related_name="pending_messages", db_column="outlet_id"
    )

    class Meta:
        db_table = "events_letter"
