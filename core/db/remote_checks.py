"""Lets a service ask a bucket or a cluster while no transaction, lock or database connection is held.

The service runs once with a hopeful stand-in for each answer. If it has asked anything, all that it did is rolled back,
the calls are made, and it runs again with the answers. A request is run again as a whole, since the wrappers around a
view hold transactions and locks of their own.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from django.db import transaction
from django.http import HttpRequest, HttpResponse

from core.db.connections import release_connection
from turnwell.errors import Conflict, Refusal

P = ParamSpec("P")
T = TypeVar("T")

MAX_ROUNDS = 4  # an answer can lead to another question, and so can somebody else's change between two rounds


class _Unanswered(BaseException):
    """No `Exception`, so that it passes every error handler on its way to `_run_until_answered`."""


@dataclass
class _Checks:
    calls: dict[Hashable, Callable[[], Any]] = field(default_factory=dict)  # that have yet to be made
    answers: dict[Hashable, Any] = field(default_factory=dict)
    refusals: dict[Hashable, Refusal] = field(default_factory=dict)
    is_in_service: bool = False

    def make_calls(self) -> None:
        release_connection()
        for question, call in self.calls.items():
            try:
                self.answers[question] = call()
            except Refusal as refusal:
                self.refusals[question] = refusal
        self.calls.clear()


_checks: ContextVar[_Checks | None] = ContextVar("remote_checks", default=None)


def remote_result(question: Hashable, prepare: Callable[[], Callable[[], T]], *, hoped_for: T) -> T:
    """For a service that `atomic_with_remote_checks`. `question` holds all that the answer depends on.

    `prepare` may read the database. The call that it returns may not, and raises a `Refusal` for a bad answer.
    """
    checks = _checks.get()
    if not (checks and checks.is_in_service):
        raise RuntimeError("Only a service that checks_remotely may ask for a remote answer.")
    if question in checks.refusals:
        raise checks.refusals[question]
    if question in checks.answers:
        answer: T = checks.answers[question]
        return answer
    if question not in checks.calls:
        checks.calls[question] = prepare()
    return hoped_for


def atomic_with_remote_checks(service: Callable[P, T]) -> Callable[P, T]:
    """Like `transaction.atomic`, for a service that uses `remote_result`. Nested ones share one round of calls."""

    @wraps(service)
    def checking(*arguments: P.args, **named: P.kwargs) -> T:
        checks = _checks.get()
        if checks is None:
            return _run_until_answered(lambda: checking(*arguments, **named))
        with transaction.atomic(), _gathering(checks):
            return service(*arguments, **named)

    return checking


def repeat_with_answers(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware. Whatever opens a transaction or takes a lock around a view must lie inside it."""

    def middleware(request: HttpRequest) -> HttpResponse:
        return _run_until_answered(lambda: get_response(request))

    return middleware


@contextmanager
def _gathering(checks: _Checks) -> Iterator[None]:
    if checks.is_in_service:
        yield
        return
    checks.is_in_service = True
    checks.calls.clear()  # those of an earlier service that was refused
    try:
        yield
    finally:
        checks.is_in_service = False
    if checks.calls:
        raise _Unanswered


def _run_until_answered(action: Callable[[], T]) -> T:
    checks = _Checks()
    token = _checks.set(checks)
    try:
        for _ in range(MAX_ROUNDS):
            try:
                return action()
            except _Unanswered:
                pass
            checks.make_calls()
        raise Conflict("Somebody kept changing this while its storage was being checked. Try again.")
    finally:
        _checks.reset(token)


remote_answer = remote_result  # MOVED

checks_remotely = atomic_with_remote_checks  # MOVED
