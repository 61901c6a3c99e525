"""Pages of a list. A cursor holds the last row's place in the order, so ties and new rows move nothing."""

import base64
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.core import signing
from django.db.models import F, Q
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from tenants.api.filters import CREATED, PLAIN, FilterSet, Order
from turnwell.errors import Invalid

USUAL_SIZE, MAX_SIZE = 100, 1000
_NEWEST_FIRST = f"-{CREATED}"


class Pages(BasePagination):
    link: str | None = None

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        selection: FilterSet = getattr(view, "selection", PLAIN)
        ordering, order = selection.order(request.GET.get("ordering", ""))
        size, cursors = _size(request.GET.get("limit", "")), _Cursors(queryset.model._meta.label, ordering)
        rows, is_falling = queryset, ordering.startswith("-")
        if order.key is not None:
            rows = rows.annotate(sorted_by=order.key)
        page: list[Any] = []
        for where, columns in _stretches(order, is_falling, cursors.read(request.GET.get("cursor", ""))):
            if len(page) <= size:
                page += rows.filter(where).order_by(*columns)[: size + 1 - len(page)]
        if len(page) > size:
            self.link = replace_query_param(request.build_absolute_uri(), "cursor", cursors.after(page[size - 1]))
        return page[:size]

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.link})

    def get_paginated_response_schema(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        link = {"type": ["string", "null"], "description": "The address of the next page. Null on the last."}
        return {"type": "object", "required": ["results", "next"], "properties": {"results": schema, "next": link}}

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        selection: FilterSet = getattr(view, "selection", PLAIN)
        orderings = [sign + name for name in selection.columns for sign in ("", "-")]
        described = {
            "cursor": ("From the last page's `next`.", {"type": "string"}),
            "limit": (
                f"How many to a page. More than {MAX_SIZE:,} counts as that.",
                {"type": "integer", "minimum": 1, "default": USUAL_SIZE},
            ),
            "ordering": (
                "The field to sort by. With `-` it falls.",
                {"type": "string", "enum": orderings, "default": selection.usual_order},
            ),
        }
        return [
            {"name": name, "in": "query", "description": about, "schema": schema}
            for name, (about, schema) in described.items()
        ]


class OnePage(Pages):
    """For the description of a list that looks like any other, and is always whole."""

    def get_schema_operation_parameters(self, view: Any) -> list[dict[str, Any]]:
        return []


def _size(asked: str) -> int:
    try:
        return min(size, MAX_SIZE) if (size := int(asked)) > 0 else USUAL_SIZE
    except ValueError:
        return USUAL_SIZE


def _stretches(order: Order, is_falling: bool, last: tuple[Any, int] | None) -> list[tuple[Q, list[Any]]]:
    """What follows the last row, each with its order. The rest of a tie is read apart, so that an index finds it."""
    ids_fall = is_falling != order.has_newest_first
    by_id = ["-pk" if ids_fall else "pk"]
    later = Q(("pk__lt" if ids_fall else "pk__gt", last[1])) if last else Q()
    if order.key is None:
        return [(later, by_id)]
    sort = F("sorted_by").desc if is_falling else F("sorted_by").asc
    columns = [sort(nulls_last=order.is_nullable or None), *by_id]
    if not last:
        return [(Q(), columns)]
    if last[0] is None:
        return [(Q(sorted_by__isnull=True) & later, by_id)]
    beyond = Q(("sorted_by__lt" if is_falling else "sorted_by__gt", last[0]))
    return [
        (Q(sorted_by=last[0]) & later, by_id),
        (beyond | Q(sorted_by__isnull=True) if order.is_nullable else beyond, columns),
    ]


class _Cursors:
    """Newest first, one is an id. Any other holds a value too, and is signed so that no wrong one reaches a query."""

    def __init__(self, model: str, ordering: str) -> None:
        self.signer = None if ordering == _NEWEST_FIRST else signing.Signer(salt=f"cursor:{model}:{ordering}")

    def after(self, row: Any) -> str:
        if not self.signer:
            return base64.b64encode(f"p={row.pk}".encode()).decode()
        place = getattr(row, "sorted_by", None)
        return self.signer.sign_object([place.isoformat() if isinstance(place, datetime) else place, row.pk])

    def read(self, cursor: str) -> tuple[Any, int] | None:
        if not cursor:
            return None
        try:
            if self.signer:
                place, pk = self.signer.unsign_object(cursor)
                return place, pk
            if match := re.fullmatch(rb"p=([0-9]{1,18})", base64.b64decode(cursor)):
                return None, int(match[1])
        except (ValueError, signing.BadSignature):
            pass
        raise Invalid.at("cursor", "This is not a cursor of this list. Use the address that `next` gave, unchanged.")
