"""Puts a backup back. All that it does to the database, migrations included, is one transaction."""

import gzip
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.core.management.sql import emit_post_migrate_signal
from django.db import DataError, IntegrityError, connection, transaction

from core.crypto import Undecryptable, decrypt
from core.db import locks
from events.services.feed import skip_lost_positions
from portal.backups import tables
from portal.backups.archive import TABLES, Backup, from_a_newer_release
from portal.backups.files import Unpacking
from turnwell.errors import Refusal
from turnwell.quantities import format_count
from workloads.services.restores import Held, hold_after_restore

PATIENCE = 3  # seconds, for connections that are on their way out
# A portal that has only been migrated and started has no row in these.
_SIGNS_OF_USE = "tenants_account", "tenants_auditentry", "quotas_pool", "workloads_workload"


@dataclass(frozen=True)
class Restored:
    held: Held
    unopenable: int  # secrets


def require_room(*, replace: bool) -> None:
    until = time.monotonic() + PATIENCE
    while others := _other_connections():
        if time.monotonic() > until:
            raise Refusal(
                f"The database is in use, by {format_count(others, 'other connection')}. Stop the portal's web servers, "
                "workers, watchers and sweeps first. Running workloads go on meanwhile."
            )
        time.sleep(0.2)
    present = set(tables.own_tables()).intersection(_SIGNS_OF_USE)
    if not replace and any(tables.query(f"SELECT 1 FROM {name} LIMIT 1") for name in present):
        raise Refusal(
            "The database is not empty. Restore into a new one, or add --replace to discard all that it holds."
        )


def require_known(backup: Backup) -> None:
    if tables.unknown_among(backup.manifest.migrations):
        raise from_a_newer_release(backup.manifest.release)


def restore_backup(backup: Backup, *, replace: bool, lost_keys: bool) -> Restored:
    require_known(backup)
    with _reading_rows():
        unopenable = sum(not _opens(sealed) for sealed in _secrets_in(backup))
    if unopenable and not lost_keys:
        raise Refusal(
            f"This portal's keys do not open {format_count(unopenable, 'secret')} of the backup. Set the "
            "TURNWELL_SECRET_KEY and TURNWELL_ENCRYPTION_KEYS that it was made under. If they are lost, add "
            "--lost-keys, and set every secret again."
        )
    tables.take_time()
    unpacking = Unpacking(backup)
    with locks.schema_lock():
        require_room(replace=replace)
        try:
            with transaction.atomic():
                _load(backup)
                tables.migrate()
                emit_post_migrate_signal(0, False, connection.alias)
                skip_lost_positions()
                held = hold_after_restore(backup.manifest.made_at)
                unpacking.add_missing()
                connection.check_constraints()
        except BaseException:
            unpacking.undo()
            raise
    try:
        unpacking.replace_changed()
    except OSError as error:
        raise Refusal(
            f"The database is restored, but a file that has changed since could not be put back: {error.strerror}. "
            "Mend that, and restore again with --replace."
        ) from None
    return Restored(held, unopenable)


def _load(backup: Backup) -> None:
    manifest = backup.manifest
    if present := tables.own_tables():
        tables.query(f"DROP TABLE {tables.listed(present)}")
    tables.migrate(to=set(manifest.migrations))
    made = {name: set(table.columns) for name, table in tables.describe().items()}
    wanted = {name: set(table.columns) for name, table in manifest.tables.items()}
    if unlike := sorted(name for name in made | wanted if made.get(name) != wanted.get(name)):
        raise Refusal(f"The backup's table {unlike[0]!r} is not as its migrations make it. Take another backup.")
    with _reading_rows(), tables.unchecked(made):
        tables.query(f"TRUNCATE {tables.listed(made)}")  # of what a migration has put there
        for path, part in backup.under(TABLES):
            tables.load(name := path.partition("/")[0], manifest.tables[name], part)
    for name, table in manifest.tables.items():
        tables.continue_sequences(name, table)


def _secrets_in(backup: Backup) -> Iterator[bytes]:
    """Every column whose name ends in `sealed` holds them, in characters that COPY does not escape."""
    for path, part in backup.under(TABLES):
        columns = backup.manifest.tables[path.partition("/")[0]].columns
        if is_sealed := [index for index, name in enumerate(columns) if name.endswith("sealed")]:
            with gzip.open(part) as rows:
                for values in (row.rstrip(b"\n").split(b"\t") for row in rows):
                    yield from (values[index] for index in is_sealed if values[index] not in (b"", rb"\N"))


def _opens(sealed: bytes) -> bool:
    try:
        decrypt(sealed.decode("ascii"))
    except Undecryptable:
        return False
    return True


@contextmanager
def _reading_rows() -> Iterator[None]:
    """PostgreSQL's own words would quote them."""
    try:
        yield
    except (DataError, IntegrityError, gzip.BadGzipFile, zlib.error, EOFError, IndexError, UnicodeError) as error:
        raise Refusal(f"The backup's rows do not fit its tables ({type(error).__name__}). Take another.") from None


def _other_connections() -> int:
    """Those of other users, such as a monitor's, are not the portal's."""
    [(count,)] = tables.query(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = session_user "
        "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    )
    return count
