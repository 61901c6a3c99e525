"""The orders in which the API's lists can be sorted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import F, QuerySet
from django.db.models.expressions import Combinable
from django.db.models.functions import Lower

from turnwell.errors import Invalid, unknown_name_message

CREATED = "created_at"
NEWEST_FIRST = f"-{CREATED}"


class SplitRows(NamedTuple):
    """A list that is sorted by a value in another table. Apart, each half can be read along an index."""

    with_value: QuerySet[Any]  # annotated with the value, as `sorted_by`
    without_value: QuerySet[Any]  # these come last, the newest first


@dataclass(frozen=True)
class Order:
    """An expression to sort by. Rows that tie go by their ids, and rows without a value come last both ways."""

    key: Combinable | None = None  # None sorts by the id alone
    is_nullable: bool = False
    has_newest_first: bool = False  # among ties, when the key is ascending
    split: Callable[[QuerySet[Any]], SplitRows] | None = None  # in place of a key


@dataclass(frozen=True)
class Orderings:
    """What one list accepts in its `ordering` parameter. Every list can be sorted by `created_at`."""

    orders: Mapping[str, Order] = field(default_factory=dict)
    default: str = NEWEST_FIRST

    @property
    def choices(self) -> dict[str, Order]:
        return {CREATED: Order(), **self.orders}

    def parse(self, parameter: str) -> tuple[str, Order]:
        """Returns the ordering's name, which starts with `-` if it is descending, and its order."""
        ordering = parameter.strip().lower() or self.default
        name = ordering.removeprefix("-")
        if name not in self.choices:
            raise Invalid.at("ordering", unknown_name_message("ordering", name, self.choices))
        return ordering, self.choices[name]


def column_order(column: str, *, is_nullable: bool = False) -> Order:
    return Order(F(column), is_nullable)


def text_order(column: str) -> Order:
    """Ignores letter case."""
    return Order(Lower(column))


NAME_ORDER = {"name": text_order("name")}
