"""For how long a department can cover the temporary quota inside it, from what it has spare or for a time.

A migration uses `FOREVER`, `Span` and `Cover`, so they must keep their names and their behaviour.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

FOREVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Span:
    """GPUs from now until a moment."""

    gpus: int
    ends_at: datetime


class Cover:
    """The GPUs that a department has left to give, by when it loses them."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._left = Counter[datetime]()
        for span in spans:
            self._left[span.ends_at] += span.gpus

    def take(self, wanted: Span) -> list[Span]:
        """Takes as much of `wanted` as is left, and returns its parts, the longest first.

        A part ends early where its cover does. The cover that lasts just long enough is used first, so spans that can
        all be covered in full are, in whatever order they are taken.
        """
        long_enough = sorted(end for end in self._left if end >= wanted.ends_at)
        too_short = sorted((end for end in self._left if end < wanted.ends_at), reverse=True)
        parts = Counter[datetime]()
        for end in long_enough + too_short:
            taken = min(self._left[end], wanted.gpus - parts.total())
            if taken > 0:
                self._left[end] -= taken
                parts[min(end, wanted.ends_at)] += taken
        return [Span(gpus, end) for end, gpus in parts.items()]
