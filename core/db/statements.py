"""Quick ways to the database, for the path from a request to its Job.

Django takes many times longer to write a query than PostgreSQL to answer it, and as long again for each row that it
saves. Elsewhere that does not matter, and plain querysets are used.
"""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import datetime
from functools import cache, wraps
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Expression, Field, Model

_MANY = list, tuple, set, frozenset, dict


class _Slot(Expression):
    """Stands for an argument while a query is written. A collection is one parameter, however long."""

    def __init__(self, index: int, holds: type | None) -> None:
        super().__init__(Field())
        self.index, self.holds = index, holds

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        if not self.holds:
            return "%s", [self]
        if connection.vendor == "sqlite":
            return "(SELECT value FROM json_each(%s))", [self]
        return f"(SELECT unnest(%s::{'text' if self.holds is str else 'bigint'}[]))", [self]

    def value_in(self, arguments: Sequence[Any], connection: Any) -> Any:
        value = arguments[self.index]
        if not self.holds:
            return connection.ops.adapt_datetimefield_value(value) if isinstance(value, datetime) else value
        return json.dumps(list(value)) if connection.vendor == "sqlite" else list(value)


class _Written:
    """A queryset whose SQL is written once. Django still makes the rows, so they are what it would give."""

    def __init__(self, queryset: Any) -> None:
        self.queryset, self.compiler = queryset, queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self.sql, self.parameters = self.compiler.as_sql()
        columns = [column for column, *_ in self.compiler.select[: self.compiler.col_count]]
        self.converters = self.compiler.get_converters(columns)

    def rows(self, arguments: Sequence[Any]) -> list[Any]:
        connection = connections[DEFAULT_DB_ALIAS]
        values = [each.value_in(arguments, connection) if isinstance(each, _Slot) else each for each in self.parameters]
        queryset, query, compiler = copy(self.queryset.__dict__), copy(self.queryset.query), copy(self.compiler)
        compiler.connection, compiler.as_sql = connection, lambda: (self.sql, values)
        compiler.get_converters = lambda _: self.converters
        query.get_compiler = lambda *_, **__: compiler
        ready = object.__new__(type(self.queryset))
        ready.__dict__ = queryset | {"_query": query}
        with _planned_once(connection):
            return list(ready._iterable_class(ready))


@contextmanager
def _planned_once(connection: Any) -> Iterator[None]:
    """Has PostgreSQL keep the statement. Django's own cursors put values into the text, so that none comes twice."""
    if connection.vendor != "postgresql":
        yield
        return
    connection.ensure_connection()
    raw = connection.connection
    usual, raw.cursor_factory, raw.prepare_threshold = raw.cursor_factory, psycopg.Cursor, 0
    try:
        yield
    finally:
        raw.cursor_factory = usual


def prepared(build: Callable[..., Any]) -> Callable[..., list[Any]]:
    """Turns a function that gives a queryset into one that gives its rows. `build` runs once, on stand-ins.

    So it may only hand its arguments to lookups, and must read nothing else that changes, such as the clock. An
    argument is a number, text or a time or, for `__in`, a collection of numbers or of texts. An empty collection
    gives no rows.
    """
    written: dict[tuple[Any, ...], _Written] = {}

    @wraps(build)
    def rows(*arguments: Any) -> list[Any]:
        if any(isinstance(each, _MANY) and not each for each in arguments):
            return []
        kinds = tuple(type(next(iter(each))) if isinstance(each, _MANY) else None for each in arguments)
        if kinds not in written:
            written[kinds] = _Written(build(*(_Slot(index, kind) for index, kind in enumerate(kinds))))
        return written[kinds].rows(arguments)

    return rows


def prefetch_shared(rows: Collection[Model], *names: str) -> None:
    """Like `prefetch_related`, for foreign keys whose few rows many share, and which a join would read again."""
    for name in names if rows else ():
        key: Any = next(iter(rows))._meta.get_field(name)
        wanted = {getattr(row, key.attname) for row in rows} - {None}
        found = {each.pk: each for each in _by_key(key.related_model)(wanted)}
        for row in rows:
            key.set_cached_value(row, found.get(getattr(row, key.attname)))


@cache
def _by_key(model: type[Model]) -> Callable[..., list[Any]]:
    return prepared(lambda keys: model._base_manager.filter(pk__in=keys).order_by())


def insert_all(rows: Sequence[Model]) -> None:
    """Like `bulk_create`, for rows of one model whose values are JSON or times, and whose parents are saved."""
    connection = connections[DEFAULT_DB_ALIAS]
    if not rows:
        return
    model = type(rows[0])
    if connection.vendor != "postgresql":
        model._default_manager.bulk_create(rows, batch_size=200)
        return
    table, columns = model._meta.db_table, _columns(model)
    names = ", ".join(f'"{column}"' for column in columns)
    with _planned_once(connection), connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) "
            f"SELECT {names} FROM json_populate_recordset(NULL::{table}, %s::json) RETURNING id",
            [_as_json(rows, columns)],
        )
        for row, (pk,) in zip(rows, cursor.fetchall(), strict=True):
            row.pk, row._state.adding, row._state.db = pk, False, DEFAULT_DB_ALIAS


def update_all(rows: Sequence[Model], columns: Collection[str]) -> None:
    """Like `bulk_update`, on the same terms. The rows must be locked, unless there is only one."""
    connection = connections[DEFAULT_DB_ALIAS]
    if not rows:
        return
    model = type(rows[0])
    if connection.vendor != "postgresql":
        model._default_manager.bulk_update(rows, list(columns), batch_size=200)
        return
    table, changes = model._meta.db_table, ", ".join(f'"{column}" = new."{column}"' for column in columns)
    with _planned_once(connection), connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {table} SET {changes} FROM json_populate_recordset(NULL::{table}, %s::json) new "
            f"WHERE {table}.id = new.id AND {table}.id = ANY(%s::bigint[])",  # which tells the planner how few they are
            [_as_json(rows, ["id", *columns]), [row.pk for row in rows]],
        )


@cache
def _columns(model: type[Model]) -> list[str]:
    return [field.attname for field in model._meta.concrete_fields if not field.primary_key]


def _as_json(rows: Sequence[Model], columns: Collection[str]) -> str:
    values = [{column: row.__dict__[column] for column in columns} for row in rows]
    return json.dumps(values, default=datetime.isoformat)
