"""Messages that wake workers to publish and to send. A lost one costs only the wait for the sweep."""

from django.db.models import Exists, F, OuterRef

from events.feed import number_events
from events.models import Delivery, Feed, Letter, Outlet, Webhook
from events.models.notifications import Channel
from workloads.running.sweep import wake_what_is_due

PUBLISH = "turnwell.publish"
DELIVER = "turnwell.deliver"
MAIL = "turnwell.mail"
CHAT = "turnwell.chat"


def wake_publisher() -> None:
    if (feed := number_events()).published < feed.numbered:
        wake_what_is_due(Feed.objects.filter(published__lt=F("numbered")), PUBLISH)


def wake_webhooks() -> None:
    has_work = Exists(Delivery.objects.due().filter(webhook=OuterRef("pk")))
    wake_what_is_due(Webhook.objects.filter(has_work, active=True), DELIVER)


def wake_outlets() -> None:
    if Letter.objects.exists():
        has_work = Exists(Letter.objects.filter(outlet=OuterRef("pk")))
        for channel, task in (Channel.EMAIL, MAIL), (Channel.SLACK, CHAT):
            wake_what_is_due(Outlet.objects.filter(has_work, channel=channel), task)
