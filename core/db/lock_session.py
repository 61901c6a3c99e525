"""The one PostgreSQL session on which a process holds all its exclusive locks.

So any number of threads can wait for clusters and buckets at the price of one connection, and the locks still end
with their process. The session is taken from the pool for the first lock, and goes back with the last.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, OperationalError, connection, connections

from core.db.connections import release_connection

_TRUSTED_SECONDS = 1  # seconds after its last answer, for which a session is taken to be alive
_PATIENCE = 15  # seconds of waiting for another thread's use of the session


class SessionLost(OperationalError):
    """The database has gone away under the locks, or does not answer."""


class _Session:
    def __init__(self) -> None:
        self.users = 0
        self.is_lost = False
        self.answered_at = 0.0
        self.database = connections.create_connection(DEFAULT_DB_ALIAS)
        self.database.inc_thread_sharing()

    def call(self, function: str, keys: Sequence[int]) -> list[bool]:
        if self.is_lost:
            raise SessionLost("The connection that held this process's locks was lost.")
        try:
            with self.database.cursor() as cursor:
                cursor.execute(f"SELECT {function}(key) FROM unnest(%s::bigint[]) key", [list(keys)])
                answers = [answer for (answer,) in cursor.fetchall()]
        except Error:
            self._abandon()
            raise
        self.answered_at = time.monotonic()
        return answers

    def leave(self) -> None:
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


_guard = threading.Lock()  # for `_current`, and for every use of a session
_current: _Session | None = None


@contextmanager
def holding(keys: Sequence[int]) -> Iterator[list[bool]]:
    """Yields for each key whether its lock was free. No two threads of a process may ask for one key at a time."""
    release_connection()  # or threads that fill the pool would all wait for one more connection
    session, held = _lock(keys)

    def require_locks(execute: Callable[..., Any], *query: Any) -> Any:
        """A holder whose locks have gone with the session must not write on."""
        if session.is_lost or time.monotonic() - session.answered_at > _TRUSTED_SECONDS:
            with _guard:
                session.call("pg_try_advisory_lock", [])
        return execute(*query)

    try:
        with connection.execute_wrapper(require_locks):
            yield held
    finally:
        with _guard, suppress(Error):  # a broken connection has let go already
            try:
                if any(held):
                    session.call("pg_advisory_unlock", list(compress(keys, held)))
            finally:
                session.leave()


def _lock(keys: Sequence[int]) -> tuple[_Session, list[bool]]:
    global _current
    if not _guard.acquire(timeout=_PATIENCE):
        raise SessionLost("The connection that holds this process's locks does not answer.")
    try:
        if not _current or _current.is_lost or not _current.users:
            _current = _Session()
        held = _current.call("pg_try_advisory_lock", keys)
        _current.users += 1
        return _current, held
    finally:
        _guard.release()
