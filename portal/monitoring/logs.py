"""Log lines as text or as JSON, with what they are about. An outage gets a line now and then, and no traceback."""

import json
import logging
import time
from datetime import UTC, datetime

import psycopg
from django.db import InterfaceError, OperationalError

from core.db.lock_session import SessionLost
from core.log_context import log_fields_for

REPEAT_SECONDS = 30

# Their warnings come again and again for as long as something is down.
_REPETITIVE = frozenset(
    [
        "psycopg.pool",
        "celery.worker.consumer.consumer",
        "core.tasks.enqueueing",
        "portal.server.celery_worker",
        "portal.monitoring.server",
    ]
)
_OUTAGE_CLASSES = "08", "53", "57P"  # of SQLSTATE: the connection, the server's resources, its shutdown


class Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = " ".join(f"{name}={value}" for name, value in log_fields_for(_error_in(record)).items())
        return super().formatMessage(record) + (f" [{ids}]" if ids else "")


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **log_fields_for(_error_in(record)),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class Outages(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self.said: dict[tuple[str, object], tuple[float, int]] = {}  # when, and how many were left out since

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        error = _error_in(record)
        errors = [error, *(record.args if isinstance(record.args, tuple) else ())]
        is_outage = any(map(_is_outage, errors)) or getattr(record, "status_code", None) == 503
        if not (is_outage or record.name in _REPETITIVE):
            return True
        kind, now = (record.pathname, record.lineno), time.monotonic()
        said_at, left_out = self.said.get(kind, (float("-inf"), 0))
        if now - said_at < REPEAT_SECONDS:
            self.said[kind] = said_at, left_out + 1
            return False
        self.said[kind] = now, 0
        message = _first_line(record.getMessage())
        if error and is_outage:
            message += f" The database is away: {_first_line(str(error))}"
            record.exc_info = record.exc_text = None
        record.msg, record.args = message + (f" ({left_out} like it were left out)" if left_out else ""), ()
        record.levelno, record.levelname = logging.WARNING, "WARNING"
        return True


def _error_in(record: logging.LogRecord) -> BaseException | None:
    return record.exc_info[1] if record.exc_info else None


def _is_outage(error: object) -> bool:
    """Not a deadlock or a lock's timeout, whose tracebacks are worth having."""
    if isinstance(error, OperationalError | InterfaceError):
        error = error.__cause__ or error
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
        return not error.sqlstate or error.sqlstate.startswith(_OUTAGE_CLASSES)
    return isinstance(error, InterfaceError | SessionLost)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
