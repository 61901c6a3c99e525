"""Packs a folder of code. `code_files` decides which of its files."""

import logging
import os
import tarfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from turnwell.checkouts import GitFailed
from turnwell.code_files import CodeFiles
from turnwell.errors import Refusal

logger = logging.getLogger(__name__)


def pack(folder: Path, target: IO[bytes]) -> int:
    """Writes a gzipped tar, and returns how many files it holds."""
    folder, count = folder.resolve(), 0
    files = CodeFiles(folder)
    with _reading(folder), tarfile.open(fileobj=target, mode="w:gz", compresslevel=3) as archive:
        for path in files:
            archive.inodes.clear()  # type: ignore[attr-defined]  # so that a hard link is a file of its own
            member = archive.gettarinfo(path, path.relative_to(folder).as_posix())
            if member.issym():
                member.linkname = _link_inside(folder, path)
            if member.isreg():
                with path.open("rb") as file:
                    archive.addfile(member, file)
            else:
                archive.addfile(member)
            count += not member.isdir()
    for warning in files.warnings:
        logger.warning("Warning: %s", warning)
    if not count:
        raise Refusal(f"{folder} has no files, apart from those that its ignore files name.")
    return count


def sizes_in(folder: Path) -> Counter[str]:
    """The bytes that `pack` would take of each top-level entry. It is empty where there are no files."""
    folder, sizes = folder.resolve(), Counter[str]()
    with _reading(folder):
        for path in CodeFiles(folder):
            if path.is_symlink() or not path.is_dir():
                sizes[path.relative_to(folder).parts[0]] += path.lstat().st_size
    return sizes


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{error.filename or folder} cannot be read: {error.strerror or error}.") from None
    except GitFailed as failure:
        raise Refusal(f"Git could not list the files of {folder}: {failure}.") from None


def _link_inside(folder: Path, link: Path) -> str:
    target = Path(os.path.realpath(link))
    if not target.is_relative_to(folder):
        name = link.relative_to(folder).as_posix()
        raise Refusal(
            f"The link {name} points outside the code's folder. Name it in .turnwellignore, or copy its files in."
        )
    return Path(os.path.relpath(target, link.parent)).as_posix()
