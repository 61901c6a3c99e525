"""Asks Git which files of a checkout belong to its code."""

import os
import re
import subprocess
import unicodedata
from collections.abc import Iterable
from pathlib import Path

# Git sets these for a hook. They would point every call, also one in a submodule, at that hook's repository.
_REPOSITORY_VARIABLES = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"


class GitFailed(Exception):
    """Git is not installed, or could not read the checkout."""


def top_of_checkout(folder: Path) -> Path | None:
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)


class Checkout:
    """The files that Git lists in one folder of a checkout. A submodule is one entry, and a checkout of its own."""

    def __init__(self, folder: Path) -> None:
        """The folder was asked for by name, so a rule that ignores the folder itself does not count."""
        self.folder = folder
        self._ignores_case = self._git("config", "--type=bool", "--default=false", "core.ignoreCase") == "true\n"
        prefix = Path(self._git("rev-parse", "--show-prefix").removesuffix("\n"))
        folders = [place.as_posix() for place in (prefix, *prefix.parents) if place.parts]
        exceptions = [f"--exclude=!/{_without_wildcards(name)}/" for name in folders]
        self._tracked = self._list("--cached")
        self._untracked = self._list("--others", "--exclude-standard", *exceptions)

    def tracks(self, path: Path) -> bool:
        """Whether it is a tracked file, or a folder with one."""
        return self._key(path) in self._tracked

    def lists(self, path: Path) -> bool:
        """Whether it is a file that is tracked or not ignored, or a folder with one."""
        return self.tracks(path) or self._key(path) in self._untracked

    def ignored_among(self, folders: Iterable[Path]) -> set[Path]:
        """The folders that Git's rules ignore, whether or not they hold tracked files."""
        names = "".join(f"./{folder.relative_to(self.folder).as_posix()}\0" for folder in folders)
        ignored = self._git("check-ignore", "-z", "--stdin", "--no-index", given=names, fine=(0, 1)) if names else ""
        return {self.folder / name for name in ignored.split("\0") if name}

    def _list(self, *options: str) -> set[str]:
        """The files, and the folders above them."""
        keys: set[str] = set()
        for name in self._git("ls-files", "-z", *options).split("\0"):
            key = self._folded(name.removesuffix("/"))
            while key and key not in keys:
                keys.add(key)
                key = key.rpartition("/")[0]
        return keys

    def _key(self, path: Path) -> str:
        return self._folded(path.relative_to(self.folder).as_posix())

    def _folded(self, name: str) -> str:
        """On macOS and Windows, Git can spell a name otherwise than the disk does."""
        return unicodedata.normalize("NFC", name).casefold() if self._ignores_case else name

    def _git(self, *arguments: str, given: str = "", fine: tuple[int, ...] = (0,)) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        try:
            done = subprocess.run(
                command, cwd=self.folder, env=variables, input=os.fsencode(given), capture_output=True, check=False
            )
        except FileNotFoundError:
            raise GitFailed("git is not installed") from None
        if done.returncode not in fine:
            raise GitFailed(done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: "))
        return os.fsdecode(done.stdout)


def _without_wildcards(name: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", name)
