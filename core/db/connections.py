"""A process has few database connections, so a thread returns its own to the pool before it waits for anything else."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import connection

_is_kept = ContextVar("connection_is_kept", default=False)


def release_connection() -> None:
    """Returns the thread's connection to the pool. The thread's next query takes one again.

    The clients of clusters and buckets call this before every request. A transaction keeps its connection and its
    locks, so never call a cluster or a bucket inside one.
    """
    if connection.vendor != "postgresql" or connection.connection is None:
        return
    if not connection.in_atomic_block and not _is_kept.get():
        connection.close()


@contextmanager
def keeping_connection() -> Iterator[None]:
    """Turns `release_connection` off, for a command that has put a lock or a setting on its database session."""
    token = _is_kept.set(True)
    try:
        yield
    finally:
        _is_kept.reset(token)
