"""Messages that wake workers to publish and to send. A lost one costs only the wait for the sweep."""

from django.db.models import Exists, F, OuterRef

from events.models import Delivery, Feed, NotificationChannel, PendingMessage, Webhook
from events.models.notifications import Channel
from events.services.feed import number_events
from workloads.periodic.sweep import enqueue_due_rows

PUBLISH = "turnwell.publish"
DELIVER = "turnwell.deliver"
MAIL = "turnwell.mail"
CHAT = "turnwell.chat"


def enqueue_publishing() -> None:
    if (feed := number_events()).published < feed.numbered:
        enqueue_due_rows(Feed.objects.filter(published__lt=F("numbered")), PUBLISH)


def enqueue_deliveries() -> None:
    has_work = Exists(Delivery.objects.due().filter(webhook=OuterRef("pk")))
    enqueue_due_rows(Webhook.objects.filter(has_work, active=True), DELIVER)


def enqueue_messages() -> None:
    if PendingMessage.objects.exists():
        has_work = Exists(PendingMessage.objects.filter(outlet=OuterRef("pk")))
        for channel, task in (Channel.EMAIL, MAIL), (Channel.SLACK, CHAT):
            enqueue_due_rows(NotificationChannel.objects.filter(has_work, channel=channel), task)
