"""One thing that a change does to somebody, for the preview that is shown before it is saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

MAX_NAMED = 10


class EffectKind(StrEnum):
    """In the order in which a preview lists them."""

    REMOVAL = "removal"
    CANCEL = "cancel"
    STOP = "stop"
    MOVE = "move"
    BILLS = "bills"
    ACCESS = "access"
    KEYS = "keys"
    WAIT = "wait"
    GUARANTEE = "guarantee"
    START = "start"
    NOTE = "note"


@dataclass(frozen=True)
class Effect:
    kind: EffectKind
    detail: str
    # What the effect applies to, if `detail` holds figures that change or names only some. The user confirms these.
    subjects: frozenset[object] = frozenset()
    stops_work: bool = False  # whether it cancels, stops or pauses workloads that exist now

    @property
    def is_harmful(self) -> bool:
        return self.kind not in (EffectKind.START, EffectKind.NOTE)


def summarize_labels(labels: Sequence[str], total: int | None = None) -> str:
    """The first few labels, and how many more there are. Give `total` if `labels` are not all of them."""
    named = list(labels[:MAX_NAMED])
    more = (len(labels) if total is None else total) - len(named)
    if more:
        named.append(f"{more:,} more")
    return join_words(named, "and")


def join_words(words: Sequence[str], conjunction: str) -> str:
    """Such as "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last
