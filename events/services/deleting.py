from typing import Any

from events.models import Event, Notification, PendingMessage
from quotas.models import Pool
from tenants.models import Scope


def release_for_deletion(row: Scope | Pool, **_: Any) -> None:
    """The events of a deleted department or project stay in the feed, under the department that held it."""
    if isinstance(row, Scope):
        Event.objects.filter(scope=row).update(scope=row.parent)
        Notification.objects.filter(scope=row).delete()
        PendingMessage.objects.filter(scope=row).delete()
