"""Runs hand-written SQL, for the few queries that every request or scheduling cycle makes.

The ORM takes several times longer to write a short query than the database takes to answer it. Elsewhere that does not
matter, so use a queryset unless a profile says otherwise. The SQL must run on both PostgreSQL and SQLite.
"""

import json
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection
from django.db.models import JSONField, Model, QuerySet

ModelT = TypeVar("ModelT", bound=Model)


def fetch_rows(sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """Values come as the driver gives them. Only numbers, booleans and text come alike from both databases."""
    adapt = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.execute(sql, [adapt(value) if isinstance(value, datetime) else value for value in parameters])
        return cursor.fetchall()


def fetch_instances(model: type[ModelT], condition: str, *parameters: object) -> list[ModelT]:
    """Whole rows, by what follows WHERE. The model's columns must hold only numbers, booleans, text, times and JSON.

    `Manager.raw` would save little, since it inspects every field of the model again for each query.
    """
    fields = model._meta.concrete_fields
    names = [field.attname for field in fields]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    instances = []
    for row in fetch_rows(f"SELECT {columns} FROM {model._meta.db_table} WHERE {condition}", *parameters):
        values = [_to_python(field, value) for field, value in zip(fields, row, strict=True)]
        instances.append(model.from_db(DEFAULT_DB_ALIAS, names, values))
    return instances


def fetch_by_ids(model: type[ModelT], ids: Collection[int], *, column: str = "id") -> list[ModelT]:
    """In no particular order."""
    return fetch_instances(model, f"{column} IN ({placeholders(ids)})", *ids) if ids else []


def insert_instances(instances: Sequence[Model]) -> None:
    """Like `bulk_create`, for instances of one model whose related rows were saved before they were assigned.

    PostgreSQL gets all the rows as one JSON parameter, which spares Django and psycopg their work for every value.
    So the values must be times or fit in JSON, and none may be an expression or be left to a `db_default`.
    """
    if not instances:
        return
    model = type(instances[0])
    if connection.vendor != "postgresql":
        QuerySet[Model](model).bulk_create(instances)
        return
    table = model._meta.db_table
    fields = [field for field in model._meta.concrete_fields if not field.primary_key]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    rows = [{field.column: getattr(instance, field.attname) for field in fields} for instance in instances]
    inserted = fetch_rows(
        f"INSERT INTO {table} ({columns}) "
        f"SELECT {columns} FROM json_populate_recordset(NULL::{table}, %s::json) RETURNING id",
        json.dumps(rows, default=datetime.isoformat),
    )
    for instance, (row_id,) in zip(instances, inserted, strict=True):
        instance.pk = row_id
        instance._state.adding = False
        instance._state.db = DEFAULT_DB_ALIAS


def placeholders(values: Collection[object]) -> str:
    """For `IN (...)`, which must not be empty."""
    return ", ".join(["%s"] * len(values))


def _to_python(field: object, value: Any) -> Any:
    if isinstance(value, datetime) and not value.tzinfo:  # SQLite stores times in UTC, without the zone
        return value.replace(tzinfo=UTC)
    if isinstance(field, JSONField) and isinstance(value, str):
        return json.loads(value)
    return value
