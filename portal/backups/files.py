"""Reads and restores the portal's own files, by their paths under `files/`.

Logs and code are in Django's default storage, which is a folder or a bucket. Runs' files are in the data folder.
"""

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

from portal.backups.archive import CHUNK_BYTES, FILES, RUNS, Backup
from turnwell.private_files import replace_atomically
from workloads.storage.files.tool import PARTIAL_PREFIX


def run_file_paths(folder: str = RUNS) -> Iterator[str]:
    with suppress(FileNotFoundError), os.scandir(_local_path(folder)) as children:
        for child in children:
            if child.is_dir(follow_symlinks=False):
                yield from run_file_paths(f"{folder}/{child.name}")
            elif child.is_file(follow_symlinks=False) and not child.name.startswith(PARTIAL_PREFIX):
                yield f"{folder}/{child.name}"


@contextmanager
def open_with_size(path: str) -> Iterator[tuple[int, IO[bytes]]]:
    with _local_path(path).open("rb") if _is_run_file(path) else default_storage.open(path) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        yield size, file


class FileRestorer:
    """Restores files in two steps. Adding the missing ones can be undone, but replacing the changed ones cannot."""

    def __init__(self, backup: Backup) -> None:
        self._backup = backup
        self._existed = bytearray()  # one flag for each of the backup's files so far, which can number millions

    def add_missing(self) -> None:
        for path, content in self._backup.members_in(FILES):
            exists = _local_path(path).exists() if _is_run_file(path) else default_storage.exists(path)
            self._existed.append(exists)
            if not exists:
                _write(path, content)

    def delete_added(self) -> None:
        for existed, (path, _) in zip(self._existed, self._backup.members_in(FILES), strict=False):
            if not existed:
                with suppress(OSError):
                    _delete(path)

    def replace_changed(self) -> None:
        for existed, (path, content) in zip(self._existed, self._backup.members_in(FILES), strict=True):
            if existed and _differs(path, content):
                content.seek(0)
                _write(path, content)


def _differs(path: str, content: IO[bytes]) -> bool:
    with open_with_size(path) as (_, existing):
        while (data := content.read(CHUNK_BYTES)) == existing.read(CHUNK_BYTES):
            if not data:
                return False
    return True


def _write(path: str, content: IO[bytes]) -> None:
    if not _is_run_file(path):
        default_storage.save(path, File(content, path))
        return
    target = _local_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(target, PARTIAL_PREFIX) as file:
        shutil.copyfileobj(content, file, CHUNK_BYTES)


def _delete(path: str) -> None:
    if _is_run_file(path):
        _local_path(path).unlink()
    else:
        default_storage.delete(path)


def _is_run_file(path: str) -> bool:
    return path.startswith(f"{RUNS}/")


def _local_path(path: str) -> Path:
    return Path(settings.DATA_DIR) / "files" / path
