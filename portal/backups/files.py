"""The portal's own files. Logs and code are in its storage, a folder or a bucket, and runs' files in its folder."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage

from portal.backups.archive import CHUNK, FILES, RUNS, Backup
from turnwell.private_files import replace_atomically
from workloads.storage.files.tool import PARTIAL_PREFIX


def of_runs(folder: str = RUNS) -> Iterator[str]:
    with suppress(FileNotFoundError), os.scandir(_place(folder)) as entries:
        for each in entries:
            if each.is_dir(follow_symlinks=False):
                yield from of_runs(f"{folder}/{each.name}")
            elif each.is_file(follow_symlinks=False) and not each.name.startswith(PARTIAL_PREFIX):
                yield f"{folder}/{each.name}"


@contextmanager
def opened(path: str) -> Iterator[tuple[int, IO[bytes]]]:
    with _place(path).open("rb") if _is_of_a_run(path) else default_storage.open(path) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        yield size, file


class Unpacking:
    """Adds the files that are missing, which can be undone, and replaces the others only when told."""

    def __init__(self, backup: Backup) -> None:
        self.backup = backup
        self.were_there = bytearray()  # for each of its files so far

    def add_missing(self) -> None:
        for path, content in self.backup.under(FILES):
            is_there = _place(path).exists() if _is_of_a_run(path) else default_storage.exists(path)
            self.were_there.append(is_there)
            if not is_there:
                _write(path, content)

    def undo(self) -> None:
        for was_there, (path, _) in zip(self.were_there, self.backup.under(FILES), strict=False):
            if not was_there:
                with suppress(OSError):
                    _place(path).unlink() if _is_of_a_run(path) else default_storage.delete(path)

    def replace_changed(self) -> None:
        for was_there, (path, content) in zip(self.were_there, self.backup.under(FILES), strict=True):
            if was_there and _differs(path, content):
                content.seek(0)
                _write(path, content)


def _differs(path: str, content: IO[bytes]) -> bool:
    with opened(path) as (_, present):
        while (data := content.read(CHUNK)) == present.read(CHUNK):
            if not data:
                return False
    return True


def _write(path: str, content: IO[bytes]) -> None:
    if not _is_of_a_run(path):
        default_storage.save(path, File(content, path))
        return
    (place := _place(path)).parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(place, PARTIAL_PREFIX) as file:
        shutil.copyfileobj(content, file, CHUNK)


def _is_of_a_run(path: str) -> bool:
    return path.startswith(f"{RUNS}/")


def _place(path: str) -> Path:
    return Path(settings.DATA_DIR) / "files" / path
