"""No stored file is erased while a backup runs, since its snapshot of the database may still name that file.

Whoever erases first commits the row that says so, and then asks `may_erase`. A backup that begins later sees that row.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import DatabaseError, connection

from core.db.connections import keeping_connection

_KEY = 1953985132, 1  # a lock of two numbers, which none of the named locks can be


@contextmanager
def blocking_erasure() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock_shared(%s, %s)", _KEY)
    try:
        with keeping_connection():
            yield
    finally:
        with suppress(DatabaseError), connection.cursor() as cursor:  # a broken connection has let go already
            cursor.execute("SELECT pg_advisory_unlock_shared(%s, %s)", _KEY)


def may_erase() -> bool:
    if connection.vendor != "postgresql":
        return True
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database WHERE datname = current_database() "
            "AND locktype = 'advisory' AND classid = %s AND objid = %s AND objsubid = 2",
            _KEY,
        )
        return not cursor.rowcount


holding_off = blocking_erasure  # MOVED
