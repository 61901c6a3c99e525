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

_file = click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, readable=False))


@click.command()
@_file
@click.option("--no-files", is_flag=True, help="Leave out saved logs, code, checkpoints and artifacts.")
def backup(file: str, no_files: bool) -> None:
    """Back up the production portal, while it runs.

    FILE gets the database and the portal's own files; - is standard output. The keys are not in it, nor is what lies
    in TURNWELL_CHECKPOINT_BUCKET or in data sources.
    """
    _start()
    from django.conf import settings

    from portal.backups.making import make_backup, note_backup

    with _failing("The backup has failed"), _output(file) as output:
        made = make_backup(output, with_files=not no_files)
    _say(f"Backed up {_contents(made.ending)}, in {format_file_size(made.size)}.")
    _say_what_is_missing(made.manifest, made.ending)
    bucket = ", the checkpoints in TURNWELL_CHECKPOINT_BUCKET" if settings.CHECKPOINT_BUCKET else ""
    _say(f"Keep these apart: TURNWELL_SECRET_KEY, TURNWELL_ENCRYPTION_KEYS{bucket}, and what data sources hold.")
    with _failing("The backup is whole, but the audit log could not be told"):
        if processes.is_migrated():
            note_backup(made)


@click.command()
@_file
@click.option("--replace", is_flag=True, help="Discard all that the database holds.")
@click.option("--lost-keys", is_flag=True, help="Go on although the keys do not open its secrets.")
@click.option("--check", is_flag=True, help="Only see whether the file is whole. This needs no settings.")
def restore(file: str, replace: bool, lost_keys: bool, check: bool) -> None:
    """Restore the production portal from a backup.

    FILE is from `turnwell backup`, of this release or an earlier one; - is standard input. Stop the portal first.
    """
    from portal.backups.archive import Backup

    if check:
        with _failing("The backup cannot be read"), _input(file, None) as source:
            found = Backup(source)
        _say(f"The backup is whole. It was made at {_when(found.manifest)}, and holds {_contents(found.ending)}.")
        _say_what_is_missing(found.manifest, found.ending)
        return
    _start()
    from django.conf import settings

    from portal.backups.making import secret_key_mark
    from portal.backups.restoring import require_room, restore_backup

    with _failing("Nothing has been restored"):
        require_room(replace=replace)  # before a long upload
        with _input(file, settings.DATA_DIR) as source:
            restored = restore_backup(found := Backup(source), replace=replace, lost_keys=lost_keys)
    _say(f"Restored {_contents(found.ending)}, as they were at {_when(found.manifest)}.")
    _say_what_is_missing(found.manifest, found.ending)
    if restored.unopenable:
        _say(f"The keys do not open {format_count(restored.unopenable, 'secret')}. Set each again.")
    if found.manifest.secret_key_mark != secret_key_mark():
        _say("TURNWELL_SECRET_KEY has changed, so workloads that still run cannot send metrics or checkpoints.")
    if (held := restored.held).pools:
        _say(
            f"Every pool is paused. The backup has {format_count(held.active, 'workload')} running and {held.queued} "
            "queued, which may have run since. Start the portal, look at `turnwell unknown-job list` and the queue, "
            "and then end the pauses with `turnwell maintenance end ID`."
        )


def _start() -> None:
    """With one connection and no pool, whose spare ones would look like a portal that is running."""
    processes.start_django(production.SETTINGS)
    from django.db import connection

    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
    connection.settings_dict["OPTIONS"].pop("pool", None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what is half written is cleared away


@contextmanager
def _failing(result: str) -> Iterator[None]:
    from django.db import Error

    try:
        yield
    except OSError as error:
        raise Refusal(f"{result}: {error.strerror or error}{f' ({error.filename})' * bool(error.filename)}.") from None
    except Error as error:
        raise Refusal(f"{result}. The database says: {str(error).splitlines()[0].rstrip('.')}.") from None


@contextmanager
def _output(file: str) -> Iterator[IO[bytes]]:
    from turnwell.private_files import replace_atomically
    from workloads.storage.files.tool import PARTIAL_PREFIX

    if file == "-":
        if sys.stdout.isatty():
            raise Refusal("A backup cannot go to a terminal. Redirect it, and run `kubectl exec` without -t.")
        yield sys.stdout.buffer
        return
    if not (place := Path(file).resolve()).parent.is_dir():
        raise Refusal(f"The folder {place.parent} does not exist.")
    if place.exists() and not place.is_file():
        raise Refusal(f"{file} is not a plain file. Give -, and redirect the output to it.")
    with replace_atomically(place, PARTIAL_PREFIX) as output:
        yield output


@contextmanager
def _input(file: str, scratch: Path | None) -> Iterator[IO[bytes]]:
    """All of it is checked before any is used, so a stream is first kept in a file."""
    if file == "-" and sys.stdin.isatty():
        raise Refusal("A backup cannot come from a terminal. Redirect it, and run `kubectl exec` with -i and no -t.")
    with click.open_file(file, "rb") as source:
        if source.seekable():
            yield source
            return
        if scratch:
            scratch.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=scratch) as copy:
            shutil.copyfileobj(source, copy)
            yield copy


def _contents(ending: "Ending") -> str:
    return f"{format_count(sum(ending.rows.values()), 'row')} and {format_count(ending.files, 'file')}"


def _when(manifest: "Manifest") -> str:
    return f"{manifest.made_at:%Y-%m-%d %H:%M %Z}"


def _say_what_is_missing(manifest: "Manifest", ending: "Ending") -> None:
    if not manifest.has_files:
        _say("Saved logs, code, checkpoints and artifacts were left out.")
    if ending.missing_files:
        _say(
            f"Warning: the storage lacked {format_count(ending.missing_files, 'file')} that the database names. A backup "
            "needs the portal's TURNWELL_DATA_DIR and TURNWELL_FILES_BUCKET."
        )


def _say(text: str) -> None:
    click.echo(text, err=True)


COMMANDS = [backup, restore]
