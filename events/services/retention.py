"""Deletes old events, deliveries, messages and keys."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.tasks.isolation import run_isolated
from events.models import Delivery, Event, EventDedupKey, Feed, Notification, PendingMessage, Webhook

BATCH_SIZE = 5000
MESSAGE_RETENTION = timedelta(days=30)  # also for deliveries. The feed's retention is a setting


def forget_old_events() -> None:
    run_isolated(_prune_feed, _delete_old_messages, _delete_expired_dedup_keys, _clear_rotated_secrets)


def _prune_feed() -> None:
    now = timezone.now()
    while settings.KEEP_FEED and _prune_feed_batch(now - settings.KEEP_FEED) == BATCH_SIZE:
        pass


def _prune_feed_batch(cutoff: datetime) -> int:
    """Deletes only published events, and only from the feed's start, so that one position says what is gone."""
    published = Event.objects.filter(position__lte=Feed.current().published).order_by("position")
    positions = []
    for position, recorded_at in published.values_list("position", "at")[:BATCH_SIZE]:
        if recorded_at >= cutoff:
            break
        positions.append(position)
    if positions:
        with transaction.atomic():
            Event.objects.filter(position__lte=positions[-1]).delete()
            Feed.objects.filter(pruned__lt=positions[-1]).update(pruned=positions[-1])
    return len(positions)


def _delete_old_messages() -> None:
    cutoff = timezone.now() - MESSAGE_RETENTION
    for rows in Delivery.objects, Notification.objects, PendingMessage.objects:
        old_ids = rows.filter(created_at__lt=cutoff).values_list("pk", flat=True)
        deleted = BATCH_SIZE
        while deleted == BATCH_SIZE:
            deleted, _ = rows.filter(pk__in=old_ids[:BATCH_SIZE]).delete()


def _delete_expired_dedup_keys() -> None:
    EventDedupKey.objects.filter(kept_until__lt=timezone.now()).delete()


def _clear_rotated_secrets() -> None:
    Webhook.objects.filter(previous_until__lt=timezone.now()).update(previous_sealed="", previous_until=None)
