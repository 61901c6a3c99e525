"""The event feed, webhooks and notifications."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from turnwell.records import Delivery, Event, NewWebhook, Notification, Preferences, Webhook
from turnwell.sdk.connection import Connection, path_to
from turnwell.sdk.following import Poller
from turnwell.sdk.record import key_of
from turnwell.sdk.resources import Listed, OwnedItems, Routes, Setting

NOW = "now"


class Feed(Iterator[Event]):
    """Events, the oldest first. Started again from its `cursor`, it misses none, and may repeat the last few."""

    def __init__(self, portal: Connection, cursor: str | None, filters: Mapping[str, Any], *, follows: bool) -> None:
        self._portal, self._filters = portal, filters
        # The present is the moment of the call, not that of the first step.
        self.cursor: str | None = self._page(NOW)["cursor"] if cursor == NOW else cursor
        self._events = self._read(follows)

    def __next__(self) -> Event:
        return next(self._events)

    def _page(self, cursor: str | None) -> Any:
        return self._portal.call("GET", "events/", cursor=cursor, **self._filters)

    def _read(self, follows: bool) -> Iterator[Event]:
        poller = Poller()
        while True:
            page = None
            with poller.turn():
                page = self._page(self.cursor)
            if page:
                yield from map(Event, page["results"])
                self.cursor = page["cursor"]
                if page["next"]:
                    continue
                if not follows:
                    return
            poller.rest()


class Events(Routes):
    """The filters are `type`, `project`, `department`, `workload` and `experiment`."""

    def list(self, cursor: str | None = None, **filters: Any) -> Feed:
        """What has happened since `cursor`, or all that is kept."""
        return Feed(self._portal, cursor, filters, follows=False)

    def follow(self, cursor: str | None = NOW, **filters: Any) -> Feed:
        """Events as they happen, without end."""
        return Feed(self._portal, cursor, filters, follows=True)


class Webhooks(OwnedItems[Webhook]):
    def create(self, **fields: Any) -> NewWebhook:
        """Its `secret` cannot be read again."""
        return self._one(NewWebhook, "POST", "webhooks/", fields)

    def rotate_secret(self, key: str | Webhook) -> NewWebhook:
        return self._one(NewWebhook, "POST", self._path(key, "rotate-secret"))

    def take_over(self, key: str | Webhook) -> Webhook:
        """It then rests on the caller's role."""
        return self._act(key, "take-over")

    def test(self, key: str | Webhook) -> Delivery:
        return self._one(Delivery, "POST", self._path(key, "test"))

    def deliveries(self, key: str | Webhook, **filters: Any) -> Iterator[Delivery]:
        return self._each(Delivery, self._path(key, "deliveries"), **filters)

    def delivery(self, key: str | Webhook, delivery: str | Delivery) -> Delivery:
        return self._one(Delivery, "GET", self._path(key) + path_to("deliveries", key_of(delivery)))

    def redeliver(self, key: str | Webhook, delivery: str | Delivery) -> Delivery:
        return self._one(Delivery, "POST", self._path(key) + path_to("deliveries", key_of(delivery), "redeliver"))


class Notifications(Listed[Notification]):
    @property
    def preferences(self) -> Setting[Preferences]:
        return Setting(self._portal, "notifications/preferences", Preferences)

    def mark_read(self, which: str | Notification | Sequence[str | Notification] | None = None) -> None:
        """One or several. Without `which`, all."""
        which = [which] if isinstance(which, str | Notification) else which
        self._portal.call("POST", "notifications/read/", {} if which is None else {"ids": [*map(key_of, which)]})
