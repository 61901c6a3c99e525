"""The order of events, and reading them in it.

Ids are given out before a transaction commits, so a follower who went by them would skip one that commits late.
Positions are given afterwards, by one transaction at a time, and each is above all that came before.
"""

import base64
import re
import time
from dataclasses import dataclass

from django.conf import settings
from django.db import transaction
from django.db.models import BigIntegerField, F
from django.db.models.functions import Greatest

from core.db import locks
from events.models import Event, Feed
from events.models.events import EventQuerySet
from events.specs import event_types
from events.specs.subscriptions import FeedQuery
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import Expired, Invalid
from turnwell.quantities import counted, format_duration

NOW = "now"


@dataclass(frozen=True)
class Page:
    events: list[Event]
    cursor: str
    has_more: bool


def number_events() -> Feed:
    """Gives a position to all that has committed."""
    waiting = Event.objects.filter(position=None)
    if waiting.exists():
        with transaction.atomic():
            locks.lock("feed")
            ids, feed = waiting.order_by("pk").values_list("pk", flat=True), Feed.current()
            if (first := ids.first()) and (last := ids.last()):
                shift = feed.numbered + 1 - first
                waiting.filter(pk__range=(first, last)).update(position=F("pk") + shift)
                Feed.objects.update(numbered=last + shift)
    return Feed.current()


def skip_lost_positions() -> None:
    """After a restore, followers hold cursors from a history that is lost. New events must come after all of those."""
    Feed.current()
    Feed.objects.update(numbered=Greatest("numbered", time.time_ns() // 1000, output_field=BigIntegerField()))


def read(principal: Principal, query: FeedQuery) -> Page:
    feed = number_events()
    after = feed.numbered if query.cursor == NOW else _position_in(query.cursor, feed) if query.cursor else 0
    rows = _matching(principal, query).filter(position__gt=after, position__lte=feed.numbered)
    found = list(rows.in_full().order_by("position")[: query.limit + 1])
    if query.cursor and after < Feed.current().pruned:  # asked last, since the sweep may have been at work meanwhile
        advice = "Take a new one with `cursor=now`, and then read afresh what you follow."
        raise Expired(f"Events {_how_long()}, and some after this cursor are gone. {advice}")
    has_more = len(found) > query.limit
    # It moves past what did not match, so that the cursor of a quiet project does not grow old.
    last = found[query.limit - 1].position if has_more else feed.numbered
    return Page(found[: query.limit], base64.urlsafe_b64encode(f"at:{last}".encode()).decode().rstrip("="), has_more)


def _how_long() -> str:
    if not (kept := settings.KEEP_FEED):
        return "used to expire"
    return f"are kept for {format_duration(kept.total_seconds()) if kept.seconds else counted(kept.days, 'day')}"


def _position_in(cursor: str, feed: Feed) -> int:
    try:
        match = re.fullmatch(rb"at:([0-9]{1,18})", base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        match = None
    if not match or int(match[1]) > feed.numbered:
        raise Invalid.at("cursor", "This is not a cursor of this portal's. Use one that it gave, unchanged, or `now`.")
    return int(match[1])


def _matching(principal: Principal, query: FeedQuery) -> EventQuerySet:
    rows = Event.objects.visible_to(principal)
    if query.type:
        rows = rows.filter(type__in=[each for each in event_types.TYPES if event_types.is_among(each, query.type)])
    if query.project:
        rows = rows.filter(scope__in=list(Scope.objects.projects().called(query.project).values_list("pk", flat=True)))
    if query.department:
        above = Scope.objects.departments().called(query.department).first()
        rows = rows.filter(scope__path__startswith=above.path) if above else rows.none()
    keys = {"workload": query.workload, "experiment": query.experiment}
    return rows.filter(**{field: key.lower() for field, key in keys.items() if key})
