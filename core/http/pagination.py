"""Searching, sorting and paging for lists. All of it is kept in the address."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest

from turnwell.errors import Invalid, unknown_name_message

PAGE_SIZE = 50
MAX_PAGES = 200  # the database passes over all the rows before a page
NAME_SORT: dict[str, list[Any]] = {"name": [Lower("name").asc()]}
NAME_AND_SCOPE_SORTS = NAME_SORT | {"scope": [Lower("scope__name").asc()]}


def newest_first_page(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    """Template context for one page. Paging by id costs the same on the last page as on the first."""
    if before := _number(request, "before"):
        rows = rows.filter(pk__lt=before)
    page = list(rows.order_by("-pk")[: PAGE_SIZE + 1])
    return {"rows": page[:PAGE_SIZE], "older": page[PAGE_SIZE - 1].pk if len(page) > PAGE_SIZE else None}


def numbered_page(request: HttpRequest, rows: Sequence[Any] | QuerySet[Any], size: int = PAGE_SIZE) -> dict[str, Any]:
    number = min(_number(request, "page") or 1, MAX_PAGES)
    page = list(rows[(number - 1) * size : number * size + 1])
    has_more = len(page) > size
    return {
        "rows": page[:size],
        "previous_page": number - 1,
        "next_page": number + 1 if has_more and number < MAX_PAGES else 0,
        "is_cut_short": has_more and number == MAX_PAGES,
    }


def parse_sort(request: HttpRequest, choices: Mapping[str, Any], default: str) -> tuple[str, bool]:
    """The column, and whether it is the other way round."""
    asked = request.GET.get("sort", "").strip().lower() or default
    if (name := asked.removeprefix("-")) not in choices:
        raise Invalid.at("sort", unknown_name_message("column", name, choices))
    return name, asked != name


def sorted_page(
    request: HttpRequest, rows: QuerySet[Any], sorts: Mapping[str, Sequence[Any]], default: str = "-created"
) -> dict[str, Any]:
    """`sorts` has each column's rising order. `created` is always one."""
    name, is_falling = parse_sort(request, {"created": [], **sorts}, default)
    context = {"sort": f"-{name}" if is_falling else name, "q": request.GET.get("q", "").strip()}
    if name == "created" and is_falling:
        return context | newest_first_page(request, rows)
    ordered = rows.order_by(*sorts.get(name, ()), F("pk").asc())
    return context | numbered_page(request, ordered.reverse() if is_falling else ordered)


def apply_search(request: HttpRequest, rows: QuerySet[Any], *fields: str) -> Any:
    if not (text := request.GET.get("q", "").strip()[:200]):
        return rows
    return rows.filter(Q(*((f"{field}__icontains", text) for field in fields), _connector=Q.OR))


def _number(request: HttpRequest, name: str) -> int:
    text = request.GET.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else 0


BY_NAME = NAME_SORT  # MOVED

BY_SCOPE = NAME_AND_SCOPE_SORTS  # MOVED

PAGE = PAGE_SIZE  # MOVED

newest_first = newest_first_page  # MOVED

paged = numbered_page  # MOVED

sort_of = parse_sort  # MOVED

searched = apply_search  # MOVED


def text_search(text: str, *fields: str) -> Q:
    return Q(*((f"{field}__icontains", text) for field in fields), _connector=Q.OR)
