from events.models.events import Event, EventDedupKey, Feed
from events.models.notifications import Notification, NotificationChannel, PendingMessage, Preferences
from events.models.webhooks import Delivery, Webhook

__all__ = [
    "Delivery",
    "Event",
    "EventDedupKey",
    "Feed",
    "Notification",
    "NotificationChannel",
    "PendingMessage",
    "Preferences",
    "Webhook",
]
