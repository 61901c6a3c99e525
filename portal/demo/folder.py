"""The demo's data folder."""

import fcntl
import os
from pathlib import Path

from turnwell.errors import Refusal
from turnwell.private_files import write_private


def default_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "turnwell" / "demo"


def lock_folder(folder: Path) -> None:
    """Creates the folder and its secret key if needed, and locks the folder for as long as this process lives."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_file = os.open(folder / "demo.lock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (folder / "secret.key").exists():
            key = os.urandom(32).hex()  # importing `secrets` would slow the start of every command
            write_private(folder / "secret.key", key)
    except BlockingIOError:
        raise Refusal(f"Another demo is using {folder}. Stop it, or give this one its own --data.") from None
    except OSError as error:
        raise Refusal(f"The data folder {folder} cannot be used: {error.strerror}.") from None
