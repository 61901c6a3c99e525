from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from core.http.routes import NAME
from events.api.feed import Events
from events.api.notifications import NotificationPreferences, Notifications
from events.api.outbound import Outbound
from events.api.webhooks import Webhooks
from events.views import notifications, outbound, webhooks

_router = SimpleRouter()
_router.register("webhooks", Webhooks, basename="api-webhooks")
_router.register("notifications", Notifications, basename="api-notifications")

api = [
    *_router.urls,
    path("events/", Events.as_view()),
    path("notifications/preferences/", NotificationPreferences.as_view()),
    path("outbound/", Outbound.as_view()),
]
pages = [
    path("webhooks/", webhooks.webhook_list, name="webhooks"),
    path("new/webhook/", webhooks.edit_webhook, name="new-webhook"),
    path("webhooks/<name>/", webhooks.webhook_page, name="webhook"),
    path("webhooks/<name>/edit/", webhooks.edit_webhook, name="webhook-edit"),
    re_path(f"^webhooks/{NAME}/(?P<action>test|take-over|rotate-secret|delete)/$", webhooks.act, name="webhook-action"),
    path("webhooks/<name>/deliveries/<key>/", webhooks.delivery_page, name="delivery"),
    path(
        "webhooks/<name>/deliveries/<key>/redeliver/", webhooks.act, {"action": "redeliver"}, name="delivery-redeliver"
    ),
    path("notifications/", notifications.notification_list, name="notifications"),
    path("notifications/read/", notifications.read, name="notifications-read"),
    path("notifications/preferences/", notifications.preferences_page, name="notification-preferences"),
    path("outbound/", outbound.outbound_page, name="outbound"),
]
