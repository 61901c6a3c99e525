from events.models.events import Event, Feed, Mark
from events.models.notifications import Letter, Notification, Outlet, Preferences
from events.models.webhooks import Delivery, Webhook

__all__ = ["Delivery", "Event", "Feed", "Letter", "Mark", "Notification", "Outlet", "Preferences", "Webhook"]
