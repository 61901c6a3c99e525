"""The orders and the total of the API's list of workloads."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from rest_framework import serializers

from core.http.date_ranges import is_dated
from core.http.ordering import CREATED, Order, column_order
from core.http.totals import ALWAYS_COUNTED, Total
from turnwell.wording import MAX_COUNTED
from workloads.selectors.listing import split_by_queueing
from workloads.selectors.metrics import metric_store

_DEFAULT_METRIC = "loss"


class TotalSerializer(serializers.Serializer[Total]):
    count = serializers.IntegerField(source="number")
    exact = serializers.BooleanField(
        help_text=f"False if over about {MAX_COUNTED:,} match, or over {ALWAYS_COUNTED:,} with `q`. "
        "`count` is then that limit or, if it is larger, an estimate."
    )


def shown_metric(parameters: Mapping[str, Any]) -> str:
    is_sorted_by_metric = parameters.get("ordering", "").strip().lower().removeprefix("-") == "metric"
    return parameters.get("metric", "").strip() or (_DEFAULT_METRIC if is_sorted_by_metric else "")


def further_orders(parameters: Mapping[str, Any]) -> dict[str, Order]:
    """The orders that depend on the request or on another table."""
    orders = {
        "queued_at": Order(split=split_by_queueing),
        "metric": Order(split=partial(metric_store().split_by_value, name=shown_metric(parameters))),
    }
    if is_dated(parameters):
        orders[CREATED] = column_order(CREATED)
    return orders
