"""The login that `turnwell login` saves."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from turnwell.errors import Refusal
from turnwell.private_files import write_private

_REFRESH_MARGIN = 300  # seconds before it runs out


@dataclass(frozen=True)
class Login:
    url: str = ""
    token: str = ""
    refresh_token: str = ""
    refresh_at: float = 0

    @classmethod
    def issued(cls, url: str, reply: Any) -> "Login":
        return cls(url, reply["token"], reply["refresh_token"], time.time() + reply["expires_in"] - _REFRESH_MARGIN)

    @classmethod
    def saved(cls) -> "Login":
        try:
            saved = json.loads(login_file().read_text())
            refresh = str(saved.get("refresh_token", "")), float(saved.get("refresh_at", 0))
            return cls(str(saved["url"]), str(saved["token"]), *refresh)
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise Refusal(f"{login_file()} cannot be read. Run `turnwell login URL` again.") from None

    @property
    def is_due(self) -> bool:
        return bool(self.refresh_token) and time.time() >= self.refresh_at

    def save(self) -> None:
        try:
            login_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(login_file(), json.dumps(asdict(self)))
        except OSError as error:
            raise Refusal(f"{login_file()} cannot be written: {error.strerror}.") from None


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "turnwell" / "login.json"


@contextmanager
def refreshing() -> Iterator[None]:
    """A refresh token works once, so commands that run at the same time take turns."""
    try:
        lock = open(login_file().with_suffix(".lock"), "w")  # noqa: SIM115
    except OSError as error:
        raise Refusal(f"The login in {login_file().parent} cannot be refreshed: {error.strerror}.") from None
    with lock:
        with suppress(ImportError, OSError):  # Windows, and some network file systems, have no such locks
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
