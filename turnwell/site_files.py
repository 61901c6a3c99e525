"""Reads site files and folders of them, and finds the file and line of each error that the portal gives."""

import os
import posixpath
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from turnwell.documents import MAX_BYTES, LocatedDocument, read_located_document
from turnwell.errors import FieldErrors, Invalid, Refusal
from turnwell.repositories import repository_of

MAX_FILES = 5000
SUFFIXES = ".yaml", ".yml", ".json"
STANDARD_INPUT = "-"

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class _SiteFile:
    name: str  # for messages
    path: str | None  # by which the portal knows it. A pipe has none
    document: LocatedDocument

    def with_place(self, message: str, field_path: Sequence[str]) -> str:
        if not self.document.lines_by_id:
            return message
        return f"{message} ({self.name}, line {self.document.line_of(field_path)})"


class SiteFileSet:
    def __init__(self, site: Mapping[str, Any] | _Path | Sequence[_Path], *, repository: str | None = None) -> None:
        """Without `repository`, that of the first path is used."""
        self.folders: list[str] = []
        self.repository = repository or ""
        if isinstance(site, Mapping):
            self.files = [_SiteFile("a mapping", None, LocatedDocument(dict(site), {}))]
            return
        given = [os.fspath(path) for path in ([site] if isinstance(site, str | os.PathLike) else site)]
        if not given:
            raise Refusal("Give at least one site file or folder.")
        self.folders = list(dict.fromkeys(_normalised(path) for path in given if _is_folder(path)))
        names = [name for path in given for name in (_files_in(path) if _is_folder(path) else [path])]
        names_by_path = {_normalised(name): name for name in names}
        if len(names_by_path) > MAX_FILES:
            raise Refusal(f"There are {len(names_by_path):,} files. The limit is {MAX_FILES:,}.")
        self.files = [_read(name) for name in names_by_path.values()]
        if repository is None:
            self.repository = repository_of(Path(given[0]))

    def as_request(self, *, prune: bool) -> dict[str, Any]:
        for file in self.files:
            if not file.path and (prune or len(self.files) > 1):
                raise Refusal(
                    f"What comes from {file.name} can be neither pruned nor applied with others. Save it as a file."
                )
        files = [{"path": file.path, "content": file.document.content} for file in self.files]
        return {"files": files, "folders": self.folders, "repository": self.repository, "prune": prune}

    def gone_from_their_folder(self, other_paths: Sequence[str]) -> list[str]:
        """Those that were beside one of these files, and are gone. A shell's pattern cannot give them."""
        folders = {posixpath.dirname(file.path) for file in self.files if file.path}
        return [path for path in other_paths if posixpath.dirname(path) in folders and not os.path.exists(path)]

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Gives each error of the portal its path in its own file, and that file's name and line."""
        try:
            yield
        except Invalid as invalid:
            errors = FieldErrors()
            for path, messages in invalid.errors.items():
                match path.split("."):
                    case ["files", index, "content", *parts]:
                        file = self.files[int(index)]
                        for message in messages:
                            errors.add(".".join(parts), file.with_place(message, parts))
                    case _:
                        errors.errors[path] = messages
            errors.raise_if_any()
            raise


def _is_folder(path: str) -> bool:
    return path != STANDARD_INPUT and os.path.isdir(path)


def _normalised(path: str) -> str:
    return posixpath.normpath(PurePath(path).as_posix())


def _files_in(folder: str) -> list[str]:
    try:
        found = list(_walk(Path(folder), above=frozenset()))
    except OSError as error:
        raise Refusal(f"{error.filename} cannot be read: {error.strerror}.") from None
    if not found:
        advice = "To prune all that its files made, leave one there that holds only `{}`."
        raise Refusal(f"The folder {folder} has no .yaml, .yml or .json file. {advice}")
    return found


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[str]:
    """Follows links, and fails on a broken one: a file that is missed would count as gone, and be pruned."""
    real_folder = folder.resolve()
    if real_folder in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_symlink():
            path.stat()
        if path.is_dir():
            yield from _walk(path, above | {real_folder})
        elif path.suffix.lower() in SUFFIXES:
            yield str(path)


def _read(path: str) -> _SiteFile:
    is_standard_input = path == STANDARD_INPUT
    name = "standard input" if is_standard_input else _normalised(path)
    try:
        if is_standard_input:
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
        document = read_located_document(data)
    except OSError as error:
        raise Refusal(f"{name[:200]} cannot be read: {error.strerror}.") from None
    except Invalid as invalid:
        raise Invalid.at("", f"{name}: {invalid.detail}") from None
    if not isinstance(document.content, dict):
        raise Invalid.at("", f"{name}: Expected a mapping, with lines like `name: value`.")
    has_a_path = not is_standard_input and os.path.isfile(path) and not name.startswith(("/dev/fd/", "/dev/stdin"))
    return _SiteFile(name, name if has_a_path else None, document)
