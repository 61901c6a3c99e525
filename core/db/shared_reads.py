"""Lets the live pages that one change has woken share a read whose result is the same for each of them.

Outside `sharing_reads` nothing is shared, so any other request reads for itself.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

MAX_AGE_SECONDS = 10  # for what changes with the clock alone


@dataclass
class _Read:
    began_at: float = field(default_factory=time.monotonic)
    mutex: threading.Lock = field(default_factory=threading.Lock)
    results: list[Any] = field(default_factory=list)  # empty until it has succeeded


_state: ContextVar[str | None] = ContextVar("shared_state", default=None)
_reads: dict[tuple[str, Hashable], _Read] = {}
_reads_mutex = threading.Lock()


@contextmanager
def sharing_reads(state: str | None) -> Iterator[None]:
    """`state` is a digest of the site, taken before the block. Reads are shared between blocks that have the same."""
    token = _state.set(state)
    try:
        yield
    finally:
        _state.reset(token)


def is_sharing_reads() -> bool:
    return _state.get() is not None


def shared_read(key: Hashable, read: Callable[[], T]) -> T:
    """The key must name all that the result depends on, and nobody may change the result."""
    state = _state.get()
    if state is None:
        return read()
    with _reads_mutex:
        oldest = time.monotonic() - MAX_AGE_SECONDS
        for old_key in [old_key for old_key, old in _reads.items() if old.began_at < oldest]:
            del _reads[old_key]
        shared = _reads.setdefault((state, key), _Read())
    with shared.mutex:
        if not shared.results:
            shared.results.append(read())
        return shared.results[0]
