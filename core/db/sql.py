"""Runs hand-written SQL, for the few queries that every request or scheduling cycle makes.

The ORM takes several times longer to write a short query than the database takes to answer it. Elsewhere that does not
matter, so use a queryset unless a profile says otherwise. The SQL must run on both PostgreSQL and SQLite.

PostgreSQL likewise takes longer to plan a short query than to run it, so a statement that is repeated here is prepared.
The server then binds its parameters, and must be able to tell each one's type: `%s IS NULL` needs a cast.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.models import DateTimeField, JSONField, Model, QuerySet
from pydantic_core import from_json, to_json

ModelT = TypeVar("ModelT", bound=Model)

# A statement with more parameters has a long `IN (...)`. Its text seldom recurs, and it may have more of them than the
# 65,535 that the server can bind.
MAX_PREPARED_PARAMETERS = 16

# PostgreSQL takes each mix of several columns for a group of its own. So it would sort a month's attempts on disk
# where a hash table takes half the time. A larger `work_mem` than this one stays.
_PREFER_HASHING = (
    "SELECT set_config('enable_sort', 'off', true), "
    "set_config('work_mem', GREATEST(pg_size_bytes(current_setting('work_mem')) / 1024, 32 * 1024)::text, true)"
)

_waiting_instances: ContextVar[dict[type[Model], list[Model]] | None] = ContextVar("waiting_instances", default=None)


class _Selection(NamedTuple):
    """How to read a model's whole rows."""

    sql: str  # up to WHERE
    attribute_names: list[str]
    json_positions: list[int]
    time_positions: list[int]


class _Insertion(NamedTuple):
    """How to insert a model's rows on PostgreSQL."""

    sql: str  # its one parameter is the rows, as JSON
    attribute_by_column: dict[str, str]


