from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from events.api.feed import Events
from events.api.notifications import NotificationPreferences, Notifications
from events.api.outbound import Outbound
from events.api.webhooks import Webhooks
from events.pages import notifications, outbound, webhooks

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
    path("webhooks/", webhooks.webhook_list),
    path("new/webhook/", webhooks.edit_webhook),
    path("webhooks/<name>/", webhooks.webhook_page),
    path("webhooks/<name>/edit/", webhooks.edit_webhook),
    re_path("^webhooks/(?P<name>[^/]+)/(?P<action>test|take-over|rotate-secret|delete)/$", webhooks.act),
    path("webhooks/<name>/deliveries/<key>/", webhooks.delivery_page),
    path("webhooks/<name>/deliveries/<key>/redeliver/", webhooks.act, {"action": "redeliver"}),
    path("notifications/", notifications.notification_list),
    path("notifications/read/", notifications.read),
    path("notifications/preferences/", notifications.preferences_page),
    path("outbound/", outbound.outbound_page),
]
