"""The demo's data folder."""

import fcntl
import os
from pathlib import Path

from turnwell.errors import Refusal
from turnwell.private_files import write_private


def default_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "turnwell" / "demo"


def claim(folder: Path) -> None:
    """Makes the folder, and locks it for as long as this process lives."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(folder / "demo.lock", os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (folder / "secret.key").exists():
            write_private(folder / "secret.key", os.urandom(32).hex())  # `secrets` would slow every command's start
    except BlockingIOError:
        raise Refusal(f"Another demo is using {folder}. Stop it, or give this one its own --data.") from None
    except OSError as error:
        raise Refusal(f"The data folder {folder} cannot be used: {error.strerror}.") from None
