"""How many rows a list has, at a cost that does not grow with the table."""

import json
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import QuerySet

from turnwell.wording import MAX_COUNTED, format_total

ALWAYS_COUNTED = 1000


class Total(NamedTuple):
    """If it is not exact, `number` is an estimate, or else the limit at which counting stopped."""

    number: int
    exact: bool

    def __str__(self) -> str:
        return format_total(self.number, is_exact=self.exact)


def total_of(rows: QuerySet[Any], *, has_text_search: bool, counted: int | None = None) -> Total:
    """`counted` is the count up to one above `ALWAYS_COUNTED`, from a caller who has it already."""
    if counted is None:
        counted = rows.values("pk")[: ALWAYS_COUNTED + 1].count()
    if counted <= ALWAYS_COUNTED:
        return Total(counted, exact=True)
    if has_text_search:  # Each match may cost many rows, and the planner's statistics know no substrings.
        return Total(ALWAYS_COUNTED, exact=False)
    estimate = _estimate(rows) if connection.vendor == "postgresql" else 0
    if estimate <= MAX_COUNTED:
        counted = rows.order_by().values("pk")[: MAX_COUNTED + 1].count()
        if counted <= MAX_COUNTED:
            return Total(counted, exact=True)
    return Total(max(MAX_COUNTED, estimate), exact=False)


def _estimate(rows: QuerySet[Any]) -> int:
    """The query planner's, to two digits."""
    [explained] = json.loads(rows.order_by().values("pk").explain(format="json"))
    return round(float(f"{explained['Plan']['Plan Rows']:.2g}"))
