"""Named locks. On PostgreSQL they are advisory locks, which end with their holder's process.

SQLite is used by one process only, and its immediate transactions already run one at a time.
"""

import hashlib
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from django.db import DatabaseError, OperationalError, connection

from core.db import lock_session
from core.db.connections import keeping_connection, release_connection

SITE = "site"  # held to change the organisation, and shared by scheduler passes
WAIT_SECONDS = 30  # seconds for which `exclusive` waits
_RETRY_SECONDS = 0.05

_in_process: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()
_registry = threading.Lock()
_is_site_deferred = ContextVar("site_lock_is_deferred", default=False)


class LockTimeout(OperationalError):
    """Somebody has held an `exclusive` lock for as long as anybody waits for one."""


def lock(name: str, *, shared: bool = False) -> None:
    """Holds the lock until the transaction ends. Take SITE before a pool, and both before any row."""
    assert connection.in_atomic_block, "a transaction must be open"
    if _is_site_deferred.get():
        if name == SITE:
            return
        # Those who share SITE may come to wait for this lock, and then could never be waited for.
        _is_site_deferred.set(False)
        lock(SITE)
    if connection.vendor == "postgresql":
        _call("pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock", name)


@contextmanager
def deferring_site_lock() -> Iterator[None]:
    """For a long change of departments, projects and quotas: only shares SITE until the block ends, and then takes it.

    Other changes of the organisation wait meanwhile, while submissions and passes go on with the rows as they were.
    The block must write no row that those lock, such as a pool, a node or a workload.
    """
    lock("deferring site")  # two that shared SITE would wait for each other
    lock(SITE, shared=True)
    token = _is_site_deferred.set(True)
    try:
        yield
    finally:
        _is_site_deferred.reset(token)
    lock(SITE)


@contextmanager
def exclusive(name: str, *, wait: bool = True) -> Iterator[bool]:
    """Keeps others from the same piece of work, such as one attempt's step. Yields whether the lock was got.

    Neither holding it nor waiting for it ties up the thread's database connection.
    """
    give_up_at = time.monotonic() + WAIT_SECONDS
    while True:
        with exclusive_batch([name]) as (held,):
            if held or not wait:
                yield held
                return
        if time.monotonic() >= give_up_at:
            raise LockTimeout(f"The lock {name} has been held for {WAIT_SECONDS} seconds.")
        release_connection()
        time.sleep(_RETRY_SECONDS)


@contextmanager
def exclusive_batch(names: Sequence[str]) -> Iterator[list[bool]]:
    """Like `exclusive` without waiting, for many at the price of one. Yields for each whether it was got."""
    with ExitStack() as stack:
        held = [stack.enter_context(exclusive_in_process(name)) for name in names]
        if connection.vendor == "postgresql" and any(held):
            keys = [_key(name) for name, is_held in zip(names, held, strict=True) if is_held]
            answers = iter(stack.enter_context(lock_session.holding(keys)))
            held = [is_held and next(answers) for is_held in held]
        yield held


@contextmanager
def exclusive_in_process(name: str) -> Iterator[bool]:
    """Yields whether no other thread of this process has the name. It never waits, and never asks the database."""
    with _registry:
        semaphore = _in_process.setdefault(name, threading.Semaphore())
    held = semaphore.acquire(blocking=False)
    try:
        yield held
    finally:
        if held:
            semaphore.release()


@contextmanager
def schema_lock() -> Iterator[None]:
    """Migrations and restores run one at a time. The lock is on the session that does the work, and ends with it."""
    if connection.vendor != "postgresql":
        yield
        return
    with keeping_connection():
        _call("pg_advisory_lock", "migrations")
        try:
            yield
        finally:
            with suppress(DatabaseError):  # a broken connection has let go already
                _call("pg_advisory_unlock", "migrations")


def _call(function: str, name: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(%s::bigint)", [_key(name)])


def _key(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


changing_schema = schema_lock  # MOVED

deferring_site = deferring_site_lock  # MOVED
