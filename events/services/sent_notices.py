"""Remembers which notices have been sent, so that one whose cause lasts is sent only once."""

from collections.abc import Collection
from datetime import timedelta

from django.utils import timezone

from events.models import EventDedupKey

_KEPT_FOR = timedelta(days=3650)  # a key is released sooner, once its cause is over


class SentNotices:
    """The keys of one sender, who has a prefix of its own."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def sent_keys(self) -> set[str]:
        stored = EventDedupKey.objects.filter(key__startswith=self._prefix).values_list("key", flat=True)
        return {key.removeprefix(self._prefix) for key in stored}

    def claim(self, key: str) -> bool:
        """Returns whether the key is new. Call it in the transaction that sends the notice."""
        defaults = {"kept_until": timezone.now() + _KEPT_FOR}
        _, is_new = EventDedupKey.objects.get_or_create(key=self._prefix + key, defaults=defaults)
        return is_new

    def claim_all(self, keys: Collection[str]) -> None:
        """For keys that `sent_keys` lacked. If another sender has claimed one since, the transaction fails."""
        kept_until = timezone.now() + _KEPT_FOR
        rows = [EventDedupKey(key=self._prefix + key, kept_until=kept_until) for key in keys]
        EventDedupKey.objects.bulk_create(rows, batch_size=500)

    def release(self, keys: Collection[str]) -> None:
        """These notices are sent again if their cause comes back."""
        EventDedupKey.objects.filter(key__in=[self._prefix + key for key in keys]).delete()