def fetch_rows(sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """Values come as the driver gives them. Only numbers, booleans and text come alike from both databases."""
    database = connections[DEFAULT_DB_ALIAS]
    with _open_cursor(database, parameter_count=len(parameters)) as cursor:
        cursor.execute(sql, _adapted(database, parameters))
        return cursor.fetchall()


def fetch_large_sums(sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Like `fetch_rows`, for a compiled query that groups many rows and has no order. It is never prepared."""
    database = connections[DEFAULT_DB_ALIAS]
    with database.cursor() as cursor:
        if database.vendor != "postgresql":
            return list(cursor.execute(sql, parameters))
        with transaction.atomic():
            cursor.execute(_PREFER_HASHING)
            rows = cursor.execute(sql, parameters).fetchall()
            transaction.set_rollback(True)  # which ends the settings, also inside a caller's transaction
        return list(rows)


def execute_for_each(sql: str, parameter_rows: Sequence[Sequence[object]]) -> None:
    """Runs one statement with each row of parameters. PostgreSQL gets them all in one round trip."""
    if not parameter_rows:
        return
    database = connections[DEFAULT_DB_ALIAS]
    with _open_cursor(database, parameter_count=len(parameter_rows[0])) as cursor:
        if len(parameter_rows) == 1:  # `executemany` would set up a pipeline for it
            cursor.execute(sql, _adapted(database, parameter_rows[0]))
        else:
            cursor.executemany(sql, [_adapted(database, parameters) for parameters in parameter_rows])


def fetch_instances(model: type[ModelT], condition: str, *parameters: object) -> list[ModelT]:
    """Whole rows, by what follows WHERE. The model's columns must hold only numbers, booleans, text, times and JSON.

    `Manager.raw` would save little, since it inspects every field of the model again for each query.
    """
    selection = _selection_of(model)
    rows = fetch_rows(f"{selection.sql} WHERE {condition}", *parameters)
    return [model.from_db(DEFAULT_DB_ALIAS, selection.attribute_names, _to_python(selection, row)) for row in rows]


def fetch_by_ids(model: type[ModelT], ids: Collection[int], *, column: str = "id") -> list[ModelT]:
    """In no particular order."""
    return fetch_instances(model, f"{column} IN ({placeholders(ids)})", *ids) if ids else []


def fetch_related(instances: Sequence[Model], *paths: str) -> None:
    """Like `prefetch_related_objects`, for foreign keys to ids, such as "workload__project". One query for each key.

    It reads afresh what the instances have loaded already, and gives those that refer to one row the same instance.
    """
    if not instances:
        return
    paths_by_name: dict[str, list[str]] = {}
    for path in paths:
        name, _, rest = path.partition("__")
        paths_by_name.setdefault(name, []).extend([rest] if rest else [])
    for name, further_paths in paths_by_name.items():
        field: Any = instances[0]._meta.get_field(name)
        related_ids = [getattr(instance, field.attname) for instance in instances]
        related = {row.pk: row for row in fetch_by_ids(field.related_model, set(related_ids) - {None})}
        for instance, related_id in zip(instances, related_ids, strict=True):
            if related_id in related:
                setattr(instance, name, related[related_id])
        fetch_related(list(related.values()), *further_paths)


def insert_instances(instances: Sequence[Model]) -> None:
    """Like `bulk_create`, for instances of one model whose related rows were saved before they were assigned.

    PostgreSQL gets all the rows as one JSON parameter, which spares Django and psycopg their work for every value.
    So the values must be times or fit in JSON, and none may be an expression or be left to a `db_default`.
    """
    if not instances:
        return
    model = type(instances[0])
    if connections[DEFAULT_DB_ALIAS].vendor != "postgresql":
        QuerySet[Model](model).bulk_create(instances)
        return
    inserted = fetch_rows(f"{_insertion_of(model).sql} RETURNING id", _to_json(instances))
    for instance, (row_id,) in zip(instances, inserted, strict=True):
        instance.pk = row_id
        instance._state.adding = False
        instance._state.db = DEFAULT_DB_ALIAS


def insert_copies(original: Model, changes: Mapping[str, Any], variations: Sequence[Mapping[str, Any]]) -> None:
    """Has the database copy a saved row once for each variation, so that only the values which differ are sent.

    `changes` apply to every copy. Both map columns to values that fit in JSON, and the variations have the same keys.
    """
    table = original._meta.db_table
    is_postgresql = connections[DEFAULT_DB_ALIAS].vendor == "postgresql"

    def value_of(column: str) -> str:
        source = "variation" if column in variations[0] else "changes" if column in changes else "original"
        is_typed = is_postgresql or source == "original"
        return f'{source}."{column}"' if is_typed else f"json_extract({source}.value, '$.{column}')"

    if is_postgresql:
        sources = f"json_populate_record(NULL::{table}, %s::json) changes, "
        sources += f"json_populate_recordset(NULL::{table}, %s::json) variation"
    else:
        sources = "(SELECT %s AS value) changes, json_each(%s) variation"
    columns = [str(field.column) for field in original._meta.concrete_fields if not field.primary_key]
    names = ", ".join(f'"{column}"' for column in columns)
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) SELECT {', '.join(map(value_of, columns))} "
            f"FROM {table} original, {sources} WHERE original.id = %s",
            [to_json(changes).decode(), to_json(variations).decode(), original.pk],
        )


def append_instances(instances: Sequence[Model]) -> None:
    """Like `insert_instances`, for rows whose ids nobody needs. Inside `appending_together`, they wait for its end."""
    waiting = _waiting_instances.get()
    if waiting is None:
        insert_instances(instances)
    elif instances:
        waiting.setdefault(type(instances[0]), []).extend(instances)


@contextmanager
def appending_together() -> Iterator[None]:
    """PostgreSQL gets all that the block appends in one statement, at its end.

    So the block cannot read those rows, and must not roll back to a savepoint and carry on.
    """
    waiting: dict[type[Model], list[Model]] = {}
    token = _waiting_instances.set(waiting)
    try:
        yield
    finally:
        _waiting_instances.reset(token)
    if connections[DEFAULT_DB_ALIAS].vendor != "postgresql":
        for instances in waiting.values():
            insert_instances(instances)
    elif waiting:
        inserts = ", ".join(f"into_{model._meta.db_table} AS ({_insertion_of(model).sql})" for model in waiting)
        fetch_rows(f"WITH {inserts} SELECT 1", *map(_to_json, waiting.values()))


def placeholders(values: Collection[object]) -> str:
    """For `IN (...)`, which must not be empty."""
    return ", ".join(["%s"] * len(values))


def _adapted(database: BaseDatabaseWrapper, parameters: Sequence[Any]) -> list[Any]:
    adapt = database.ops.adapt_datetimefield_value
    return [adapt(value) if isinstance(value, datetime) else value for value in parameters]


@contextmanager
def _open_cursor(database: BaseDatabaseWrapper, *, parameter_count: int) -> Iterator[CursorWrapper]:
    """A cursor that prepares a statement when its connection runs it for the second time.

    Django's own cursors write the parameters into the statement's text. Preparing stays off for those, or psycopg would
    keep the last hundred texts of each connection in memory, with all their values.
    """
    # Django's log of queries cannot read a prepared statement's text.
    if database.vendor != "postgresql" or parameter_count > MAX_PREPARED_PARAMETERS or database.queries_logged:
        with database.cursor() as cursor:
            yield cursor
        return
    import psycopg  # slow to import, and the demo never needs it

    database.ensure_connection()
    session = database.connection
    usual_factory = session.cursor_factory
    session.cursor_factory = psycopg.Cursor
    session.prepare_threshold = 1
    try:
        with database.cursor() as cursor:
            yield cursor
    finally:
        session.cursor_factory = usual_factory
        session.prepare_threshold = None


@cache
def _selection_of(model: type[Model]) -> _Selection:
    fields = model._meta.concrete_fields
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return _Selection(
        sql=f"SELECT {columns} FROM {model._meta.db_table}",
        attribute_names=[field.attname for field in fields],
        json_positions=[position for position, field in enumerate(fields) if isinstance(field, JSONField)],
        time_positions=[position for position, field in enumerate(fields) if isinstance(field, DateTimeField)],
    )


@cache
def _insertion_of(model: type[Model]) -> _Insertion:
    table = model._meta.db_table
    fields = [field for field in model._meta.concrete_fields if not field.primary_key]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return _Insertion(
        sql=f"INSERT INTO {table} ({columns}) SELECT {columns} FROM json_populate_recordset(NULL::{table}, %s::json)",
        attribute_by_column={str(field.column): field.attname for field in fields},
    )


def _to_json(instances: Sequence[Model]) -> str:
    """pydantic's encoder, like its decoder, is several times quicker than the standard library's."""
    attributes = _insertion_of(type(instances[0])).attribute_by_column.items()
    rows = [{column: getattr(instance, name) for column, name in attributes} for instance in instances]
    return to_json(rows).decode()


def _to_python(selection: _Selection, row: tuple[Any, ...]) -> list[Any]:
    values = list(row)
    for position in selection.json_positions:
        if isinstance(values[position], str):
            values[position] = from_json(values[position])
    for position in selection.time_positions:
        if values[position] and not values[position].tzinfo:  # SQLite stores times in UTC, without the zone
            values[position] = values[position].replace(tzinfo=UTC)
    return values
