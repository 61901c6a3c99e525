"""Sending and fetching files, with a progress bar on a terminal."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import click

from turnwell.cli.output import say
from turnwell.connection import Connection, Stream
from turnwell.errors import Refusal
from turnwell.quantities import about_size, counted

CHUNK = 256 * 1024


def with_progress(chunks: Iterable[bytes], size: int, label: str) -> Iterator[bytes]:
    with click.progressbar(length=size, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))


def stream_of(file: IO[bytes], label: str) -> Stream:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)

    def chunks() -> Iterator[bytes]:
        for start in range(0, size, CHUNK):
            if len(chunk := file.read(wanted := min(CHUNK, size - start))) < wanted:
                raise Refusal(f"{label} shrank while it was being sent, so nothing was saved.")
            yield chunk

    return Stream(size, with_progress(chunks(), size, label))


def send_code(portal: Connection, project: str, source: Path) -> str:
    """A folder is packed, and an archive goes as it is. Returns the id for a workload's `code`."""
    from turnwell.packing import pack

    with tempfile.TemporaryFile() if source.is_dir() else source.open("rb") as archive:
        if source.is_dir():
            pack(source, archive)
        sent: Any = portal.call("POST", "code/", stream_of(archive, "Code"), project=project)
    say(f"Sent {counted(sent['files'], 'file')}, {about_size(sent['size'])}.", aside=True)
    return sent["id"]
