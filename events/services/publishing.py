"""Turns events into deliveries and notifications, in the transaction that notes how far that has come."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.db import transaction
from django.utils import timezone

from core.db import locks
from events.models import Delivery, Event, Feed, Webhook
from events.notifying.notifications import notify
from events.services.enqueueing import enqueue_deliveries, enqueue_messages, enqueue_publishing
from events.services.feed import number_events
from events.specs import event_types

LOCK = "publishing"  # also held to change a webhook
BATCH = 2000


def publish() -> None:
    number_events()
    with transaction.atomic():
        locks.lock(LOCK)
        feed = Feed.current()
        fresh = Event.objects.filter(position__gt=feed.published, position__lte=feed.numbered)
        events = list(fresh.in_full().order_by("position")[:BATCH])
        Delivery.objects.bulk_create(_deliveries_of(events), batch_size=500)
        notify(events)
        last = events[-1].position if len(events) == BATCH else feed.numbered
        Feed.objects.update(published=last, check_at=timezone.now())
    enqueue_deliveries()
    enqueue_messages()
    enqueue_publishing()


def _deliveries_of(events: Sequence[Event]) -> Iterator[Delivery]:
    by_scope, now = defaultdict(list), timezone.now()
    scopes = {key for event in events for key in event.scope.lineage}
    for webhook in Webhook.objects.filter(scope__in=scopes, active=True):
        by_scope[webhook.scope_id].append(webhook)
    for event in events:
        for webhook in (each for key in event.scope.lineage for each in by_scope[key]):
            if event.at >= webhook.created_at and event_types.is_among(event.type, webhook.events):
                yield Delivery(webhook=webhook, payload=event.payload, created_at=now, due_at=now)
