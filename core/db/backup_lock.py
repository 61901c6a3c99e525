"""Keeps stored files from being erased during a backup, whose snapshot of the database may still name them.

Code that erases a file first commits the row that records the erasure, and then calls `may_erase`. A backup that begins
after that call sees the committed row, and so does not need the file.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import DatabaseError, connection

from core.db.connections import keeping_connection

_KEY = 1953985132, 1  # A key of two integers cannot collide with the named locks, whose keys are one bigint.


@contextmanager
def blocking_erasure() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock_shared(%s, %s)", _KEY)
    try:
        with keeping_connection():
            yield
    finally:
        with suppress(DatabaseError), connection.cursor() as cursor:  # A broken connection has released the lock.
            cursor.execute("SELECT pg_advisory_unlock_shared(%s, %s)", _KEY)


def may_erase() -> bool:
    """Whether no backup is running."""
    if connection.vendor != "postgresql":
        return True
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database WHERE datname = current_database() "
            "AND locktype = 'advisory' AND classid = %s AND objid = %s AND objsubid = 2",
            _KEY,
        )
        return not cursor.rowcount
