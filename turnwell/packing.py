"""Packs a folder of code, without what its ignore files name."""

import os
import tarfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from turnwell.documents import MAX_BYTES, decode
from turnwell.errors import Invalid, Refusal

# In each folder, as Git reads them. A later file has the last word, so `!data/` can bring back what Git ignores.
IGNORE_FILES = ".gitignore", ".detignore", ".turnwellignore"
ALWAYS_IGNORED = ".git", "__pycache__", ".ipynb_checkpoints"

Rules = list[tuple[Path, Any]]  # each with the folder that it counts from


def pack(folder: Path, target: IO[bytes]) -> int:
    """Writes a gzipped tar, and returns how many files it holds."""
    folder, count = folder.resolve(), 0
    with _reading(folder), tarfile.open(fileobj=target, mode="w:gz", compresslevel=3) as archive:
        for path in _kept(folder, _inherited_rules(folder)):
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
    if not count:
        raise Refusal(f"{folder} has no files, apart from those that its ignore files name.")
    return count


def sizes_in(folder: Path) -> Counter[str]:
    """The bytes that `pack` would take of each top-level entry. It is empty where there are no files."""
    folder, sizes = folder.resolve(), Counter[str]()
    with _reading(folder):
        for path in _kept(folder, _inherited_rules(folder)):
            if path.is_symlink() or not path.is_dir():
                sizes[path.relative_to(folder).parts[0]] += path.lstat().st_size
    return sizes


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{error.filename or folder} cannot be read: {error.strerror or error}.") from None


def _kept(folder: Path, rules: Rules) -> Iterator[Path]:
    rules = rules + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        is_ignored = path.name in ALWAYS_IGNORED or _is_ignored(path, is_folder, rules)
        is_environment = is_folder and (path / "pyvenv.cfg").exists()  # it would not work anywhere else
        if not is_ignored and not is_environment and (is_folder or path.is_symlink() or path.is_file()):
            yield path
            yield from _kept(path, rules) if is_folder else ()


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    """By the last pattern that names the path itself. pathspec would let `!folder/` bring back all that is in it."""
    for top, spec in reversed(rules):
        name = path.relative_to(top).as_posix() + "/" * is_folder
        for pattern in reversed(spec.patterns):
            matches = pattern.regex.finditer(name) if pattern.regex else ()
            if any(not found.groupdict().get("ps_d") or found.end("ps_d") == len(name) for found in matches):
                return pattern.include
    return False


def _inherited_rules(folder: Path) -> Rules:
    """Inside a repository, the ignore files above the folder count too."""
    above = list(folder.parents)
    top = next((index for index, parent in enumerate(above) if (parent / ".git").exists()), -1)
    rules = [rule for parent in reversed(above[: top + 1]) for rule in _rules_in(parent)]
    return [] if (folder / ".git").exists() else rules


def _rules_in(folder: Path) -> Rules:
    rules = []
    for path in (folder / name for name in IGNORE_FILES):
        try:
            if path.is_file():
                rules.append((folder, _spec(decode(path.read_bytes(), MAX_BYTES).split("\n"))))
        except (Invalid, ValueError) as error:
            raise Refusal(f"{path}: {error}") from None
    return rules


def _spec(lines: Any) -> Any:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines)


def _link_inside(folder: Path, link: Path) -> str:
    target = Path(os.path.realpath(link))
    if not target.is_relative_to(folder):
        name = link.relative_to(folder).as_posix()
        raise Refusal(
            f"The link {name} points outside the code's folder. Name it in .turnwellignore, or copy its files in."
        )
    return Path(os.path.relpath(target, link.parent)).as_posix()
