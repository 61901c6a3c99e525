"""This app's routes. The portal mounts `api` under the API's prefix, and `pages` at the root."""

from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from core.http.routes import NAME
from events.api.feed import FeedView
from events.api.notifications import NotificationPreferencesView, NotificationViewSet
from events.api.outbound import OutboundView
from events.api.webhooks import WebhookViewSet
from events.views import notifications, outbound, webhooks

_router = SimpleRouter()
_router.register("webhooks", WebhookViewSet, basename="api-webhooks")
_router.register("notifications", NotificationViewSet, basename="api-notifications")

api = [
    *_router.urls,
    path("events/", FeedView.as_view(), name="api-events"),
    path("notifications/preferences/", NotificationPreferencesView.as_view()),
    path("outbound/", OutboundView.as_view()),
]
pages = [
    path("webhooks/", webhooks.webhook_list, name="webhooks"),
    path("new/webhook/", webhooks.create_webhook, name="new-webhook"),
    path("webhooks/<name>/", webhooks.webhook_detail, name="webhook"),
    path("webhooks/<name>/edit/", webhooks.edit_webhook, name="webhook-edit"),
    re_path(
        f"^webhooks/{NAME}/(?P<action>test|take-over|rotate-secret|delete)/$",
        webhooks.webhook_action,
        name="webhook-action",
    ),
    path("webhooks/<name>/deliveries/<key>/", webhooks.delivery_detail, name="delivery"),
    path(
        "webhooks/<name>/deliveries/<key>/redeliver/",
        webhooks.webhook_action,
        {"action": "redeliver"},
        name="delivery-redeliver",
    ),
    path("notifications/", notifications.notification_list, name="notifications"),
    path("notifications/read/", notifications.read_notifications, name="notifications-read"),
    path("notifications/preferences/", notifications.edit_preferences, name="notification-preferences"),
    path("outbound/", outbound.edit_outbound, name="outbound"),
]
