"""Tunes glibc's allocator, so that the memory of one large request is returned before the next needs its own."""

import ctypes
from contextlib import suppress

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def configure_malloc() -> None:
    """Has the effect of MALLOC_ARENA_MAX=1 and two thresholds, which glibc reads only when a process starts.

    By default each thread gets a heap of its own, and the thresholds grow with the largest block that was freed. Either
    keeps freed memory in the process. Call this before any thread starts.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 1)
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, 2**20)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 4 * 2**20)


def return_free_memory() -> None:
    _call_glibc("malloc_trim", 0)


def _call_glibc(function: str, *arguments: int) -> None:
    with suppress(AttributeError, OSError, TypeError):  # another C library
        getattr(ctypes.CDLL(None), function)(*arguments)
