"""Turns events into webhook deliveries and notifications.

One transaction creates those rows and advances `Feed.published`, so every event is published exactly once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.db import transaction
from django.utils import timezone

from core.db import locks
from core.db.sql import fetch_related
from events.models import Delivery, Event, Feed, Webhook
from events.notifying.approvals import mark_decided_as_read
from events.notifying.audiences import notification_kind
from events.notifying.notifications import notify_of_events
from events.services.enqueueing import enqueue_deliveries, enqueue_messages, enqueue_publishing
from events.services.positions import assign_positions
from events.specs import event_types
from workloads.specs.states import FINAL

PUBLISHING_LOCK = "publishing"  # also held while a webhook is changed
BATCH_SIZE = 2000
_REQUEST_ENDING_TYPES = {event_types.APPROVAL_DECIDED, *(f"workload.{state}" for state in FINAL)}


def publish_events() -> None:
    assign_positions()
    with transaction.atomic():
        locks.lock(PUBLISHING_LOCK)
        feed = Feed.current()
        unpublished = Event.objects.filter(position__gt=feed.published, position__lte=feed.numbered)
        events = list(unpublished.order_by("position")[:BATCH_SIZE])
        _publish(events)
        # A decision has done this too, but could not see a notification that was being published at that moment.
        mark_decided_as_read({event.scope_id for event in events if event.type in _REQUEST_ENDING_TYPES})
        is_full_batch = len(events) == BATCH_SIZE
        last_position = events[-1].position if is_full_batch else feed.numbered
        Feed.objects.update(published=last_position, check_at=timezone.now())
    enqueue_deliveries()
    enqueue_messages()
    # Events that came meanwhile wait for the next sweep, or a busy site would publish nonstop in tiny batches.
    if is_full_batch:
        enqueue_publishing()


def _publish(events: Sequence[Event]) -> None:
    """Most events notify nobody. Unless a webhook could want those, their scopes and requesters are not read."""
    has_webhooks = Webhook.objects.filter(active=True).exists()
    wanted = [event for event in events if has_webhooks or notification_kind(event)]
    if not wanted:
        return
    fetch_related(wanted, "scope__parent", "requester")
    Delivery.objects.bulk_create(_build_deliveries(wanted), batch_size=500)
    notify_of_events(wanted)


def _build_deliveries(events: Sequence[Event]) -> Iterator[Delivery]:
    now = timezone.now()
    scope_ids = {scope_id for event in events for scope_id in event.scope.lineage}
    webhooks_by_scope = defaultdict(list)
    for webhook in Webhook.objects.filter(scope__in=scope_ids, active=True):
        webhooks_by_scope[webhook.scope_id].append(webhook)
    for event in events:
        for scope_id in event.scope.lineage:
            for webhook in webhooks_by_scope[scope_id]:
                if event.at >= webhook.created_at and event_types.matches_filter(event.type, webhook.events):
                    yield Delivery(webhook=webhook, payload=event.payload, created_at=now, due_at=now)
