"""Reads the feed of events from a cursor, which is an encoded position."""

import base64
import re
from dataclasses import dataclass

from django.conf import settings

from events.models import Event, Feed
from events.models.events import EventQuerySet
from events.services.positions import assign_positions
from events.specs import event_types
from events.specs.feed import FeedQuery
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import Expired, Invalid
from turnwell.quantities import format_count, format_duration


@dataclass(frozen=True)
class FeedPage:
    events: list[Event]
    cursor: str
    has_more: bool


def read_feed(principal: Principal, query: FeedQuery) -> FeedPage:
    feed = assign_positions()
    start = _decode_cursor(query.cursor, feed)
    rows = _filter_events(principal, query).filter(position__gt=start, position__lte=feed.numbered)
    events = list(rows.with_related().order_by("position")[: query.limit + 1])
    # Check for expiry after reading, since the sweep may have pruned events in the meantime.
    if query.cursor and start < Feed.current().pruned:
        advice = "Take a new one with `cursor=now`, and then read afresh what you follow."
        raise Expired(f"Events {_retention_phrase()}, and some after this cursor are gone. {advice}")
    has_more = len(events) > query.limit
    # The cursor moves past events that did not match, so that the cursor of a quiet project does not expire.
    end = events[query.limit - 1].position if has_more else feed.numbered
    return FeedPage(events[: query.limit], _encode_cursor(end), has_more)


def _retention_phrase() -> str:
    retention = settings.KEEP_FEED
    if not retention:
        return "used to expire"
    length = format_duration(retention.total_seconds()) if retention.seconds else format_count(retention.days, "day")
    return f"are kept for {length}"


def _encode_cursor(position: int | None) -> str:
    return base64.urlsafe_b64encode(f"at:{position}".encode()).decode().rstrip("=")


def _decode_cursor(cursor: str, feed: Feed) -> int:
    if not cursor:
        return 0
    if cursor == "now":
        return feed.numbered
    try:
        match = re.fullmatch(rb"at:([0-9]{1,18})", base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        match = None
    if not match or int(match[1]) > feed.numbered:
        raise Invalid.at("cursor", "This is not a cursor of this portal's. Use one that it gave, unchanged, or `now`.")
    return int(match[1])


def _filter_events(principal: Principal, query: FeedQuery) -> EventQuerySet:
    rows = Event.objects.visible_to(principal)
    if query.type:
        types = [name for name in event_types.TYPES if event_types.matches_filter(name, query.type)]
        rows = rows.filter(type__in=types)
    if query.project:
        rows = rows.filter(scope__in=list(Scope.objects.projects().called(query.project).values_list("pk", flat=True)))
    if query.department:
        department = Scope.objects.departments().called(query.department).first()
        rows = rows.filter(scope__path__startswith=department.path) if department else rows.none()
    if query.workload:
        rows = rows.filter(workload=query.workload.lower())
    if query.experiment:
        rows = rows.filter(experiment=query.experiment.lower())
    return rows
