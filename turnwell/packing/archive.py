"""Writes the archive of a folder of code, or measures what it would hold."""

import logging
import os
import tarfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from turnwell.errors import Refusal
from turnwell.packing.checkouts import GitError
from turnwell.packing.code_files import CodeFiles

logger = logging.getLogger(__package__)


def pack(folder: Path, target: IO[bytes]) -> int:
    """Writes a gzipped tar, and returns how many files it holds."""
    folder = folder.resolve()
    files = CodeFiles(folder)
    file_count = 0
    with _refuse_unreadable(folder), tarfile.open(fileobj=target, mode="w:gz", compresslevel=3) as archive:
        for path in files:
            member = archive.gettarinfo(path, path.relative_to(folder).as_posix())
            if member.islnk():  # A hard link is stored as a file of its own.
                member.type = tarfile.REGTYPE
                member.linkname = ""
                member.size = path.stat().st_size
            if member.issym():
                member.linkname = _relative_link_target(folder, path)
            if member.isreg():
                with path.open("rb") as file:
                    archive.addfile(member, file)
            else:
                archive.addfile(member)
            if not member.isdir():
                file_count += 1
    for warning in files.warnings:
        logger.warning("Warning: %s", warning)
    if not file_count:
        raise Refusal(f"{folder} has no files, apart from those that its ignore files name.")
    return file_count


def sizes_by_top_level_name(folder: Path) -> Counter[str]:
    """How many bytes `pack` would take from each file or folder at the top. It is empty if there are no files."""
    folder = folder.resolve()
    sizes = Counter[str]()
    with _refuse_unreadable(folder):
        for path in CodeFiles(folder):
            if path.is_symlink() or not path.is_dir():
                sizes[path.relative_to(folder).parts[0]] += path.lstat().st_size
    return sizes


@contextmanager
def _refuse_unreadable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{error.filename or folder} cannot be read: {error.strerror or error}.") from None
    except GitError as error:
        raise Refusal(f"Git could not list the files of {folder}: {error}.") from None


def _relative_link_target(folder: Path, link: Path) -> str:
    target = Path(os.path.realpath(link))
    if not target.is_relative_to(folder):
        name = link.relative_to(folder).as_posix()
        raise Refusal(
            f"The link {name} points outside the code's folder. Name it in .turnwellignore, or copy its files in."
        )
    return Path(os.path.relpath(target, link.parent)).as_posix()
