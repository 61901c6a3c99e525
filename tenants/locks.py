"""Named locks. On PostgreSQL they are advisory locks, which end with their holder's connection.

SQLite is used by one process only, and its immediate transactions already run one at a time.
"""

import hashlib
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import DatabaseError, connection

SITE = "site"  # held to change the organisation, and shared by scheduler passes

_in_process: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()
_registry = threading.Lock()


def lock(name: str, *, shared: bool = False) -> None:
    """Holds the lock until the transaction ends. Take SITE before a pool, and both before any row."""
    assert connection.in_atomic_block, "a transaction must be open"
    if connection.vendor == "postgresql":
        _call("pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock", name)


@contextmanager
def exclusive(name: str, *, wait: bool = True) -> Iterator[bool]:
    """Holds the lock with no transaction open, for work that calls a cluster. Yields whether it was got."""
    if connection.vendor != "postgresql":
        with _registry:
            semaphore = _in_process.setdefault(name, threading.Semaphore())
        held = semaphore.acquire(blocking=wait)
        try:
            yield held
        finally:
            if held:
                semaphore.release()
        return
    held = _call("pg_advisory_lock" if wait else "pg_try_advisory_lock", name) is not False
    try:
        yield held
    finally:
        if held:
            with suppress(DatabaseError):  # a broken connection has let go already
                _call("pg_advisory_unlock", name)


def _call(function: str, name: str) -> object:
    key = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(%s::bigint)", [key])
        return cursor.fetchone()[0]
