import sqlite3

from django.db import connection, transaction


def flush_by_deleting():
    """TRUNCATE makes new files for every table and index, which takes longer than most tests."""
    if connection.vendor == "postgresql":
        connection.ops.sql_flush = lambda style, tables, **_: [";".join(f"DELETE FROM {table}" for table in tables)]


def snapshot():
    """Returns a function that puts the database's present rows back, after it has been flushed."""
    connection.ensure_connection()
    return _of_sqlite() if connection.vendor == "sqlite" else _of_postgresql()


def _of_sqlite():
    connection.connection.backup(copy := sqlite3.connect(":memory:"))

    def restore():
        connection.ensure_connection()
        copy.backup(connection.connection)

    return restore


def _of_postgresql():
    statements = []
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA snapshot")
        for table in connection.introspection.table_names():
            if table.startswith(("tenants_", "quotas_", "workloads_")):
                cursor.execute(f"CREATE TABLE snapshot.{table} AS TABLE {table}")
                statements += [f"DELETE FROM {table}; INSERT INTO {table} TABLE snapshot.{table}"] * bool(
                    cursor.rowcount
                )

    @transaction.atomic
    def restore():
        with connection.cursor() as cursor:
            cursor.execute(";".join(statements))

    return restore
