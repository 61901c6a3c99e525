"""Keeps one failing duty of a chore, or one bad row, from stopping the others."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from django.db import InterfaceError, OperationalError, connection

Row = TypeVar("Row")

logger = logging.getLogger(__name__)


def run_isolated(*duties: Callable[[], object]) -> None:
    """Runs them all, and then raises the first failure, so that the chore still counts as failed."""
    first_failure = None
    for duty in duties:
        try:
            duty()
        except Exception as error:
            if _has_lost_database(error):  # every other duty would wait for it in turn
                raise
            if first_failure:
                logger.exception("Another duty of the same chore failed too, and is tried again.")
            first_failure = first_failure or error
    if first_failure:
        raise first_failure


def run_for_rows(duty: Callable[[Row], object], rows: Iterable[Row]) -> None:
    run_isolated(*(partial(duty, row) for row in rows))


def _has_lost_database(error: Exception) -> bool:
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    return connection.connection is None or not connection.is_usable()


run_each_isolated = run_isolated  # MOVED
