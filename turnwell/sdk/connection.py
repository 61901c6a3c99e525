"""Talks to a portal's API, and tries again where that is safe."""

import json
import logging
import os
import random
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date, timedelta
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from turnwell import __version__, errors
from turnwell.errors import Refusal, TooMany, Unauthenticated, Unavailable, Unreachable
from turnwell.logins import DEFAULT, Profile
from turnwell.sdk.record import Record, key_of

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 61  # seconds. A rate limit lasts a minute at most

# Is given a transfer's chunks, their size and a label, and passes the chunks on.
Progress = Callable[[Iterable[bytes], int, str], Iterable[bytes]]

_KINDS: dict[int, type[Refusal]] = {
    kind.status: kind
    for kind in (
        *(errors.Invalid, Unauthenticated, errors.Forbidden, errors.NotFound, errors.Conflict),
        *(errors.Stale, errors.Expired, errors.TooLarge, TooMany, Unavailable),
    )
}
_NEVER_SENT = httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout


class Stream(NamedTuple):
    size: int
    chunks: Callable[[], Iterable[bytes]]  # from the start, each time


def path_to(collection: str, name: object, action: str = "") -> str:
    """A name that somebody typed stays one part of the address."""
    return f"{collection}/{quote(str(name).strip() or ' ', safe='').replace('.', '%2E')}/{action and action + '/'}"


