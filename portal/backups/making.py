"""Writes a backup of a portal that may be running. Its database may be from an earlier release."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

from django.db import transaction
from django.utils.crypto import salted_hmac

from core.db.backup_lock import blocking_erasure
from portal.backups import files, tables
from portal.backups.archive import FILES, TABLES, Ending, Manifest, Writer
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services import audit
from turnwell import __version__
from turnwell.errors import Refusal
from workloads import logs
from workloads.models import CodeArchive, Log


@dataclass(frozen=True)
class Made:
    manifest: Manifest
    ending: Ending
    size: int


def make_backup(output: IO[bytes], *, with_files: bool) -> Made:
    if not (steps := tables.applied()):
        raise Refusal("The database is empty, so there is nothing to back up. Check TURNWELL_DATABASE_URL.")
    if tables.unknown_among(steps):
        raise Refusal("The database is from a newer release. Make the backup with that one.")
    tables.take_time()
    ending, names = Ending(rows={}, files=0, missing_files=0), tables.own_tables()
    # The names wait in a file, so that the transaction need not stay open while files are copied.
    with blocking_erasure(), TemporaryFile("w+") as stored:
        with transaction.atomic():
            tables.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            tables.query(f"LOCK {tables.listed(names)} IN ACCESS SHARE MODE")  # which keeps only migrations waiting
            writer = Writer(output, manifest := _manifest(with_files))
            _write_tables(writer, manifest, ending)
            stored.writelines(f"{path}\n" for path in (_stored_files(manifest) if with_files else ()))
        stored.seek(0)
        for path in chain(map(str.strip, stored), files.of_runs() if with_files else ()):
            _write_file(writer, path, ending)
    writer.end(ending)
    return Made(manifest, ending, writer.size)


@transaction.atomic
def note_backup(made: Made) -> None:
    facts = {"rows": sum(made.ending.rows.values()), "files": made.ending.files, "size": made.size}
    audit.record(Principal.system(), "backup.create", "the site", Scope.objects.site(), new=facts)


def secret_key_mark() -> str:
    return salted_hmac("turnwell.backup", "", algorithm="sha256").hexdigest()[:16]


def _manifest(with_files: bool) -> Manifest:
    [(now, installation)] = tables.query("SELECT now(), max(key) FROM tenants_installation")
    return Manifest(
        release=__version__,
        made_at=now,
        installation=installation or "",
        secret_key_mark=secret_key_mark(),
        has_files=with_files,
        migrations=tables.applied(),
        tables=tables.describe(),
    )


def _write_tables(writer: Writer, manifest: Manifest, ending: Ending) -> None:
    for name, table in manifest.tables.items():
        ending.rows[name] = 0
        for number, (rows, data) in enumerate(() if name in tables.LEFT_EMPTY else tables.parts_of(name, table)):
            writer.add_bytes(f"{TABLES}/{name}/{number:06}.gz", data)
            ending.rows[name] += rows


def _stored_files(manifest: Manifest) -> Iterator[str]:
    log_columns = manifest.tables[Log._meta.db_table].columns
    yield from logs.stored_files(has_omissions="omitted_to" in log_columns)
    if CodeArchive._meta.db_table in manifest.tables:
        yield from (code.file for code in CodeArchive.objects.only("key").order_by("pk").iterator())


def _write_file(writer: Writer, path: str, ending: Ending) -> None:
    try:
        with files.opened(path) as (size, content):
            writer.add(f"{FILES}/{path}", size, content)
        ending.files += 1
    except FileNotFoundError:
        ending.missing_files += 1
