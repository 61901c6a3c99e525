"""Adds fields, such as the id of a request or a workload, to every log line that is written inside a block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_fields: ContextVar[Mapping[str, object]] = ContextVar("log_fields", default=MappingProxyType({}))

_ERROR_ATTRIBUTE = "log_fields"


@contextmanager
def log_fields(**fields: object) -> Iterator[None]:
    token = _fields.set({**_fields.get(), **fields})
    try:
        yield
    except Exception as error:
        # The error is logged outside the block, so it has to carry the fields along.
        vars(error).setdefault(_ERROR_ATTRIBUTE, _fields.get())
        raise
    finally:
        _fields.reset(token)


def log_fields_for(error: BaseException | None) -> Mapping[str, object]:
    """The current fields, and those that applied where the error was raised."""
    return {**_fields.get(), **getattr(error, _ERROR_ATTRIBUTE, {})}


def current_request_id() -> str:
    """Empty outside a request."""
    return str(_fields.get().get("request", ""))
