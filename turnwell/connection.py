"""Talks to a portal's API."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnwell import __version__
from turnwell.errors import Refusal
from turnwell.private_files import write_private

if TYPE_CHECKING:
    import httpx


class Unreachable(Refusal):
    """The portal gave no answer, so the request may or may not have taken effect."""

    status = 503


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "turnwell" / "login.json"


class Connection:
    def __init__(self, url: str, token: str) -> None:
        import httpx

        self.url, self.token = url.strip().rstrip("/"), token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise Refusal("The token holds characters that no token has. Copy it again.")
        try:
            address = httpx.URL(f"{self.url}/api/v1/")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise Refusal(f"{url!r} is not a portal's address. Write it like https://turnwell.example.com.")
        headers = {"Authorization": f"Bearer {self.token}".strip(), "User-Agent": f"turnwell/{__version__}"}
        self.http = httpx.Client(base_url=address, headers=headers, timeout=httpx.Timeout(120, connect=10))

    @classmethod
    def configured(cls) -> "Connection":
        url, token = os.environ.get("TURNWELL_URL", ""), os.environ.get("TURNWELL_TOKEN", "")
        if not (url and token):
            saved_url, saved_token = _saved_login()
            url = url or saved_url
            # A saved token goes only to the portal that it is for.
            token = token or (saved_token if url.rstrip("/") == saved_url else "")
        if not (url and token):
            missing = "TURNWELL_TOKEN" if url else "TURNWELL_URL and TURNWELL_TOKEN"
            raise Refusal(f"You are not signed in. Run `turnwell login {url or 'URL'}`, or set {missing}.")
        return cls(url, token)

    def save(self) -> None:
        try:
            login_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(login_file(), json.dumps({"url": self.url, "token": self.token}))
        except OSError as error:
            raise Refusal(f"{login_file()} cannot be written: {error.strerror}.") from None

    def call(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        with self.open(method, path, body, query) as response:
            try:
                return json.loads(response.read() or "null")
            except ValueError:
                raise Refusal(f"What answers at {self.url} is not a Turnwell portal.") from None

    def each(self, path: str, **query: Any) -> Iterator[Any]:
        import httpx

        while True:
            page = self.call("GET", path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            # Only the cursor is taken: behind a proxy, the rest of the address may be the portal's inner one.
            query["cursor"] = httpx.URL(page["next"]).params["cursor"]

    @contextmanager
    def open(self, method: str, path: str, body: object, query: Mapping[str, Any]) -> Iterator["httpx.Response"]:
        import httpx

        params = {name: value for name, value in query.items() if value is not None}
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json"} if content else {}
        try:
            with self.http.stream(method, path, params=params, content=content, headers=headers) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            cause = str(error).rpartition("] ")[2] or type(error).__name__
            raise Unreachable(f"The portal at {self.url} cannot be reached: {cause.rstrip('.')}.") from None

    def _refusal(self, response: "httpx.Response") -> Refusal:
        kind = Unreachable if response.status_code in (429, 502, 503, 504) else Refusal
        try:
            problem = json.loads(response.read())
            return kind(problem["detail"], problem.get("errors"))
        except (ValueError, KeyError, TypeError):
            return kind(
                f"{self.url} answered {response.status_code} {response.reason_phrase}. Is it a Turnwell portal?"
            )


def _saved_login() -> tuple[str, str]:
    try:
        saved = json.loads(login_file().read_text())
        return str(saved["url"]), str(saved["token"])
    except FileNotFoundError:
        return "", ""
    except (OSError, ValueError, KeyError, TypeError):
        raise Refusal(f"{login_file()} cannot be read. Run `turnwell login URL` again.") from None
