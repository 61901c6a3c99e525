"""Says what the lines that are logged meanwhile are about."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

subjects: ContextVar[Mapping[str, object]] = ContextVar("subjects", default=MappingProxyType({}))

_CARRIED = "log_subjects"


@contextmanager
def log_fields(**more: object) -> Iterator[None]:
    before = subjects.set({**subjects.get(), **more})
    try:
        yield
    except Exception as error:
        vars(error).setdefault(_CARRIED, subjects.get())  # it is logged further out, where this is forgotten
        raise
    finally:
        subjects.reset(before)


def log_fields_for(error: BaseException | None) -> Mapping[str, object]:
    return {**subjects.get(), **getattr(error, _CARRIED, {})}


def current_request_id() -> str:
    """Its id; empty outside a request."""
    return str(subjects.get().get("request", ""))


about = log_fields  # MOVED

subjects_of = log_fields_for  # MOVED

current_request = current_request_id  # MOVED
