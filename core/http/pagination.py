"""Searching, sorting and paging for the lists on HTML pages. All their state is in the URL's query."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest

from core.http.ordering import SplitRows
from core.http.totals import total_of
from turnwell.errors import Invalid, unknown_name_message

Rows = TypeVar("Rows", bound=QuerySet[Any])

PAGE_SIZE = 50
MAX_PAGES = 200  # to reach a numbered page, the database reads all the rows before it
NAME_SORT: dict[str, list[Any]] = {"name": [Lower("name").asc()]}
NAME_AND_SCOPE_SORTS = NAME_SORT | {"scope": [Lower("scope__name").asc()]}


class Sort(NamedTuple):
    column: str
    is_descending: bool

    def __str__(self) -> str:
        return f"-{self.column}" if self.is_descending else self.column


def newest_first_page(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    """The template context for one page. Paging by id costs the same on the last page as on the first."""
    before_id = _integer_parameter(request, "before")
    if before_id:
        rows = rows.filter(pk__lt=before_id)
    page = list(rows.order_by("-pk")[: PAGE_SIZE + 1])
    return {"rows": page[:PAGE_SIZE], "older": page[PAGE_SIZE - 1].pk if len(page) > PAGE_SIZE else None}


def numbered_page(request: HttpRequest, rows: Sequence[Any] | QuerySet[Any], size: int = PAGE_SIZE) -> dict[str, Any]:
    """The template context for one page of rows that are already sorted."""
    return _numbered_page(request, lambda start, count: list(rows[start : start + count]), size)


def split_page(request: HttpRequest, rows: SplitRows, *, is_descending: bool) -> dict[str, Any]:
    """Like `numbered_page`, for an order by a value in another table."""
    ascending = rows.with_value.order_by("sorted_by", "pk")
    with_value = ascending.reverse() if is_descending else ascending

    def read(start: int, count: int) -> list[Any]:
        page = list(with_value[start : start + count])
        if len(page) < count:
            skipped = start - with_value.count() if start and not page else 0
            page += rows.without_value.order_by("-pk")[skipped : skipped + count - len(page)]
        return page

    return _numbered_page(request, read, PAGE_SIZE)


def _numbered_page(request: HttpRequest, read: Callable[[int, int], list[Any]], size: int) -> dict[str, Any]:
    number = min(_integer_parameter(request, "page") or 1, MAX_PAGES)
    page = read((number - 1) * size, size + 1)
    has_more = len(page) > size
    return {
        "rows": page[:size],
        "previous_page": number - 1,
        "next_page": number + 1 if has_more and number < MAX_PAGES else 0,
        "is_cut_short": has_more and number == MAX_PAGES,
    }


def sorted_page(
    request: HttpRequest, rows: QuerySet[Any], sorts: Mapping[str, Sequence[Any]], default: str = "-created"
) -> dict[str, Any]:
    """`sorts` has the ascending order of every column but `created`, by which any list can be sorted."""
    sort = parse_sort(request, {"created": [], **sorts}, default)
    text = request.GET.get("q", "").strip()
    context = {"sort": str(sort), "q": text, "list_total": total_of(rows, has_text_search=bool(text))}
    return context | page_in_order(request, rows, sort, sorts)


def page_in_order(
    request: HttpRequest, rows: QuerySet[Any], sort: Sort, sorts: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    """A column that `sorts` lacks goes by the ids."""
    if sort.is_descending and sort.column not in sorts:
        return newest_first_page(request, rows)
    ascending = rows.order_by(*sorts.get(sort.column, ()), F("pk").asc())
    ordered = ascending.reverse() if sort.is_descending else ascending

    def read(start: int, count: int) -> list[Any]:
        """A later page finds its ids first, so that the rows which it skips are not joined to their related rows."""
        if not start:
            return list(ordered[:count])
        return list(ordered.filter(pk__in=list(ordered.values_list("pk", flat=True)[start : start + count])))

    return _numbered_page(request, read, PAGE_SIZE)


def parse_sort(request: HttpRequest, choices: Mapping[str, object], default: str) -> Sort:
    sort = request.GET.get("sort", "").strip().lower() or default
    column = sort.removeprefix("-")
    if column not in choices:
        raise Invalid.at("sort", unknown_name_message("column", column, choices))
    return Sort(column, is_descending=sort.startswith("-"))


def apply_search(request: HttpRequest, rows: Rows, *fields: str) -> Rows:
    """Keeps the rows that have the parameter `q` in one of the fields."""
    text = request.GET.get("q", "").strip()[:200]
    return rows.filter(text_search(text, *fields)) if text else rows


def text_search(text: str, *fields: str) -> Q:
    return Q(*((f"{field}__icontains", text) for field in fields), _connector=Q.OR)


def _integer_parameter(request: HttpRequest, name: str) -> int:
    """0 unless the parameter is a number that fits a database column."""
    text = request.GET.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else 0
