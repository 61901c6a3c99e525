"""Names the Git repository that a file is in, the same way in every clone.

It reads Git's own files, since many CI images have a checkout but no Git.
"""

import configparser
import re
from contextlib import suppress
from pathlib import Path

from turnwell.packing.checkouts import find_checkout_root

# Both https://LOGIN@HOST:PORT/PATH and LOGIN@HOST:PATH. The login can be a secret, and is left out.
_REMOTE = re.compile(r"\w[\w+]*://(?:.*@)?(?P<host>[^/:@]+)(?::\d+)?/(?P<path>[^?#]+).*")
_SCP_REMOTE = re.compile(r"(?:[^/]*@)?(?P<host>[^/:@]{2,}):(?!//)/?(?P<path>.+)")


def repository_of(path: Path) -> str:
    """Such as github.com/lab/site, from the remote `origin`. It is empty where there is none, or that is a folder.

    A relative path means another file in each folder, so the current folder's place in the repository is added.
    """
    root = find_checkout_root(path.resolve())
    remote = _origin_of(root) if root else ""
    match = _REMOTE.fullmatch(remote) or _SCP_REMOTE.fullmatch(remote)
    if not (root and match):
        return ""
    name = f"{match['host']}/{match['path'].rstrip('/').removesuffix('.git')}".lower()
    current = Path.cwd().resolve()
    if path.is_absolute() or root not in current.parents:
        return name
    return f"{name}/{current.relative_to(root).as_posix()}"


def _origin_of(root: Path) -> str:
    config = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True, delimiters="=")
    with suppress(OSError, ValueError, configparser.Error):
        folder = root / ".git"
        if folder.is_file():  # a submodule, or a further working tree
            folder = root / folder.read_text().removeprefix("gitdir:").strip()
        if (folder / "commondir").exists():
            folder /= (folder / "commondir").read_text().strip()
        config.read_string(re.sub(r"(?m)^[ \t]+", "", (folder / "config").read_text(errors="replace")))
        return (config.get('remote "origin"', "url") or "").strip('"')
    return ""
