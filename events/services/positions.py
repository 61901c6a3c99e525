"""Puts committed events in the order of the feed.

An id is assigned before its transaction commits, so a reader that went by ids would skip an event that commits late.
Positions are assigned after the commit, by one transaction at a time, and each is above all earlier positions.
"""

import time

from django.db import transaction
from django.db.models import BigIntegerField, F
from django.db.models.functions import Greatest

from core.db import locks
from events.models import Event, Feed


def assign_positions() -> Feed:
    """Gives a position to every committed event that has none, and returns the feed as it then stands."""
    unnumbered = Event.objects.filter(position=None)
    if unnumbered.exists():
        with transaction.atomic():
            locks.lock("feed")
            feed = Feed.current()
            ids = unnumbered.order_by("pk").values_list("pk", flat=True)
            first_id = ids.first()
            last_id = first_id and ids.last()
            if first_id and last_id:
                offset = feed.numbered + 1 - first_id
                unnumbered.filter(pk__range=(first_id, last_id)).update(position=F("pk") + offset)
                Feed.objects.update(numbered=last_id + offset)
    return Feed.current()


def skip_lost_positions() -> None:
    """After a restore, readers hold cursors from a lost history. New events must come after all those cursors."""
    Feed.current()  # creates the row if there is none
    microseconds = time.time_ns() // 1000
    Feed.objects.update(numbered=Greatest("numbered", microseconds, output_field=BigIntegerField()))
