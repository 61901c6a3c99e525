"""Talks to a portal's API."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from turnwell import __version__
from turnwell.errors import NotFound, Refusal
from turnwell.logins import Login, refreshing

if TYPE_CHECKING:
    import httpx


class Unreachable(Refusal):
    """The portal gave no answer, so the request may or may not have taken effect."""

    status = 503


class Stream(NamedTuple):
    size: int
    chunks: Iterable[bytes]


def path_to(collection: str, name: str, action: str = "") -> str:
    """A name that somebody typed stays one part of the address."""
    return f"{collection}/{quote(name.strip() or ' ', safe='').replace('.', '%2E')}/{action and action + '/'}"


class Connection:
    def __init__(self, url: str, token: str, login: Login | None = None) -> None:
        """With the saved `login`, the token is refreshed whenever it is about to run out."""
        import httpx

        self.login = login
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
            saved = Login.saved()
            url = url or saved.url
            # A saved token goes only to the portal that it is for.
            if not token and saved.token and url.rstrip("/") == saved.url:
                return cls(url, saved.token, saved)
        if not (url and token):
            missing = "TURNWELL_TOKEN" if url else "TURNWELL_URL and TURNWELL_TOKEN"
            raise Refusal(f"You are not signed in. Run `turnwell login {url or 'URL'}`, or set {missing}.")
        return cls(url, token)

    def call(self, method: str, path: str, body: object = None, /, **query: Any) -> Any:
        with self.open(method, path, body, query) as response:
            try:
                return json.loads(response.read() or "null")
            except ValueError:
                raise Refusal(f"What answers at {self.url} is not a Turnwell portal.") from None

    def each(self, path: str, /, **query: Any) -> Iterator[Any]:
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
        """`body` is a `Stream`, or what can be sent as JSON."""
        import httpx

        if self.login and self.login.refresh_token:
            self._keep_fresh()
        params = {name: value for name, value in query.items() if value is not None}
        content: Any = None
        headers = {}
        if isinstance(body, Stream):
            content, headers = (
                body.chunks,
                {"Content-Type": "application/octet-stream", "Content-Length": str(body.size)},
            )
        elif body is not None:
            content, headers = json.dumps(body), {"Content-Type": "application/json"}
        try:
            with self.http.stream(method, path, params=params, content=content, headers=headers) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            cause = str(error).rpartition("] ")[2] or type(error).__name__
            raise Unreachable(f"The portal at {self.url} cannot be reached: {cause.rstrip('.')}.") from None

    def _keep_fresh(self) -> None:
        """Another command may have refreshed the login since, which has ended the token that this one holds."""
        if (saved := Login.saved()).url != self.url:
            return
        if saved.is_due:
            with refreshing():
                if (saved := Login.saved()).is_due:
                    reply = Connection(self.url, "").call(
                        "POST", "login/token/", {"refresh_token": saved.refresh_token}
                    )
                    (saved := Login.issued(self.url, reply)).save()
        self.token = saved.token
        self.http.headers["Authorization"] = f"Bearer {saved.token}"

    def _refusal(self, response: "httpx.Response") -> Refusal:
        kind = (
            Unreachable
            if response.status_code in (429, 502, 503, 504)
            else NotFound
            if response.status_code == 404
            else Refusal
        )
        try:
            problem = json.loads(response.read())
            return kind(problem["detail"], problem.get("errors"))
        except (ValueError, KeyError, TypeError):
            return kind(
                f"{self.url} answered {response.status_code} {response.reason_phrase}. Is it a Turnwell portal?"
            )
