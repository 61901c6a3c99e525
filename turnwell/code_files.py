"""Which files of a folder are sent as a workload's code.

In a Git checkout these are the tracked files, and the untracked ones that Git does not ignore. Elsewhere `.gitignore`
is read as Git would read it. `.detignore` and `.turnwellignore` have the last word in both, so `!data/` in one of them
brings back what Git ignores.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnwell.checkouts import Checkout, GitFailed, top_of_checkout
from turnwell.documents import MAX_BYTES, decode_text
from turnwell.errors import Invalid, Refusal

GIT_IGNORE = ".gitignore"
IGNORE_FILES = GIT_IGNORE, ".detignore", ".turnwellignore"  # a later one wins
CACHES = "__pycache__", ".ipynb_checkpoints"


@dataclass(frozen=True)
class _IgnoreFile:
    folder: Path  # that its patterns count from
    patterns: list[Any]
    is_gits: bool


class CodeFiles:
    """Iterates over the files, links and folders to send, a folder before what is in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.warnings: list[str] = []  # complete once it has been iterated over

    def __iter__(self) -> Iterator[Path]:
        top = top_of_checkout(self.folder)
        if not top:
            return self._walk(self.folder, [], None)
        checkout, rules = self._open_checkout(self.folder, top)
        for parent in reversed(self.folder.parents):
            if parent.is_relative_to(top):
                rules += _rules_in(parent, checkout)
        return self._walk(self.folder, rules, checkout)

    def _open_checkout(self, folder: Path, top: Path) -> tuple[Checkout | None, list[_IgnoreFile]]:
        """Where Git cannot be asked, the checkout's private ignore file is read in its place."""
        try:
            return Checkout(folder), []
        except GitFailed as failure:
            self.warnings.append(
                f"Git could not list the files of {folder}: {failure}. So .gitignore and .git/info/exclude decide what "
                "is sent, which leaves out tracked files that they name, and does not heed your global ignore file."
            )
            return None, _read_rules(top / ".git" / "info" / "exclude", top, is_gits=True)

    def _walk(
        self, folder: Path, rules: list[_IgnoreFile], checkout: Checkout | None, *, only_tracked: bool = False
    ) -> Iterator[Path]:
        rules = rules + _rules_in(folder, checkout)
        paths = [path for path in sorted(folder.iterdir()) if path.name != ".git"]
        ignored_by_git = _ignored_by_git(checkout, paths) if checkout else set()
        for path in paths:
            is_folder = _is_folder(path)
            is_tracked = checkout is not None and checkout.tracks(path)
            # A virtual environment would not work anywhere else.
            is_generated = only_tracked or path.name in CACHES or (is_folder and (path / "pyvenv.cfg").exists())
            last_word = _last_word(path, is_folder, rules)
            is_ignored = path in ignored_by_git if last_word is None else last_word
            if is_ignored or (is_generated and not is_tracked):
                continue
            if not is_folder:
                if path.is_symlink() or path.is_file():
                    yield path
                continue
            yield path
            if (path / ".git").exists():
                inner, excluded = self._open_checkout(path, path)
                own_rules = [rule for rule in rules if not (inner and rule.is_gits)]
                yield from self._walk(path, own_rules + excluded, inner)
            elif is_tracked and not any(path.iterdir()):
                self._warn_of_empty_submodule(path)
            else:
                is_brought_back = checkout and last_word is False and checkout.ignored_among([path])
                inner = Checkout(path) if is_brought_back else checkout
                yield from self._walk(path, rules, inner, only_tracked=is_generated)

    def _warn_of_empty_submodule(self, path: Path) -> None:
        self.warnings.append(
            f"{path.relative_to(self.folder).as_posix()} is empty, although Git tracks it. If it is a submodule, "
            "run `git submodule update --init` to send its files."
        )


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _ignored_by_git(checkout: Checkout, paths: list[Path]) -> set[Path]:
    unlisted = {path for path in paths if not checkout.lists(path)}
    folders = {path for path in unlisted if _is_folder(path)}  # which may just be empty
    return (unlisted - folders) | checkout.ignored_among(folders)


def _last_word(path: Path, is_folder: bool, rules: list[_IgnoreFile]) -> bool | None:
    """Whether the last pattern that names the path itself ignores it. None if no pattern does.

    pathspec's own matching would let `!folder/` bring back all that is in the folder.
    """
    for rule in reversed(rules):
        name = path.relative_to(rule.folder).as_posix() + "/" * is_folder
        for pattern in reversed(rule.patterns):
            matches = pattern.regex.finditer(name) if pattern.regex else ()
            if any(not found.groupdict().get("ps_d") or found.end("ps_d") == len(name) for found in matches):
                return pattern.include
    return None


def _rules_in(folder: Path, checkout: Checkout | None) -> list[_IgnoreFile]:
    names = [name for name in IGNORE_FILES if not (checkout and name == GIT_IGNORE)]
    return [rule for name in names for rule in _read_rules(folder / name, folder, is_gits=name == GIT_IGNORE)]


def _read_rules(file: Path, folder: Path, *, is_gits: bool) -> list[_IgnoreFile]:
    if not file.is_file():
        return []
    from pathspec import GitIgnoreSpec

    try:
        spec = GitIgnoreSpec.from_lines(decode_text(file.read_bytes(), MAX_BYTES).split("\n"))
    except (Invalid, ValueError) as error:
        raise Refusal(f"{file}: {error}") from None
    return [_IgnoreFile(folder, list(spec.patterns), is_gits)]
