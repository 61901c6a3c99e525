"""Chooses which files of a folder are sent as a workload's code.

In a Git checkout these are the tracked files, and the untracked ones that Git does not ignore. Elsewhere `.gitignore`
is read as Git would read it. `.detignore` and `.turnwellignore` override Git in both cases, so `!data/` in one of them
brings back what Git ignores.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from turnwell.documents import MAX_BYTES, decode_text
from turnwell.errors import Invalid, Refusal
from turnwell.packing.checkouts import Checkout, GitError, find_checkout_root

if TYPE_CHECKING:
    from pathspec import RegexPattern

GIT_IGNORE = ".gitignore"
IGNORE_FILES = GIT_IGNORE, ".detignore", ".turnwellignore"  # A later file overrides an earlier one.
CACHES = "__pycache__", ".ipynb_checkpoints"


@dataclass(frozen=True)
class _IgnoreFile:
    folder: Path  # The patterns are relative to this folder.
    patterns: list[RegexPattern]
    belongs_to_git: bool


class CodeFiles:
    """Iterates over the files, links and folders to send. A folder comes before its contents."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.warnings: list[str] = []  # Complete only once the iteration has ended.

    def __iter__(self) -> Iterator[Path]:
        root = find_checkout_root(self.folder)
        if not root:
            return self._walk(self.folder, [], checkout=None)
        checkout, ignore_files = self._open_checkout(self.folder, root)
        for parent in reversed(self.folder.parents):
            if parent.is_relative_to(root):
                ignore_files += _ignore_files_in(parent, checkout)
        return self._walk(self.folder, ignore_files, checkout)

    def _open_checkout(self, folder: Path, root: Path) -> tuple[Checkout | None, list[_IgnoreFile]]:
        """Returns the checkout or, where Git cannot be asked, the checkout's private ignore file in its place."""
        try:
            return Checkout(folder), []
        except GitError as error:
            self.warnings.append(
                f"Git could not list the files of {folder}: {error}. So .gitignore and .git/info/exclude decide what "
                "is sent, which leaves out tracked files that they name, and does not heed your global ignore file."
            )
            return None, _read_ignore_file(root / ".git" / "info" / "exclude", root, belongs_to_git=True)

    def _walk(
        self, folder: Path, ignore_files: list[_IgnoreFile], checkout: Checkout | None, *, only_tracked: bool = False
    ) -> Iterator[Path]:
        ignore_files = ignore_files + _ignore_files_in(folder, checkout)
        paths = [path for path in sorted(folder.iterdir()) if path.name != ".git"]
        ignored_by_git = _ignored_by_git(checkout, paths) if checkout else set()
        for path in paths:
            is_folder = _is_folder(path)
            is_tracked = checkout is not None and checkout.tracks(path)
            is_virtualenv = is_folder and (path / "pyvenv.cfg").exists()  # It would not work on another machine.
            is_generated = only_tracked or path.name in CACHES or is_virtualenv
            ignored_by_pattern = _is_ignored_by_pattern(path, ignore_files, is_folder=is_folder)
            is_ignored = path in ignored_by_git if ignored_by_pattern is None else ignored_by_pattern
            if is_ignored or (is_generated and not is_tracked):
                continue
            if not is_folder:
                if path.is_symlink() or path.is_file():
                    yield path
                continue
            yield path
            if (path / ".git").exists():
                inner_checkout, excludes = self._open_checkout(path, root=path)
                inherited = [file for file in ignore_files if not (inner_checkout and file.belongs_to_git)]
                yield from self._walk(path, inherited + excludes, inner_checkout)
            elif is_tracked and not any(path.iterdir()):
                self._warn_of_empty_submodule(path)
            else:
                # Git lists nothing in an ignored folder, so it is asked again about one that is brought back.
                is_brought_back = checkout and ignored_by_pattern is False and checkout.ignored_among([path])
                inner_checkout = Checkout(path) if is_brought_back else checkout
                yield from self._walk(path, ignore_files, inner_checkout, only_tracked=is_generated)

    def _warn_of_empty_submodule(self, path: Path) -> None:
        self.warnings.append(
            f"{path.relative_to(self.folder).as_posix()} is empty, although Git tracks it. If it is a submodule, "
            "run `git submodule update --init` to send its files."
        )


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _ignored_by_git(checkout: Checkout, paths: list[Path]) -> set[Path]:
    unlisted = {path for path in paths if not checkout.lists(path)}
    folders = {path for path in unlisted if _is_folder(path)}  # An unlisted folder may just be empty.
    return (unlisted - folders) | checkout.ignored_among(folders)


def _is_ignored_by_pattern(path: Path, ignore_files: list[_IgnoreFile], *, is_folder: bool) -> bool | None:
    """Whether the last pattern that names the path itself ignores it. None if no pattern names it."""
    for file in reversed(ignore_files):
        name = path.relative_to(file.folder).as_posix() + ("/" if is_folder else "")
        for pattern in reversed(file.patterns):
            if _names_path_itself(pattern, name):
                return pattern.include
    return None


def _names_path_itself(pattern: RegexPattern, name: str) -> bool:
    """pathspec's own matching would let `!folder/` bring back everything that is in the folder.

    Its group `ps_d` holds the slash after the folder that matched, which must be the end of the name.
    """
    matches = pattern.regex.finditer(name) if pattern.regex else ()
    return any(not match.groupdict().get("ps_d") or match.end("ps_d") == len(name) for match in matches)


def _ignore_files_in(folder: Path, checkout: Checkout | None) -> list[_IgnoreFile]:
    """In a checkout, Git reads `.gitignore` itself."""
    ignore_files = []
    for name in IGNORE_FILES:
        if name != GIT_IGNORE or not checkout:
            ignore_files += _read_ignore_file(folder / name, folder, belongs_to_git=name == GIT_IGNORE)
    return ignore_files


def _read_ignore_file(path: Path, folder: Path, *, belongs_to_git: bool) -> list[_IgnoreFile]:
    """Returns an empty list if there is no such file."""
    if not path.is_file():
        return []
    from pathspec import GitIgnoreSpec

    try:
        spec = GitIgnoreSpec.from_lines(decode_text(path.read_bytes(), MAX_BYTES).split("\n"))
    except (Invalid, ValueError) as error:
        raise Refusal(f"{path}: {error}") from None
    return [_IgnoreFile(folder, list(spec.patterns), belongs_to_git)]
