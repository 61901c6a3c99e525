"""The one PostgreSQL session on which a process holds all its `exclusive` locks.

Any number of threads can therefore hold a lock while they wait for a cluster or a bucket, at the cost of one
connection, and the locks still end with their process. The session is taken from the pool for the first lock, and is
returned with the last.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress

from django.db import DEFAULT_DB_ALIAS, Error, OperationalError, connection, connections

from core.db.connections import release_connection

_TRUSTED_SECONDS = 1  # after its last response, for which a session is assumed to be alive
_WAIT_SECONDS = 15  # for another thread to finish using the session


class SessionLost(OperationalError):
    """The session that holds the locks has broken, or does not respond."""


class _Session:
    def __init__(self) -> None:
        self.users = 0
        self.is_lost = False
        self.responded_at = 0.0
        self.database = connections.create_connection(DEFAULT_DB_ALIAS)
        self.database.inc_thread_sharing()

    def call(self, function: str, keys: Sequence[int]) -> list[bool]:
        """Calls one of PostgreSQL's advisory lock functions for each key, in one query."""
        if self.is_lost:
            raise SessionLost("The connection that held this process's locks was lost.")
        try:
            with self.database.cursor() as cursor:
                cursor.execute(f"SELECT {function}(key) FROM unnest(%s::bigint[]) key", [list(keys)])
                results = [result for (result,) in cursor.fetchall()]
        except Error:
            self._abandon()
            raise
        self.responded_at = time.monotonic()
        return results

    def remove_user(self) -> None:
        self.users -= 1
        if not self.users:
            self.database.close()

    def _abandon(self) -> None:
        """A session that may still hold locks must end, and not go back to the pool."""
        self.is_lost = True
        if self.database.connection is not None:
            self.database.connection.close()
        with suppress(Error):
            self.database.close()


_mutex = threading.Lock()  # guards `_current`, and every use of a session
_current: _Session | None = None


@contextmanager
def try_locks(keys: Sequence[int]) -> Iterator[list[bool]]:
    """Yields for each key whether its lock was acquired.

    A session can take its own lock twice, so the caller must keep two threads from trying one key at the same time.
    """
    release_connection()  # Otherwise threads that fill the pool would all wait for one more connection.
    session, held = _acquire(keys)

    def require_locks(execute: Callable[..., object], *query: object) -> object:
        """Fails the holder's queries once the session is lost, since another process may then have the locks."""
        if session.is_lost or time.monotonic() - session.responded_at > _TRUSTED_SECONDS:
            with _mutex:
                session.call("pg_try_advisory_lock", [])
        return execute(*query)

    try:
        with connection.execute_wrapper(require_locks):
            yield held
    finally:
        with _mutex, suppress(Error):  # A broken connection has released its locks.
            try:
                if any(held):
                    session.call("pg_advisory_unlock", list(compress(keys, held)))
            finally:
                session.remove_user()


def _acquire(keys: Sequence[int]) -> tuple[_Session, list[bool]]:
    global _current
    if not _mutex.acquire(timeout=_WAIT_SECONDS):
        raise SessionLost("The connection that holds this process's locks does not answer.")
    try:
        if not _current or _current.is_lost or not _current.users:
            _current = _Session()
        held = _current.call("pg_try_advisory_lock", keys)
        _current.users += 1
        return _current, held
    finally:
        _mutex.release()
