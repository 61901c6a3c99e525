"""Formats the portal's log as text or JSON, and keeps an outage from flooding it."""

import json
import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import psycopg
from django.db import InterfaceError, OperationalError

from core.db.lock_session import SessionLost
from core.log_context import log_fields_for

REPEAT_SECONDS = 30

# These loggers repeat their warnings for as long as a service is down.
_REPETITIVE_LOGGERS = {
    "psycopg.pool",
    "celery.worker.consumer.consumer",
    "core.tasks.enqueueing",
    "portal.server.celery_worker",
    "portal.monitoring.server",
}
_OUTAGE_SQLSTATES = "08", "53", "57P"  # the classes for a lost connection, exhausted resources and a shutdown


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        fields = " ".join(f"{name}={value}" for name, value in log_fields_for(_exception_of(record)).items())
        return f"{line} [{fields}]" if fields else line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **log_fields_for(_exception_of(record)),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


@dataclass
class _Repeats:
    logged_at: float
    dropped: int = 0


class OutageFilter(logging.Filter):
    """Reduces the records that one line of code logs about an outage to one short warning every REPEAT_SECONDS."""

    def __init__(self) -> None:
        super().__init__()
        self._repeats: dict[tuple[str, int], _Repeats] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        error = _exception_of(record)
        arguments = record.args if isinstance(record.args, tuple) else ()
        is_outage = any(map(_is_database_outage, [error, *arguments])) or getattr(record, "status_code", None) == 503
        if not (is_outage or record.name in _REPETITIVE_LOGGERS):
            return True

        source_line = (record.pathname, record.lineno)
        now = time.monotonic()
        previous = self._repeats.get(source_line)
        if previous and now - previous.logged_at < REPEAT_SECONDS:
            previous.dropped += 1
            return False
        self._repeats[source_line] = _Repeats(logged_at=now)

        message = _first_line(record.getMessage())
        if error and is_outage:
            message += f" The database is away: {_first_line(str(error))}"
            record.exc_info = None
            record.exc_text = None
        if previous and previous.dropped:
            message += f" ({previous.dropped} like it were left out)"
        record.msg = message
        record.args = ()
        record.levelno = logging.WARNING
        record.levelname = "WARNING"
        return True


def _exception_of(record: logging.LogRecord) -> BaseException | None:
    return record.exc_info[1] if record.exc_info else None


def _is_database_outage(error: object) -> bool:
    """A deadlock or a lock timeout is no outage, and keeps its traceback."""
    if isinstance(error, OperationalError | InterfaceError):
        error = error.__cause__ or error
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
        return not error.sqlstate or error.sqlstate.startswith(_OUTAGE_SQLSTATES)
    return isinstance(error, InterfaceError | SessionLost)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
