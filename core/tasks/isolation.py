"""Keeps one failing step of a periodic task, or one bad row, from stopping the others."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from django.db import InterfaceError, OperationalError, connection

Row = TypeVar("Row")

logger = logging.getLogger(__name__)


def run_isolated(*steps: Callable[[], object]) -> None:
    """Runs every step, and then raises the first error, so that the periodic task still counts as failed."""
    first_error = None
    for step in steps:
        try:
            step()
        except Exception as error:
            if _has_lost_database(error):  # Every further step would wait for the database in turn.
                raise
            if first_error:
                logger.exception("Another step of the same periodic task failed too, and is tried again.")
            else:
                first_error = error
    if first_error:
        raise first_error


def run_for_rows(step: Callable[[Row], object], rows: Iterable[Row]) -> None:
    run_isolated(*(partial(step, row) for row in rows))


def _has_lost_database(error: Exception) -> bool:
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    return connection.connection is None or not connection.is_usable()
