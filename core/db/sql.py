"""Runs hand-written SQL, for the few queries that every request or scheduling cycle makes.

The ORM takes several times longer to write a short query than the database takes to answer it. Elsewhere that does not
matter, so use a queryset unless a profile says otherwise. The SQL must run on both PostgreSQL and SQLite.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.db import connection


def fetch_rows(sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    """Values come as the driver gives them. So select only numbers, booleans and text, and no times or JSON."""
    adapt = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.execute(sql, [adapt(value) if isinstance(value, datetime) else value for value in parameters])
        return cursor.fetchall()


def placeholders(values: Collection[object]) -> str:
    """For `IN (...)`, which must not be empty."""
    return ", ".join(["%s"] * len(values))
