"""How many rows a list has, at a cost that does not grow with the table."""

import json
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import QuerySet

from turnwell.wording import MAX_COUNTED, format_total

MAX_COUNTED_IN_SEARCH = 1000  # No index serves a short text, so each match may cost many rows.


class Total(NamedTuple):
    """If it is not exact, `number` is an estimate, or else the `counting_limit` for "more than that"."""

    number: int
    exact: bool

    def __str__(self) -> str:
        return format_total(self.number, is_exact=self.exact)


def counting_limit(*, has_text_search: bool) -> int:
    return MAX_COUNTED_IN_SEARCH if has_text_search else MAX_COUNTED


def total_of(rows: QuerySet[Any], *, has_text_search: bool, counted: int | None = None) -> Total:
    """`counted` is the count up to one above the `counting_limit`, from a caller who has it already."""
    limit = counting_limit(has_text_search=has_text_search)
    if counted is None:
        counted = rows.values("pk")[: limit + 1].count()
    if counted <= limit:
        return Total(counted, exact=True)
    can_estimate = connection.vendor == "postgresql" and not has_text_search  # its statistics know no substrings
    return Total(max(limit, _estimate(rows) if can_estimate else 0), exact=False)


def _estimate(rows: QuerySet[Any]) -> int:
    """The query planner's, to two digits."""
    [explained] = json.loads(rows.order_by().values("pk").explain(format="json"))
    return round(float(f"{explained['Plan']['Plan Rows']:.2g}"))
