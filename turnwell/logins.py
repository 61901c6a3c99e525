"""The logins that `turnwell login` saves, one for each profile."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from turnwell.errors import Refusal, Unauthenticated, quoted, unknown_name_message
from turnwell.private_files import write_private

DEFAULT = "default"
_REFRESH_MARGIN = 300  # seconds before it runs out


@dataclass(frozen=True)
class Login:
    url: str = ""
    token: str = ""
    refresh_token: str = ""
    refresh_at: float = 0
    # For `turnwell run`.
    project: str = ""
    environment: str = ""

    def __repr__(self) -> str:
        return f"Login({self.url!r})"

    def renewed(self, reply: Any) -> "Login":
        due = time.time() + reply["expires_in"] - _REFRESH_MARGIN
        return replace(self, token=reply["token"], refresh_token=reply["refresh_token"], refresh_at=due)

    @property
    def is_due(self) -> bool:
        return bool(self.refresh_token) and time.time() >= self.refresh_at


class Profile:
    def __init__(self, name: str | None = None) -> None:
        """Without a name: the one in TURNWELL_PROFILE, or else the one that `turnwell profile use` chose."""
        self.name = (name or os.environ.get("TURNWELL_PROFILE") or _chosen()).strip().lower()
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", self.name):
            raise Refusal(f"{quoted(self.name)} is not a profile's name: use letters, digits, - and _.")
        self.file = _folder() / ("login.json" if self.name == DEFAULT else f"login.{self.name}.json")

    @classmethod
    def all(cls) -> list["Profile"]:
        found = (re.fullmatch(r"login(?:\.([a-z0-9][a-z0-9_-]*))?\.json", each.name) for each in _folder().glob("*"))
        return [cls(name) for name in sorted({match[1] or DEFAULT for match in found if match})]

    def login_command(self, url: str = "") -> str:
        return f"`turnwell login {url or 'URL'}{'' if self.name == DEFAULT else f' --profile {self.name}'}`"

    def require(self) -> None:
        if not self.file.exists():
            missing = unknown_name_message("profile", self.name, (each.name for each in self.all()))
            raise Unauthenticated(f"{missing} {self.login_command()} makes it.")

    def read(self) -> Login:
        try:
            saved = json.loads(self.file.read_text())
            texts = {name: str(saved.get(name, "")) for name in ("refresh_token", "project", "environment")}
            return Login(str(saved["url"]), str(saved["token"]), refresh_at=float(saved.get("refresh_at", 0)), **texts)
        except FileNotFoundError:
            return Login()
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise Refusal(f"{self.file} cannot be read. Run {self.login_command()} again.") from None

    def save(self, login: Login) -> None:
        _write(self.file, json.dumps(asdict(login)))

    def choose(self) -> None:
        _write(_folder() / "profile", self.name)

    def forget(self) -> None:
        self.file.unlink(missing_ok=True)
        if _chosen() == self.name:
            (_folder() / "profile").unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A refresh token works once, so commands that run at the same time take turns."""
        try:
            lock = open(self.file.with_suffix(".lock"), "w")  # noqa: SIM115
        except OSError as error:
            raise Refusal(f"The login in {self.file.parent} cannot be changed: {error.strerror}.") from None
        with lock:
            with suppress(ImportError, OSError):  # Windows, and some network file systems, have no such locks
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "turnwell"


def _chosen() -> str:
    try:
        return (_folder() / "profile").read_text(errors="replace").strip() or DEFAULT
    except OSError:
        return DEFAULT


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(file, text)
    except OSError as error:
        raise Refusal(f"{file} cannot be written: {error.strerror}.") from None
