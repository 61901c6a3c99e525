"""Asks Git which files of a checkout belong to its code."""

import os
import re
import subprocess
import unicodedata
from collections.abc import Iterable
from pathlib import Path

# Git sets these for a hook. They would point every call, even one in a submodule, at that hook's repository.
_REPOSITORY_VARIABLES = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"


class GitError(Exception):
    """Git is not installed, or could not read the checkout."""


def find_checkout_root(folder: Path) -> Path | None:
    return next((candidate for candidate in (folder, *folder.parents) if (candidate / ".git").exists()), None)


class Checkout:
    """The files that Git lists in one folder of a checkout. A submodule is listed as one path, without its files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._ignores_case = self._run_git("config", "--type=bool", "--default=false", "core.ignoreCase") == "true\n"
        # The user asked for this folder by name, so a rule that ignores the folder or a parent does not count.
        prefix = Path(self._run_git("rev-parse", "--show-prefix").removesuffix("\n"))
        ancestors = [path.as_posix() for path in (prefix, *prefix.parents) if path.parts]
        exceptions = [f"--exclude=!/{_escape_wildcards(name)}/" for name in ancestors]
        self._tracked = self._list_paths("--cached")
        self._untracked = self._list_paths("--others", "--exclude-standard", *exceptions)

    def tracks(self, path: Path) -> bool:
        """Whether the path is a tracked file, or a folder that holds one."""
        return self._key(path) in self._tracked

    def lists(self, path: Path) -> bool:
        """Whether the path is a file that is tracked or not ignored, or a folder that holds one."""
        return self.tracks(path) or self._key(path) in self._untracked

    def ignored_among(self, folders: Iterable[Path]) -> set[Path]:
        """The folders that Git's rules ignore, whether or not they hold tracked files."""
        names = "".join(f"./{folder.relative_to(self.folder).as_posix()}\0" for folder in folders)
        if not names:
            return set()
        ignored = self._run_git("check-ignore", "-z", "--stdin", "--no-index", stdin=names, success_codes=(0, 1))
        return {self.folder / name for name in ignored.split("\0") if name}

    def _list_paths(self, *options: str) -> set[str]:
        """The keys of the files that `git ls-files` prints, and of the folders above them."""
        keys: set[str] = set()
        for name in self._run_git("ls-files", "-z", *options).split("\0"):
            key = self._normalize(name.removesuffix("/"))
            while key and key not in keys:
                keys.add(key)
                key = key.rpartition("/")[0]
        return keys

    def _key(self, path: Path) -> str:
        return self._normalize(path.relative_to(self.folder).as_posix())

    def _normalize(self, name: str) -> str:
        """On macOS and Windows, Git and the disk can spell the same name differently."""
        return unicodedata.normalize("NFC", name).casefold() if self._ignores_case else name

    def _run_git(self, *arguments: str, stdin: str = "", success_codes: tuple[int, ...] = (0,)) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        command = ["git", "-c", "core.fsmonitor=false", *arguments]
        try:
            result = subprocess.run(
                command, cwd=self.folder, env=variables, input=os.fsencode(stdin), capture_output=True, check=False
            )
        except FileNotFoundError:
            raise GitError("git is not installed") from None
        if result.returncode not in success_codes:
            raise GitError(result.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: "))
        return os.fsdecode(result.stdout)


def _escape_wildcards(name: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", name)
