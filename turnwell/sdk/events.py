"""The event feed, webhooks and notifications."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from turnwell.records import Delivery, Event, NewWebhook, Notification, Preferences, Webhook
from turnwell.records.base import key_of
from turnwell.sdk.connection import Connection, Watched, path_to
from turnwell.sdk.following import Poller
from turnwell.sdk.resources import DeletableOwned, Endpoint, Listable, Singleton

NOW = "now"


class Feed(Iterator[Event]):
    """Events, the oldest first. Started again from its `cursor`, it misses none, and may repeat the last few."""

    def __init__(self, connection: Connection, cursor: str | None, filters: Mapping[str, Any], *, follow: bool) -> None:
        self._connection = connection
        self._filters = filters
        # "now" is resolved at once, so that the feed starts at this call and not when it is first read.
        self.cursor: str | None = self._fetch_page(NOW).data["cursor"] if cursor == NOW else cursor
        self._events = self._read_events(follow=follow)

    def __next__(self) -> Event:
        return next(self._events)

    def _fetch_page(self, cursor: str | None) -> Watched:
        return self._connection.watch("events/", cursor=cursor, **self._filters)

    def _read_events(self, *, follow: bool) -> Iterator[Event]:
        poller = Poller()
        while True:
            page = None
            version = None
            with poller.tolerate_outage():
                page, _, version = self._fetch_page(self.cursor)
            if page:
                yield from map(Event, page["results"])
                self.cursor = page["cursor"]
                if page["next"]:
                    continue
                if not follow:
                    return
            poller.wait_for_change(self._connection, [version])


class Events(Endpoint):
    """The filters are `type`, `project`, `department`, `workload` and `experiment`."""

    def list(self, cursor: str | None = None, **filters: Any) -> Feed:
        """The events since `cursor`, or all that are kept."""
        return Feed(self._connection, cursor, filters, follow=False)

    def follow(self, cursor: str | None = NOW, **filters: Any) -> Feed:
        """Events as they happen, without end."""
        return Feed(self._connection, cursor, filters, follow=True)


class Webhooks(DeletableOwned[Webhook]):
    def create(self, **fields: Any) -> NewWebhook:
        """The result's `secret` cannot be read again."""
        return self._request(NewWebhook, "POST", "webhooks/", fields)

    def rotate_secret(self, key: str | Webhook) -> NewWebhook:
        return self._request(NewWebhook, "POST", self._path(key, "rotate-secret"))

    def take_over(self, key: str | Webhook) -> Webhook:
        """Makes the caller the webhook's owner, whose role it then depends on."""
        return self._post_action(key, "take-over")

    def test(self, key: str | Webhook) -> Delivery:
        return self._request(Delivery, "POST", self._path(key, "test"))

    def deliveries(self, key: str | Webhook, **filters: Any) -> Iterator[Delivery]:
        return self._paginate(Delivery, self._path(key, "deliveries"), **filters)

    def delivery(self, key: str | Webhook, delivery: str | Delivery) -> Delivery:
        return self._request(Delivery, "GET", self._path(key) + path_to("deliveries", key_of(delivery)))

    def redeliver(self, key: str | Webhook, delivery: str | Delivery) -> Delivery:
        return self._request(Delivery, "POST", self._path(key) + path_to("deliveries", key_of(delivery), "redeliver"))


class Notifications(Listable[Notification]):
    @property
    def preferences(self) -> Singleton[Preferences]:
        return Singleton(self._connection, "notifications/preferences", Preferences)

    def mark_read(self, which: str | Notification | Sequence[str | Notification] | None = None) -> None:
        """Marks one notification or several as read. Without `which`, it marks them all."""
        if isinstance(which, str | Notification):
            which = [which]
        body = {} if which is None else {"ids": [key_of(notification) for notification in which]}
        self._connection.call("POST", "notifications/read/", body)
