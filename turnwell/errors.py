"""Refusals: the errors that the caller, not Turnwell, has to act on. The portal raises them, and so does the SDK."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class Refusal(Exception):
    """`detail` names the cause and, where there is one, the remedy. `status` is the HTTP status of the response."""

    status = 400

    def __init__(self, detail: str, errors: Mapping[str, list[str]] | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.errors = dict(errors or {})

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets every subclass be pickled, whatever arguments its constructor takes."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class Invalid(Refusal):
    """Bad input. `errors` is keyed by dotted field path, and the empty path means the input as a whole."""

    MAX_ERRORS_IN_DETAIL = 5

    def __init__(self, errors: Mapping[str, list[str]]) -> None:
        lines = error_lines(errors)
        detail = " ".join(lines[: self.MAX_ERRORS_IN_DETAIL])
        if len(lines) > self.MAX_ERRORS_IN_DETAIL:
            detail += f" (and {len(lines) - self.MAX_ERRORS_IN_DETAIL} more)"
        super().__init__(detail, errors)

    @classmethod
    def at(cls, path: str, message: str) -> "Invalid":
        return cls({path: [message]})

    @property
    def without_paths(self) -> str:
        """All the messages without their field paths, for a caller who sent none of those fields."""
        return " ".join(message for messages in self.errors.values() for message in messages)


class Unauthenticated(Refusal):
    status = 401


class InvalidToken(Unauthenticated):
    """The token is unknown or has ended. A client recognises this by RFC 6750's `invalid_token` in the response."""

    CHALLENGE = 'Bearer error="invalid_token"'
    CAUSE = "This token is wrong, expired or revoked."

    def __init__(self, cause: str = CAUSE) -> None:
        super().__init__(f"{cause} Make a new one on the API tokens page.")


class Forbidden(Refusal):
    status = 403

    def __init__(self, detail: str, *, place: object = None, permission: str = "") -> None:
        """`place` is the department or project in whose audit log the refusal is recorded.

        `permission` is what the caller lacks there, so that a page can name those who have it.
        """
        super().__init__(detail)
        self.place = place
        self.permission = permission


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Stale(Conflict):
    """The resource has changed since the caller read it."""

    status = 412


class Expired(Refusal):
    """The resource existed, and its retention period is over."""

    status = 410


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    """A rate limit was reached. `wait` is the number of seconds until it is lifted."""

    status = 429

    def __init__(self, detail: str, wait: int) -> None:
        super().__init__(detail)
        self.wait = wait


class Unavailable(Refusal):
    """A service that the portal depends on did not answer, or refused for the moment."""

    status = 503


class Unreachable(Unavailable):
    """The portal gave no answer, so the request may or may not have taken effect."""


class RetryLater(Unavailable):
    """The portal did nothing, so the request can safely be sent again after `wait` seconds."""

    wait = 1


class WouldOverwrite(Refusal):
    """A download would replace a local file. The SDK and the command line each name their own way to allow that."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem} {remedy}, or use `overwrite=True`.")
        self.command_line_detail = f"{problem} {remedy}, or use --overwrite."


class Unsuccessful(Refusal):
    """The awaited workload or experiment, which is `subject`, has ended without succeeding."""

    def __init__(self, detail: str, subject: Any) -> None:
        super().__init__(detail)
        self.subject = subject


class FieldErrors:
    """Collects the errors of several checks, so that one `Invalid` reports them all."""

    def __init__(self) -> None:
        self.errors: dict[str, list[str]] = {}

    def add(self, path: str, message: str) -> None:
        self.errors.setdefault(path, []).append(message)

    @contextmanager
    def under(self, prefix: str = "") -> Iterator[None]:
        """Catches an `Invalid` that the block raises, and collects its errors with `prefix` before their paths."""
        try:
            yield
        except Invalid as invalid:
            for path, messages in invalid.errors.items():
                for message in messages:
                    self.add(".".join(filter(None, (prefix, path))), message)

    def raise_if_any(self) -> None:
        if self.errors:
            raise Invalid(self.errors)


@contextmanager
def errors_under(prefix: str) -> Iterator[None]:
    """Puts `prefix` before the field paths of an `Invalid` that the block raises."""
    errors = FieldErrors()
    with errors.under(prefix):
        yield
    errors.raise_if_any()


def error_lines(errors: Mapping[str, list[str]]) -> list[str]:
    """One line for each message, which starts with its field's path."""
    lines: list[str] = []
    for path, messages in errors.items():
        lines.extend(f"{path}: {message}" if path else message for message in messages)
    return lines


def quoted(value: object) -> str:
    """A user's input, shortened and escaped so that a message can repeat it."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def is_caused_by(error: BaseException, cause_type: type[BaseException]) -> bool:
    """Searches the chain of causes, since libraries wrap lower errors such as an untrusted certificate."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, cause_type):
        cause = cause.__cause__ or cause.__context__
    return cause is not None


def closest_name(typed: str, choices: Iterable[str]) -> str | None:
    """The choice that was probably meant, if any is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(typed[:100].lower(), by_lowercase, n=1)
    return by_lowercase[matches[0]] if matches else None


def suggest_names(typed: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the valid ones."""
    names = sorted({choice.lower(): choice for choice in choices}.values())
    meant = closest_name(typed, names)
    if meant is not None:
        return f"Did you mean '{meant}'?"
    if not names:
        return "There are none to choose from yet."
    ellipsis = ", ..." if len(names) > 20 else ""
    return f"Choose from: {', '.join(names[:20])}{ellipsis}."


def unknown_name_message(noun: str, typed: str, choices: Iterable[str]) -> str:
    return f"{noun.capitalize()} {quoted(typed)} does not exist. {suggest_names(typed, choices)}"
