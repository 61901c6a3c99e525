"""Markers and request helpers for the API's handler methods."""

from typing import Any, TypeVar

from rest_framework.request import Request

from turnwell.schema import Spec

Handler = TypeVar("Handler")


def calls_out(handler: Handler) -> Handler:
    """Marks a handler for which no transaction may be held open.

    It waits for a cluster, a store or a provider, or it makes hundreds of changes that each stand alone.
    """
    handler.calls_out = True  # type: ignore[attr-defined]
    return handler


def handles_idempotency_key(handler: Handler) -> Handler:
    """Marks a handler that submits work, and whose view has `submitted_content()` and `show_submitted(keys)`.

    A repeat with the same Idempotency-Key then shows that work in its current state, and not a stored response.
    """
    handler.handles_idempotency_key = True  # type: ignore[attr-defined]
    return handler


def buffer_body(request: Request) -> None:
    """Keeps the body readable for a service that `checks_remotely`, whose view runs twice. Call before `.data`."""
    _ = request.body


def filter_parameters(request: Request) -> dict[str, Any]:
    """The non-empty query parameters of a list that is never split into pages, without those for paging."""
    return {name: value for name, value in request.GET.items() if value and name not in ("cursor", "limit")}


def spec_parameters(spec_class: type[Spec]) -> Any:
    """Stands for all of a spec's fields in the `parameters` of `extend_schema`, whose type allows no spec."""
    return spec_class
