"""Keyset paging for the API's lists.

A cursor holds the last row's position in the order, so neither ties nor new rows shift a page. A view says how it can
be sorted in its `orderings` attribute.
"""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from django.core import signing
from django.db.models import F, Model, OrderBy, Q, QuerySet
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from core.http.ordering import NEWEST_FIRST, Order, Orderings
from turnwell.errors import Invalid

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000


class _Position(NamedTuple):
    value: object  # of the sort key
    pk: int


class _Range(NamedTuple):
    condition: Q
    order_by: list[str | OrderBy]


class KeysetPagination(BasePagination):
    next_url: str | None = None

    def paginate_queryset(self, queryset: Any, request: Request, view: object = None) -> list[Any]:
        ordering, order = _orderings_of(view).parse(request.GET.get("ordering", ""))
        size = _page_size(request.GET.get("limit", ""))
        cursors = _CursorCodec(queryset.model._meta.label, ordering, has_key=order.key is not None)
        last = cursors.decode(request.GET.get("cursor", ""))
        rows: list[Any] = []  # one more than the page holds, if there is a next page
        for following in _rows_after(queryset, last, order, is_descending=ordering.startswith("-")):
            if len(rows) <= size:
                rows += following[: size + 1 - len(rows)]
        if len(rows) > size:
            self.next_url = replace_query_param(request.build_absolute_uri(), "cursor", cursors.encode(rows[size - 1]))
        return rows[:size]

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.next_url})

    def get_paginated_response_schema(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        link = {"type": ["string", "null"], "description": "The address of the next page. Null on the last."}
        return {"type": "object", "required": ["results", "next"], "properties": {"results": schema, "next": link}}

    def get_schema_operation_parameters(self, view: object) -> list[dict[str, Any]]:
        orderings = _orderings_of(view)
        names = [sign + name for name in orderings.choices for sign in ("", "-")]
        return [
            _query_parameter("cursor", "From the previous page's `next`.", type="string"),
            _query_parameter(
                "limit",
                f"How many results a page holds. A larger number counts as {MAX_PAGE_SIZE:,}.",
                type="integer",
                minimum=1,
                default=DEFAULT_PAGE_SIZE,
            ),
            _query_parameter(
                "ordering",
                "The field to sort by. A leading `-` sorts in descending order.",
                type="string",
                enum=names,
                default=orderings.default,
            ),
        ]


class SinglePagePagination(KeysetPagination):
    """Describes a list that has the usual envelope, but is always returned whole."""

    def get_schema_operation_parameters(self, view: object) -> list[dict[str, Any]]:
        return []


def _orderings_of(view: object) -> Orderings:
    return getattr(view, "orderings", Orderings())


def _query_parameter(name: str, description: str, **schema: object) -> dict[str, Any]:
    return {"name": name, "in": "query", "description": description, "schema": schema}


def _page_size(limit: str) -> int:
    try:
        size = int(limit)
    except ValueError:
        return DEFAULT_PAGE_SIZE
    return min(size, MAX_PAGE_SIZE) if size > 0 else DEFAULT_PAGE_SIZE


def _rows_after(
    rows: QuerySet[Any], last: _Position | None, order: Order, *, is_descending: bool
) -> list[QuerySet[Any]]:
    """The rows that follow `last`, as sorted querysets that are read one after another."""
    if not order.split:
        key: Any = order.key
        rows = rows if key is None else rows.annotate(sorted_by=key)
        ranges = _ranges_after(last, order, is_descending=is_descending)
        return [rows.filter(condition).order_by(*order_by) for condition, order_by in ranges]
    with_value, without_value = order.split(rows)
    if last and last.value is None:
        return [without_value.filter(pk__lt=last.pk).order_by("-pk")]
    ranges = _ranges_after(last, Order(F("sorted_by")), is_descending=is_descending)
    sorted_rows = [with_value.filter(condition).order_by(*order_by) for condition, order_by in ranges]
    return [*sorted_rows, without_value.order_by("-pk")]


def _ranges_after(last: _Position | None, order: Order, *, is_descending: bool) -> list[_Range]:
    """The rows that follow `last`. Those that tie with it are a range of their own, so that an index can find them."""
    ids_descend = is_descending != order.has_newest_first
    by_id = "-pk" if ids_descend else "pk"
    later_ids = Q()
    if last:
        later_ids = Q(pk__lt=last.pk) if ids_descend else Q(pk__gt=last.pk)
    if order.key is None:
        return [_Range(later_ids, [by_id])]

    by_key = OrderBy(F("sorted_by"), descending=is_descending, nulls_last=order.is_nullable or None)
    if not last:
        return [_Range(Q(), [by_key, by_id])]
    if last.value is None:
        return [_Range(Q(sorted_by__isnull=True) & later_ids, [by_id])]
    later_values = Q(sorted_by__lt=last.value) if is_descending else Q(sorted_by__gt=last.value)
    if order.is_nullable:
        later_values |= Q(sorted_by__isnull=True)
    return [_Range(Q(sorted_by=last.value) & later_ids, [by_id]), _Range(later_values, [by_key, by_id])]


class _CursorCodec:
    """For the newest rows first, a cursor is only an id.

    Any other cursor also holds the sort key's value, and is signed so that no value of a wrong type reaches a query.
    """

    def __init__(self, model_label: str, ordering: str, *, has_key: bool) -> None:
        is_by_id = ordering == NEWEST_FIRST and not has_key
        self.signer = None if is_by_id else signing.Signer(salt=f"cursor:{model_label}:{ordering}")

    def encode(self, row: Model) -> str:
        if not self.signer:
            return base64.b64encode(f"p={row.pk}".encode()).decode()
        value = getattr(row, "sorted_by", None)
        return self.signer.sign_object([value.isoformat() if isinstance(value, datetime) else value, row.pk])

    def decode(self, cursor: str) -> _Position | None:
        if not cursor:
            return None
        with suppress(ValueError, signing.BadSignature):
            if self.signer:
                return _Position(*self.signer.unsign_object(cursor))
            match = re.fullmatch(rb"p=([0-9]{1,18})", base64.b64decode(cursor))
            if match:
                return _Position(None, int(match[1]))
        raise Invalid.at("cursor", "This is not a cursor of this list. Use the address that `next` gave, unchanged.")
