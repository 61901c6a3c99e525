"""Refusals: what is raised when the caller, not Turnwell, has to change something."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class Refusal(Exception):
    """Its message names the cause and, where there is one, the way out."""

    status = 400

    def __init__(self, detail: str, errors: Mapping[str, list[str]] | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.errors = dict(errors or {})

    def __reduce__(self) -> tuple[Any, ...]:
        """So that one can cross to another process, whatever its constructor takes."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class Invalid(Refusal):
    """Bad input. `errors` is keyed by dotted field path; the empty path means the input as a whole."""

    SUMMARISED = 5

    def __init__(self, errors: Mapping[str, list[str]]) -> None:
        lines = [f"{path}: {message}" if path else message for path, messages in errors.items() for message in messages]
        more = f" (and {len(lines) - self.SUMMARISED} more)" if len(lines) > self.SUMMARISED else ""
        super().__init__(" ".join(lines[: self.SUMMARISED]) + more, errors)

    @classmethod
    def at(cls, path: str, message: str) -> "Invalid":
        return cls({path: [message]})

    @property
    def without_paths(self) -> str:
        """All its messages, for a caller who sent none of those fields."""
        return " ".join(message for messages in self.errors.values() for message in messages)


class Unauthenticated(Refusal):
    status = 401


class InvalidToken(Unauthenticated):
    """The token is unknown or has ended. Its reply has RFC 6750's `invalid_token`, by which a client knows that."""

    CHALLENGE = 'Bearer error="invalid_token"'
    CAUSE = "This token is wrong, expired or revoked."

    def __init__(self) -> None:
        super().__init__(f"{self.CAUSE} Make a new one on the API tokens page.")


class Forbidden(Refusal):
    status = 403

    def __init__(self, detail: str, *, place: object = None) -> None:
        """`place` is the department or project in whose audit log this belongs."""
        super().__init__(detail)
        self.place = place


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Stale(Conflict):
    """It has changed since the caller read it."""

    status = 412


class Expired(Refusal):
    """It was there, and is kept no longer."""

    status = 410


class TooLarge(Refusal):
    status = 413


class Unavailable(Refusal):
    """Something that the portal depends on did not answer, or said no for now."""

    status = 503


class Unreachable(Unavailable):
    """The portal gave no answer, so the request may or may not have taken effect."""


class RetryLater(Unavailable):
    """Nothing was done, so any request can be sent again."""

    wait = 1


class WouldOverwrite(Refusal):
    """A download would replace a file on this machine."""

    def __init__(self, problem: str, way_out: str) -> None:
        self.lead = f"{problem} {way_out}, or use"
        super().__init__(f"{self.lead} `overwrite=True`.")

    def for_terminal(self) -> str:
        return f"{self.lead} --overwrite."


class Unsuccessful(Refusal):
    """The awaited workload or experiment, which is `subject`, has ended without succeeding."""

    def __init__(self, detail: str, subject: Any) -> None:
        super().__init__(detail)
        self.subject = subject


class TooMany(Refusal):
    status = 429

    def __init__(self, detail: str, wait: int) -> None:
        super().__init__(detail)
        self.wait = wait


class FieldErrors:
    """Gathers the errors of several checks, so that one refusal names them all."""

    def __init__(self) -> None:
        self.errors: dict[str, list[str]] = {}

    def add(self, path: str, message: str) -> None:
        self.errors.setdefault(path, []).append(message)

    @contextmanager
    def under(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except Invalid as invalid:
            for path, messages in invalid.errors.items():
                for message in messages:
                    self.add(".".join(part for part in (prefix, path) if part), message)

    def raise_if_any(self) -> None:
        if self.errors:
            raise Invalid(self.errors)

    refuse = raise_if_any  # MOVED


@contextmanager
def errors_under(prefix: str) -> Iterator[None]:
    """Puts `prefix` before the field paths of an `Invalid` raised inside."""
    problems = FieldErrors()
    with problems.under(prefix):
        yield
    problems.raise_if_any()


def quoted(value: object) -> str:
    """Somebody's input, short and printable enough to repeat in a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def is_caused_by(error: BaseException, kind: type[BaseException]) -> bool:
    """Libraries wrap the errors of those below them, such as a certificate that is not trusted."""
    link: BaseException | None = error
    while link is not None and not isinstance(link, kind):
        link = link.__cause__ or link.__context__
    return link is not None


def closest_name(typed: str, choices: Iterable[str]) -> str | None:
    """The choice that was probably meant."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(typed[:100].lower(), by_lower, n=1)
    return by_lower[close[0]] if close else None


def suggest_names(typed: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the right ones."""
    by_lower = {choice.lower(): choice for choice in choices}
    meant = closest_name(typed, by_lower.values())
    if meant is not None:
        return f"Did you mean '{meant}'?"
    names = sorted(by_lower.values())
    if not names:
        return "There are none to choose from yet."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def unknown_name_message(kind: str, typed: str, choices: Iterable[str]) -> str:
    return f"{kind.capitalize()} {quoted(typed)} does not exist. {suggest_names(typed, choices)}"


Problems = FieldErrors  # MOVED

under = errors_under  # MOVED

unknown = unknown_name_message  # MOVED

suggest = suggest_names  # MOVED

closest = closest_name  # MOVED

NotYet = RetryLater  # MOVED
