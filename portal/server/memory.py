"""Keeps large requests from adding up in memory. Each can grow to many times its size while it is parsed."""

import ctypes
import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LONGEST_TURN = 10  # seconds, so that one slow request cannot shut out the others

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class Turns:
    """A lock that passes to the next in line, and to that one alone, when its holder takes too long."""

    def __init__(self, longest: float = LONGEST_TURN) -> None:
        self._longest, self._freed, self._until = longest, threading.Condition(), 0.0

    @contextmanager
    def take(self) -> Iterator[None]:
        with self._freed:
            while (left := self._until - time.monotonic()) > 0:
                self._freed.wait(left)
            self._until = mine = time.monotonic() + self._longest
        try:
            yield
        finally:
            with self._freed:
                if self._until == mine:
                    self._until = 0.0
                    self._freed.notify()


def share_one_heap() -> None:
    """Before any thread starts. By itself glibc gives threads heaps of their own, and each keeps what it has freed."""
    _glibc("mallopt", _M_ARENA_MAX, 1)
    _glibc("mallopt", _M_MMAP_THRESHOLD, 2**20)
    _glibc("mallopt", _M_TRIM_THRESHOLD, 4 * 2**20)


def give_back() -> None:
    """A request is a cycle, so only a collection frees it."""
    gc.collect()
    _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> None:
    with suppress(AttributeError, OSError, TypeError):  # another C library
        getattr(ctypes.CDLL(None), function)(*arguments)
