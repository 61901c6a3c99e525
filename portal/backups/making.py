"""Writes a backup of a portal that may be running, and whose database may be from an earlier release."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

from django.db import transaction
from django.utils.crypto import salted_hmac

from core.db.backup_lock import blocking_erasure
from portal.backups import files, tables
from portal.backups.archive import FILES, TABLES, BackupWriter, Ending, Manifest
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services import audit
from turnwell import __version__
from turnwell.errors import Refusal
from workloads import logs
from workloads.models import CodeArchive, Log


@dataclass(frozen=True)
class BackupSummary:
    manifest: Manifest
    ending: Ending
    size: int


def make_backup(output: IO[bytes], *, with_files: bool) -> BackupSummary:
    migrations = tables.applied_migrations()
    if not migrations:
        raise Refusal("The database is empty, so there is nothing to back up. Check TURNWELL_DATABASE_URL.")
    if tables.has_unknown_migrations(migrations):
        raise Refusal("The database is from a newer release. Make the backup with that one.")
    tables.prepare_session()
    table_names = tables.portal_tables()
    ending = Ending(rows={}, files=0, missing_files=0)
    # The files' paths are listed in a temporary file, so that the transaction can end before the files are copied.
    with blocking_erasure(), TemporaryFile("w+") as path_list:
        with transaction.atomic():
            tables.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            tables.query(f"LOCK {tables.quote_names(table_names)} IN ACCESS SHARE MODE")  # blocks only migrations
            manifest = _build_manifest(with_files=with_files)
            writer = BackupWriter(output, manifest)
            for name in manifest.tables:
                ending.rows[name] = _write_table(writer, manifest, name)
            if with_files:
                path_list.writelines(f"{path}\n" for path in _log_and_code_paths(manifest))
        if with_files:
            path_list.seek(0)
            for path in chain(map(str.strip, path_list), files.run_file_paths()):
                _write_file(writer, path, ending)
    writer.finish(ending)
    return BackupSummary(manifest, ending, writer.size)


@transaction.atomic
def audit_backup(summary: BackupSummary) -> None:
    facts = {"rows": sum(summary.ending.rows.values()), "files": summary.ending.files, "size": summary.size}
    audit.record(Principal.system(), "backup.create", "the site", Scope.objects.site(), new=facts)


def secret_key_fingerprint() -> str:
    return salted_hmac("turnwell.backup", "", algorithm="sha256").hexdigest()[:16]


def _build_manifest(*, with_files: bool) -> Manifest:
    [(now, installation)] = tables.query("SELECT now(), max(key) FROM tenants_installation")
    return Manifest(
        release=__version__,
        made_at=now,
        installation=installation or "",
        secret_key_mark=secret_key_fingerprint(),
        has_files=with_files,
        migrations=tables.applied_migrations(),
        tables=tables.describe_tables(),
    )


def _write_table(writer: BackupWriter, manifest: Manifest, name: str) -> int:
    """Returns the number of rows written."""
    if name in tables.BACKED_UP_EMPTY:
        return 0
    row_count = 0
    for number, part in enumerate(tables.dump_parts(name, manifest.tables[name])):
        writer.add_bytes(f"{TABLES}/{name}/{number:06}.gz", part.gzipped)
        row_count += part.row_count
    return row_count


def _log_and_code_paths(manifest: Manifest) -> Iterator[str]:
    """Reads only the tables and columns that the manifest has, since the database may be from an earlier release."""
    log_columns = manifest.tables[Log._meta.db_table].columns
    yield from logs.stored_files(has_omissions="omitted_to" in log_columns)
    if CodeArchive._meta.db_table in manifest.tables:
        yield from (archive.file for archive in CodeArchive.objects.only("key").order_by("pk").iterator())


def _write_file(writer: BackupWriter, path: str, ending: Ending) -> None:
    try:
        with files.open_with_size(path) as (size, content):
            writer.add(f"{FILES}/{path}", size, content)
        ending.files += 1
    except FileNotFoundError:
        ending.missing_files += 1
