"""PostgreSQL: whether it opens, is up to date, and gives what the portal counts on."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from portal.commands.production import SENDING_CONNECTIONS, SWEEP_CONNECTIONS, WATCH_CONNECTIONS, WEB_CONNECTIONS
from portal.doctor.findings import Finding, failure, ok, some, warning
from turnwell.quantities import format_count

# Two of every process, each with its lifeline, and a worker with its usual 8 threads.
NEEDED_CONNECTIONS = 2 * (WEB_CONNECTIONS + 8 + SENDING_CONNECTIONS + WATCH_CONNECTIONS + SWEEP_CONNECTIONS + 4)

_SEARCHED = {"workloads_workload": "name", "tenants_auditentry": "target"}
_FIXES = {
    "authentication": "Mend the user and the password in TURNWELL_DATABASE_URL.",
    "password": "Give the password in TURNWELL_DATABASE_URL.",
    "does not exist": "Create it, or mend its name in TURNWELL_DATABASE_URL.",
    "pg_hba.conf": "Let this address in through pg_hba.conf, or add ?sslmode=require if the server wants TLS.",
    "too many": "Raise that limit, or end the sessions that hold its connections.",
    "slots are reserved": "Raise max_connections, or end the sessions that hold them.",
    "certificate": "Name the server's authority with ?sslrootcert=FILE in TURNWELL_DATABASE_URL.",
    "or later is required": "Upgrade PostgreSQL.",
    "startup parameter": "Connect to PostgreSQL itself, or have the pooler ignore that parameter.",
}


class Database:
    def __init__(self) -> None:
        self.is_usable = False  # by the checks that read the portal's rows

    def check(self) -> Iterator[Finding]:
        try:
            version = _ask("SHOW server_version").split()[0]
        except DatabaseError as error:
            cause = str(error).partition("\n")[0]
            usual = (
                "See that PostgreSQL runs, and that this machine reaches the host and port of TURNWELL_DATABASE_URL."
            )
            yield failure(f"It cannot be opened: {cause}", next((_FIXES[w] for w in _FIXES if w in cause), usual))
            return
        has_tls = connection.connection.pgconn.ssl_in_use
        yield ok(f"PostgreSQL {version} answers, {'over' if has_tls else 'without'} TLS.")
        if _ask("SHOW transaction_read_only") == "on":
            yield failure("It takes no writes.", "Point TURNWELL_DATABASE_URL at the primary, not at a replica.")
        if (encoding := _ask("SHOW server_encoding")) != "UTF8":
            yield warning(f"Its encoding is {encoding}, so some text fails.", "Move to a database made with UTF8.")
        yield from self._migrations()
        yield _connections()
        yield _session_locks()
        if self.is_usable:
            yield _search()

    def _migrations(self) -> Iterator[Finding]:
        executor = MigrationExecutor(connection)
        loader = executor.loader
        if pending := executor.migration_plan(loader.graph.leaf_nodes()):
            lacks = f"lacks {format_count(len(pending), 'migration')}" if loader.applied_migrations else "is empty"
            yield failure(f"It {lacks}.", "Run `turnwell migrate`.")
            return
        self.is_usable = True
        if later := {f"{app}.{name}" for app, name in loader.applied_migrations.keys() - loader.graph.nodes.keys()}:
            yield warning(f"A later version has migrated it: {some(later)}.", "Upgrade this process too.")
        else:
            yield ok("Every migration is applied.")


def _connections() -> Finding:
    limits = {
        "max_connections": _ask(
            "SELECT current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int"
        ),
        "the role's CONNECTION LIMIT": _ask("SELECT rolconnlimit FROM pg_roles WHERE rolname = session_user"),
        "the database's CONNECTION LIMIT": _ask(
            "SELECT datconnlimit FROM pg_database WHERE datname = current_database()"
        ),
    }
    most, name = min((most, name) for name, most in limits.items() if most >= 0)
    used = _ask("SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL AND usename IS NOT NULL")
    if most < NEEDED_CONNECTIONS:
        detail = (
            f"It allows {most} connections, and two of each of the portal's processes open up to {NEEDED_CONNECTIONS}."
        )
        return warning(detail, f"Raise {name} to 100 or more.")
    detail = f"{used} of the server's {limits['max_connections']} connections are in use."
    if used > 0.8 * limits["max_connections"]:
        return warning(detail, "Raise max_connections, or run fewer replicas.")
    return ok(detail)


def _session_locks() -> Finding:
    """A pooler in transaction mode gives the holder's session to the next caller, or the holder another session."""
    key = secrets.randbits(62)
    with closing(connection.copy()) as other:
        _ask("SELECT pg_advisory_lock(%s)", key)
        other.set_autocommit(False)
        was_taken_twice = _ask("SELECT pg_try_advisory_xact_lock(%s)", key, of=other)
        was_still_held = _ask("SELECT pg_advisory_unlock(%s)", key)
    if was_still_held and not was_taken_twice:
        return ok("Advisory locks stay with their session.")
    return failure(
        "Advisory locks do not stay with their session, so two workers could drive one attempt.",
        "Put the connection pooler in session mode, or connect to PostgreSQL itself.",
    )


def _search() -> Finding:
    lacking = [
        f"CREATE INDEX {table}_by_text ON {table} USING gin (upper({column}) gin_trgm_ops);"
        for table, column in _SEARCHED.items()
        if not _ask("SELECT to_regclass(%s)", f"{table}_by_text")
    ]
    if not lacking:
        return ok("Searches have their pg_trgm indexes.")
    return warning(
        "The pg_trgm indexes are missing, so a search by name reads every row.",
        f"As a superuser, run: CREATE EXTENSION IF NOT EXISTS pg_trgm; {' '.join(lacking)}",
    )


def _ask(query: str, *values: Any, of: Any = connection) -> Any:
    with of.cursor() as cursor:
        cursor.execute(query, values or None)
        return cursor.fetchone()[0]
