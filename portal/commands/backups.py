"""`turnwell backup` and `turnwell restore`. `portal/backups` does the work."""

import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import click

from portal.commands import processes, production
from turnwell.errors import Refusal
from turnwell.quantities import format_count, format_file_size

if TYPE_CHECKING:
    from portal.backups.archive import Ending, Manifest

_file_argument = click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, readable=False))


@click.command()
@_file_argument
@click.option("--no-files", is_flag=True, help="Leave out saved logs, code, checkpoints and artifacts.")
def backup(file: str, no_files: bool) -> None:
    """Back up the production portal, while it runs.

    This writes the database and the portal's own files to FILE, or to standard output if FILE is -. The backup does
    not hold the keys, or the contents of TURNWELL_CHECKPOINT_BUCKET and of data sources.
    """
    _start_django()
    from django.conf import settings

    from portal.backups.making import audit_backup, make_backup

    with _report_errors("The backup has failed"), _open_output(file) as output:
        summary = make_backup(output, with_files=not no_files)
    _report(f"Backed up {_describe_contents(summary.ending)}, in {format_file_size(summary.size)}.")
    _report_missing_files(summary.manifest, summary.ending)
    bucket = ", the checkpoints in TURNWELL_CHECKPOINT_BUCKET" if settings.CHECKPOINT_BUCKET else ""
    _report(f"Keep these apart: TURNWELL_SECRET_KEY, TURNWELL_ENCRYPTION_KEYS{bucket}, and what data sources hold.")
    with _report_errors("The backup is whole, but it could not be recorded in the audit log"):
        if processes.is_migrated():
            audit_backup(summary)


@click.command()
@_file_argument
@click.option("--replace", is_flag=True, help="Discard everything that the database holds.")
@click.option("--lost-keys", is_flag=True, help="Restore even if the portal's keys cannot decrypt the stored secrets.")
@click.option("--check", is_flag=True, help="Only check that the file is a whole backup. This needs no settings.")
def restore(file: str, replace: bool, lost_keys: bool, check: bool) -> None:
    """Restore the production portal from a backup.

    Stop the portal first. FILE is a backup that this release or an earlier one made, or - for standard input.
    """
    if check:
        _check_backup(file)
        return
    _start_django()
    from django.conf import settings

    from portal.backups.archive import Backup
    from portal.backups.making import secret_key_fingerprint
    from portal.backups.restoring import require_unused_database, restore_backup

    with _report_errors("Nothing has been restored"):
        require_unused_database(replace=replace)  # so that a refusal comes before a long upload
        with _open_input(file, scratch_dir=settings.DATA_DIR) as source:
            archive = Backup(source)
            result = restore_backup(archive, replace=replace, lost_keys=lost_keys)
    _report(f"Restored {_describe_contents(archive.ending)}, as they were at {_describe_time(archive.manifest)}.")
    _report_missing_files(archive.manifest, archive.ending)
    if result.undecryptable_secrets:
        _report(f"The keys do not open {format_count(result.undecryptable_secrets, 'secret')}. Set each again.")
    if archive.manifest.secret_key_mark != secret_key_fingerprint():
        _report("TURNWELL_SECRET_KEY has changed, so workloads that still run cannot send metrics or checkpoints.")
    if result.held.pools:
        _report(
            f"Every pool is paused. The backup has {format_count(result.held.active, 'workload')} running and "
            f"{result.held.queued} queued, which may have run since. Start the portal, look at "
            "`turnwell unknown-job list` and the queue, and then end the pauses with `turnwell maintenance end ID`."
        )


def _check_backup(file: str) -> None:
    from portal.backups.archive import Backup

    with _report_errors("The backup cannot be read"), _open_input(file, scratch_dir=None) as source:
        archive = Backup(source)
    made_at = _describe_time(archive.manifest)
    _report(f"The backup is whole. It was made at {made_at}, and holds {_describe_contents(archive.ending)}.")
    _report_missing_files(archive.manifest, archive.ending)


def _start_django() -> None:
    """Uses one connection and no pool, whose spare connections would look like a portal that is running."""
    processes.start_django(production.SETTINGS)
    from django.db import connection

    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
    connection.settings_dict["OPTIONS"].pop("pool", None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a half-written file is deleted


@contextmanager
def _report_errors(consequence: str) -> Iterator[None]:
    from django.db import Error

    try:
        yield
    except OSError as error:
        filename = f" ({error.filename})" if error.filename else ""
        raise Refusal(f"{consequence}: {error.strerror or error}{filename}.") from None
    except Error as error:
        raise Refusal(f"{consequence}. The database says: {str(error).splitlines()[0].rstrip('.')}.") from None


@contextmanager
def _open_output(file: str) -> Iterator[IO[bytes]]:
    from turnwell.private_files import replace_atomically
    from workloads.storage.files.tool import PARTIAL_PREFIX

    if file == "-":
        if sys.stdout.isatty():
            raise Refusal("A backup cannot go to a terminal. Redirect it, and run `kubectl exec` without -t.")
        yield sys.stdout.buffer
        return
    path = Path(file).resolve()
    if not path.parent.is_dir():
        raise Refusal(f"The folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise Refusal(f"{file} is not a plain file. Give -, and redirect the output to it.")
    with replace_atomically(path, PARTIAL_PREFIX) as output:
        yield output


@contextmanager
def _open_input(file: str, *, scratch_dir: Path | None) -> Iterator[IO[bytes]]:
    """A backup is checked to its end before any of it is used, so a stream is first copied to a file."""
    if file == "-" and sys.stdin.isatty():
        raise Refusal("A backup cannot come from a terminal. Redirect it, and run `kubectl exec` with -i and no -t.")
    with click.open_file(file, "rb") as source:
        if source.seekable():
            yield source
            return
        if scratch_dir:
            scratch_dir.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=scratch_dir) as copy:
            shutil.copyfileobj(source, copy)
            yield copy


def _describe_contents(ending: "Ending") -> str:
    return f"{format_count(sum(ending.rows.values()), 'row')} and {format_count(ending.files, 'file')}"


def _describe_time(manifest: "Manifest") -> str:
    return f"{manifest.made_at:%Y-%m-%d %H:%M %Z}"


def _report_missing_files(manifest: "Manifest", ending: "Ending") -> None:
    if not manifest.has_files:
        _report("Saved logs, code, checkpoints and artifacts were left out.")
    if ending.missing_files:
        _report(
            f"Warning: the storage lacked {format_count(ending.missing_files, 'file')} that the database names. "
            "A backup needs the portal's TURNWELL_DATA_DIR and TURNWELL_FILES_BUCKET."
        )


def _report(text: str) -> None:
    """Writes to standard error, since standard output may carry the backup."""
    click.echo(text, err=True)


COMMANDS = [backup, restore]
