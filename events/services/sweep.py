from datetime import datetime, timedelta
from itertools import takewhile

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.tasks.isolation import run_each_isolated
from events.models import Delivery, Event, EventDedupKey, Feed, Notification, PendingMessage, Webhook
from events.recording.warnings import warn_of_budgets, warn_of_time_limits
from events.services.enqueueing import enqueue_deliveries, enqueue_messages, enqueue_publishing

BATCH = 5000
KEPT_FOR = timedelta(days=30)  # deliveries, notifications and letters. The feed has a setting


def sweep_events() -> None:
    run_each_isolated(enqueue_publishing, enqueue_deliveries, enqueue_messages)


def forget_old_events() -> None:
    run_each_isolated(_forget_feed, _forget_messages, _forget_marks, _forget_previous_secrets)


def _forget_feed() -> None:
    now = timezone.now()
    while settings.KEEP_FEED and _prune_feed(now - settings.KEEP_FEED) == BATCH:
        pass


def _forget_messages() -> None:
    before = timezone.now() - KEPT_FOR
    for model in Delivery, Notification, PendingMessage:
        old = model._default_manager.filter(created_at__lt=before).values_list("pk", flat=True)
        while model._default_manager.filter(pk__in=old[:BATCH]).delete()[0] == BATCH:
            pass


def _forget_marks() -> None:
    EventDedupKey.objects.filter(kept_until__lt=timezone.now()).delete()


def _forget_previous_secrets() -> None:
    Webhook.objects.filter(previous_until__lt=timezone.now()).update(previous_sealed="", previous_until=None)


def _prune_feed(before: datetime) -> int:
    """Only from its start, so that one position says what is gone, and only what has been published."""
    oldest = Event.objects.filter(position__lte=Feed.current().published).order_by("position")
    if old := list(takewhile(lambda row: row[1] < before, oldest.values_list("position", "at")[:BATCH])):
        with transaction.atomic():
            Event.objects.filter(position__lte=(last := old[-1][0])).delete()
            Feed.objects.filter(pruned__lt=last).update(pruned=last)
    return len(old)


PERIODIC_TASKS = (sweep_events, 1), (warn_of_time_limits, 30), (warn_of_budgets, 30), (forget_old_events, 600)
