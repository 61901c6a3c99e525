"""A connection of a process's own, outside its pool. It tells whether PostgreSQL is there, and holds leaders' locks."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import psycopg
from django.db import connection

PING_SECONDS = 1
RESPONSE_TIMEOUT_SECONDS = 10  # a leader that gets no answer for this long stops leading,
SESSION_TIMEOUT_SECONDS = (
    20  # before PostgreSQL gives its locks to others, which also ends the lead of a frozen process
)

_KEY = "hashtextextended('lead:' || %s, 0)"

logger = logging.getLogger(__name__)


class LeaderElector:
    def __init__(self) -> None:
        self.up_since: float | None = None  # by the monotonic clock
        self.terms: dict[str, threading.Event] = {}
        self._parameters = connection.get_connection_params()
        self._pool: Any = connection.pool  # type: ignore[attr-defined]
        self._connection: psycopg.Connection[Any] | None = None
        self._using = threading.RLock()
        self._stopping = threading.Event()

    def start(self) -> None:
        self._connect()
        threading.Thread(target=self._keep, name="lifeline", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        with self._using:
            self._let_go()

    def lead(self, name: str) -> threading.Event | None:
        """None while another process leads. The event is set once this one no longer does."""
        with self._using:
            if name not in self.terms and self._ask(f"SELECT pg_try_advisory_lock({_KEY})", name):
                self.terms[name] = threading.Event()
            return self.terms.get(name)

    def resign(self, name: str) -> None:
        with self._using:
            if term := self.terms.pop(name, None):
                term.set()
                self._ask(f"SELECT pg_advisory_unlock({_KEY})", name)

    def _keep(self) -> None:
        while not self._stopping.wait(PING_SECONDS):
            if not self._ask("SELECT true") and not self._stopping.is_set() and self._connect():
                logger.warning("The database answers again.")
                self._pool.check()  # makes connections for those who wait

    def _connect(self) -> bool:
        try:
            self._connection = psycopg.connect(**self._parameters, autocommit=True)
        except psycopg.Error:
            return False
        # Before PostgreSQL 14 there is no such setting, and only TCP's keepalives end a silent session.
        limit = "SELECT max(set_config(name, %s, false)) FROM pg_settings WHERE name = 'idle_session_timeout'"
        self._ask(limit, f"{SESSION_TIMEOUT_SECONDS}s")
        self.up_since = time.monotonic() if self._connection else None
        return bool(self._connection)

    def _ask(self, query: str, *values: str) -> Any:
        """None without an answer."""
        with self._using:
            if not (own := self._connection):
                return None
            try:
                with socket.socket(fileno=os.dup(own.fileno())) as line:
                    deadline = threading.Timer(RESPONSE_TIMEOUT_SECONDS, _cut, [line])
                    deadline.start()
                    try:
                        return own.execute(query, values).fetchall()[0][0]
                    finally:
                        deadline.cancel()
            except (psycopg.Error, OSError) as error:
                logger.warning("The database has gone away: %s", str(error).partition("\n")[0])
                self._let_go()
                # The pool would find its dead connections one by one, and wait twice as long after each.
                self._pool.drain()
                return None

    def _let_go(self) -> None:
        own, self._connection, self.up_since = self._connection, None, None
        while self.terms:
            self.terms.popitem()[1].set()
        if own:
            own.close()


def _cut(line: socket.socket) -> None:
    with suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)


ANSWER_SECONDS = RESPONSE_TIMEOUT_SECONDS  # MOVED

SILENCE_SECONDS = SESSION_TIMEOUT_SECONDS  # MOVED
