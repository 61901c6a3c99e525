"""Packs a folder of a volume or a bucket into a tar while it is sent, so that it is never held whole."""

import tarfile
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain

from django.utils import timezone

from turnwell.errors import Unavailable, quoted
from turnwell.file_names import shown_name
from workloads.storage.files.protocol import FolderEntry, LeftOut
from workloads.storage.files.tool import CHUNK_SIZE

LEFT_OUT_FILE = "TURNWELL-LEFT-OUT.txt"
MAX_LEFT_OUT_NAMED = 1000


def tar_chunks(name: str, entries: Generator[FolderEntry | LeftOut]) -> Iterator[bytes]:
    """Everything is under the folder `name`. What could not be read is listed there, in `LEFT_OUT_FILE`.

    The length is not known beforehand. So a failure is raised, which breaks the connection and so tells the reader.
    """
    chunks = _open_then_pack(name, entries)
    next(chunks)  # The folder is opened at once, while a refusal can still be answered with its status.
    return chunks


def _open_then_pack(name: str, entries: Generator[FolderEntry | LeftOut]) -> Iterator[bytes]:
    buffer = bytearray()  # each chunk that is sent costs a trip to another thread
    with closing(entries):
        folder = next(entries)
        yield b""
        for entry in _with_left_out_file(chain([folder], entries)):
            for chunk in _member_chunks(name, entry):
                buffer += chunk
                if len(buffer) >= CHUNK_SIZE:
                    yield bytes(buffer)
                    buffer.clear()
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


def _with_left_out_file(entries: Iterator[FolderEntry | LeftOut]) -> Iterator[FolderEntry]:
    lines = []
    count = 0
    for entry in entries:
        if isinstance(entry, FolderEntry):
            yield entry
            continue
        count += 1
        if count <= MAX_LEFT_OUT_NAMED:
            lines.append(f"{shown_name(entry.path)} {entry.cause}.\n")
    if count > len(lines):
        lines.append(f"{count - len(lines):,} more are left out.\n")
    if lines:
        text = "".join(lines).encode()
        yield FolderEntry(LEFT_OUT_FILE, size=len(text), chunks=[text])


def _member_chunks(top: str, entry: FolderEntry) -> Iterator[bytes]:
    header = tarfile.TarInfo(f"{top}/{entry.path}")
    header.type = tarfile.DIRTYPE if entry.size is None else tarfile.REGTYPE
    header.size = entry.size or 0
    header.mode = 0o755 if entry.size is None or entry.is_executable else 0o644
    header.mtime = int((entry.modified_at or timezone.now()).timestamp())
    yield header.tobuf(encoding="utf-8")
    bytes_left = header.size
    for chunk in entry.chunks:
        bytes_left -= len(chunk)
        yield chunk
    if bytes_left:  # The next member would pass for the rest of it.
        raise Unavailable(f"Only a part of {quoted(entry.path)} could be read.")
    yield bytes(-header.size % tarfile.BLOCKSIZE)
