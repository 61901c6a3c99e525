"""Lets a service call a bucket or a cluster while it holds no transaction, lock or database connection.

The service first runs with an optimistic stand-in for each remote result. If it needed any, its transaction is rolled
back, the calls are made, and it runs again with the real results. Under an HTTP request the whole request runs again,
since the wrappers around a view hold transactions and locks of their own.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeVar, cast

from django.db import transaction
from django.http import HttpRequest, HttpResponse

from core.db.connections import release_connection
from turnwell.errors import Conflict, Refusal

P = ParamSpec("P")
T = TypeVar("T")

MAX_ROUNDS = 4  # A result can lead to a further call, and so can somebody else's change between two rounds.


class _CallsPending(BaseException):
    """Not an `Exception`, so that it passes every error handler on its way to `_run_until_resolved`."""


@dataclass
class _Checks:
    pending_calls: dict[Hashable, Callable[[], object]] = field(default_factory=dict)
    results: dict[Hashable, object] = field(default_factory=dict)
    refusals: dict[Hashable, Refusal] = field(default_factory=dict)
    is_in_service: bool = False

    def make_calls(self) -> None:
        release_connection()
        for key, call in self.pending_calls.items():
            try:
                self.results[key] = call()
            except Refusal as refusal:
                self.refusals[key] = refusal
        self.pending_calls.clear()


_checks: ContextVar[_Checks | None] = ContextVar("remote_checks", default=None)


def remote_result(key: Hashable, prepare: Callable[[], Callable[[], T]], *, hoped_for: T) -> T:
    """The result of a remote call, or `hoped_for` while the call is pending. `key` holds all that it depends on.

    `prepare` may read the database. The call that it returns may not, and raises a `Refusal` if the check fails.
    """
    checks = _checks.get()
    if not (checks and checks.is_in_service):
        raise RuntimeError("Only a service that is atomic_with_remote_checks may use remote_result.")
    if key in checks.refusals:
        raise checks.refusals[key]
    if key in checks.results:
        return cast(T, checks.results[key])
    if key not in checks.pending_calls:
        checks.pending_calls[key] = prepare()
    return hoped_for


def atomic_with_remote_checks(service: Callable[P, T]) -> Callable[P, T]:
    """Like `transaction.atomic`, for a service that uses `remote_result`. Nested services share one round of calls."""

    @wraps(service)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        checks = _checks.get()
        if checks is None:
            return _run_until_resolved(lambda: wrapper(*args, **kwargs))
        with transaction.atomic(), _collecting_calls(checks):
            return service(*args, **kwargs)

    return wrapper


def remote_checks_middleware(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """Repeats a request that needs remote results. Middleware that opens a transaction or locks must come after it."""

    def middleware(request: HttpRequest) -> HttpResponse:
        return _run_until_resolved(lambda: get_response(request))

    return middleware


@contextmanager
def _collecting_calls(checks: _Checks) -> Iterator[None]:
    if checks.is_in_service:
        yield
        return
    checks.is_in_service = True
    checks.pending_calls.clear()  # An earlier service that was refused may have left some.
    try:
        yield
    finally:
        checks.is_in_service = False
    if checks.pending_calls:
        raise _CallsPending


def _run_until_resolved(action: Callable[[], T]) -> T:
    checks = _Checks()
    token = _checks.set(checks)
    try:
        for _ in range(MAX_ROUNDS):
            try:
                return action()
            except _CallsPending:
                pass
            checks.make_calls()
        raise Conflict("Somebody kept changing this while its storage was being checked. Try again.")
    finally:
        _checks.reset(token)
