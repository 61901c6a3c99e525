"""Clears this app's references to a department or a project that is about to be deleted."""

from django.dispatch import receiver

from events.models import Event, Notification, PendingMessage
from quotas import signals
from quotas.models import Pool
from tenants.models import Scope


@receiver(signals.deleting)
def on_deleting(row: Scope | Pool, **_: object) -> None:
    """The scope's events stay in the feed, under its parent."""
    if isinstance(row, Scope):
        Event.objects.filter(scope=row).update(scope=row.parent)
        Notification.objects.filter(scope=row).delete()
        PendingMessage.objects.filter(scope=row).delete()