class Connection:
    def __init__(self, url: str, token: str, profile: Profile | None = None) -> None:
        """With a `profile`, its token is refreshed whenever that is about to run out."""
        self.profile, self.retries = profile, 2
        self.matching_client = ""  # the version, as the portal last said
        self._last_warning = ""
        self.progress: Progress = lambda chunks, size, label: chunks
        # Called with the method, path, body and query before each call that is answered with JSON. It may raise.
        self.before_call: Callable[[str, str, object, Mapping[str, Any]], None] | None = None
        self.url, self.token = url.strip().rstrip("/"), token.strip()
        self._is_refreshed = bool(profile and profile.read().refresh_token)
        if not (self.token.isascii() and self.token.isprintable()):
            raise Refusal("The token holds characters that no token has. Copy it again.")
        try:
            address = httpx.URL(f"{self.url}/api/v1/")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise Refusal(f"{url!r} is not a portal's address. Write it like https://turnwell.example.com.")
        try:
            self.http = httpx.Client(
                base_url=address,
                headers={"User-Agent": f"turnwell/{__version__}"},
                timeout=httpx.Timeout(120, connect=10),
                # Reading the certificate authorities takes longer than a call. This context trusts nobody.
                verify=address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise Refusal(f"SSL_CERT_FILE or a proxy variable cannot be used: {str(error).rstrip('.')}.") from None

    @classmethod
    def configured(cls, url: str | None = None, token: str | None = None, profile: str | None = None) -> "Connection":
        """What is given counts first, then TURNWELL_URL and TURNWELL_TOKEN, and then the saved login."""
        if token is not None and not token.strip():
            raise Unauthenticated("The token is empty. Give one, or leave it out to use the saved login.")
        is_given = token is not None
        if not profile:
            named = os.environ.get("TURNWELL_URL", "")
            url = url or named
            # A token goes only to the portal that it is for.
            token = token or (os.environ.get("TURNWELL_TOKEN") if _is_same(url, named or url) else None)
        if url and token:
            return cls(url, token)
        chosen = Profile(profile)
        saved = chosen.read()
        if chosen.name != DEFAULT:
            chosen.require()
        if token and saved.url and (is_given or chosen.name == DEFAULT):  # another profile has a token of its own
            return cls(saved.url, token)
        if saved.token and _is_same(url or saved.url, saved.url):
            return cls(saved.url, saved.token, chosen)
        missing = "TURNWELL_TOKEN" if url else "TURNWELL_URL and TURNWELL_TOKEN"
        raise Unauthenticated(f"You are not signed in. Run {chosen.login_command(url or '')}, or set {missing}.")

    def call(self, method: str, path: str, body: object = None, /, **query: Any) -> Any:
        return self.exchange(method, path, body, query)[0]

    def exchange(
        self, method: str, path: str, body: object, query: Mapping[str, Any], headers: Mapping[str, str] | None = None
    ) -> tuple[Any, str | None]:
        """The reply's JSON, and its ETag."""
        if self.before_call:
            self.before_call(method, path, body, query)
        response = self._send(method, path, body, query, headers or {}, stream=False)
        try:
            return json.loads(response.content or "null"), response.headers.get("ETag")
        except ValueError:
            if not (kind := response.headers.get("Content-Type", "text/html")).startswith("text/html"):
                raise Refusal(f"That route answers with {kind.partition(';')[0]}, not with JSON.") from None
            raise Refusal(f"What answers at {self.url} is not a Turnwell portal.") from None

    def each(self, path: str, /, **query: Any) -> Iterator[Any]:
        while True:
            page = self.call("GET", path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            # Only the cursor is taken: behind a proxy, the rest of the address may be the portal's inner one.
            query["cursor"] = httpx.URL(page["next"]).params["cursor"]

    @contextmanager
    def open(self, method: str, path: str, body: object, query: Mapping[str, Any]) -> Iterator[httpx.Response]:
        """For a reply that is read as it comes."""
        try:
            with closing(self._send(method, path, body, query, {}, stream=True)) as response:
                yield response
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None

    def _send(
        self, method: str, path: str, body: object, query: Mapping[str, Any], more: Mapping[str, str], *, stream: bool
    ) -> httpx.Response:
        """`body` is a `Stream`, or what can be sent as JSON."""
        params = {name: _parameter(value) for name, value in query.items() if value is not None}
        headers, text = {}, None
        if isinstance(body, Stream):
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(body.size)}
        elif body is not None:
            headers, text = {"Content-Type": "application/json"}, json.dumps(body, default=_plain)
        # The portal knows a repeated POST by its key. It keeps none for an upload, or for a caller without a token.
        # A second DELETE could hit a second thing, such as the version that is now the latest.
        can_repeat = bool(self.token) and not isinstance(body, Stream) and method != "DELETE"
        if method == "POST" and can_repeat:
            headers["Idempotency-Key"] = os.urandom(16).hex()
        for tried in count():
            self._keep_fresh()
            headers["Authorization"] = f"Bearer {self.token}".strip()
            content = body.chunks() if isinstance(body, Stream) else text
            pause = min(FIRST_PAUSE * 2**tried, 15) * random.uniform(0.5, 1)
            try:
                request = self.http.build_request(
                    method, path, params=params, content=content, headers=headers | {**more}
                )
                response = self.http.send(request, stream=stream)
                self.matching_client = response.headers.get("Turnwell-Client", "")
                self._pass_on_warning(response.headers.get("Turnwell-Warning", ""))
                if response.is_success:
                    return response
                with closing(response):
                    refusal = self._refusal(response)
                was_taken = not isinstance(refusal, TooMany | errors.RetryLater)
            except httpx.HTTPError as error:
                refusal, was_taken = self._unreachable(error), not isinstance(error, _NEVER_SENT)
            except httpx.InvalidURL as error:
                raise Refusal(f"That cannot be asked: {str(error).rstrip('.')}.") from None
            pause = refusal.wait if isinstance(refusal, TooMany) else pause
            is_passing = isinstance(refusal, Unavailable | TooMany) and pause <= LONGEST_PAUSE
            if not is_passing or tried >= self.retries or (was_taken and not can_repeat):
                break
            time.sleep(pause)
        raise refusal

    def _pass_on_warning(self, warning: str) -> None:
        """Once. Where logging is not set up, Python prints it on standard error."""
        if warning and warning != self._last_warning:
            self._last_warning = warning
            logging.getLogger("turnwell").warning("%s", warning)

    def _keep_fresh(self) -> None:
        """Another command may have refreshed the login since, which has ended the token that this one holds."""
        if not (self.profile and self._is_refreshed) or (saved := self.profile.read()).url != self.url:
            return
        if saved.is_due:
            with self.profile.locked():
                if (saved := self.profile.read()).is_due:
                    asked = {"refresh_token": saved.refresh_token}
                    self.profile.save(
                        saved := saved.renewed(Connection(self.url, "").call("POST", "login/token/", asked))
                    )
        self.token = saved.token

    def _unreachable(self, error: Exception) -> Unreachable:
        cause = str(error).rpartition("] ")[2] or type(error).__name__
        is_untrusted = errors.is_caused_by(error, ssl.SSLCertVerificationError)
        advice = " Name your organisation's CA in SSL_CERT_FILE." if is_untrusted else ""
        return Unreachable(f"The portal at {self.url} cannot be reached: {cause.rstrip('.')}.{advice}")

    def _refusal(self, response: httpx.Response) -> Refusal:
        status = response.status_code
        try:
            problem = json.loads(response.read())
            kind, detail, by_field = _KINDS.get(status, Refusal), str(problem["detail"]), problem.get("errors")
        except (ValueError, KeyError, TypeError):
            kind = Unreachable if status in (502, 503, 504) else TooMany if status == 429 else Refusal
            advice = "Is it a Turnwell portal?" if kind is Refusal else "The portal behind it may be down, or busy."
            detail, by_field = f"{self.url} answered {status} {response.reason_phrase}. {advice}", None
        if kind is Unavailable and "Retry-After" in response.headers:  # from a proxy, it would promise nothing
            kind = errors.RetryLater
        if status == 401 and self.profile:
            if response.headers.get("WWW-Authenticate") == errors.InvalidToken.CHALLENGE:
                detail = errors.InvalidToken.CAUSE  # the portal's advice is not for a saved login
            detail = f"{detail} Run {self.profile.login_command(self.url)}."
        refusal = kind.__new__(kind)
        Refusal.__init__(refusal, detail, by_field)
        refusal.status = status
        if isinstance(refusal, TooMany):
            wait = response.headers.get("Retry-After", "")
            refusal.wait = int(wait) if wait.isdecimal() else 1
        return refusal


def _is_same(url: str | None, other: str | None) -> bool:
    return (url or "").strip().rstrip("/") == (other or "").strip().rstrip("/")


def _plain(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{round(value.total_seconds())}s"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Record):
        return key_of(value) if "id" in value or "name" in value else value.to_dict()
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be sent to the portal. Give text, a number, a list or a dict.")


def _parameter(value: Any) -> Any:
    if isinstance(value, list | tuple):
        if not value:
            raise errors.Invalid.at("", "A filter is an empty list. Leave it out, or give None, to get all.")
        return ",".join(map(key_of, value))
    return value if isinstance(value, str | int | float) else _plain(value)
