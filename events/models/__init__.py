"""The tables of the feed (`events`), of webhooks and of notifications. Start with `events`.

These modules may import `events.specs` and the apps below.
"""

from events.models.events import Event, EventDedupKey, Feed
from events.models.invitations import InvitationEmail
from events.models.notifications import Notification, NotificationChannel, PendingMessage, Preferences
from events.models.statements import StatementSubscription
from events.models.webhooks import Delivery, Webhook

__all__ = [
    "Delivery",
    "Event",
    "EventDedupKey",
    "Feed",
    "InvitationEmail",
    "Notification",
    "NotificationChannel",
    "PendingMessage",
    "Preferences",
    "StatementSubscription",
    "Webhook",
]
