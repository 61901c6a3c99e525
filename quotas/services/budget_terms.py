"""Keeps a budget's period and the days of its term in agreement."""

from collections.abc import Mapping
from typing import Any

from tenants.models import Scope
from turnwell.errors import Invalid

_DAYS = "budget_first_day", "budget_last_day"


def term_values(scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that follow from those being set. Days make the period a term, and another period clears them."""
    if not values.keys() & {"budget_period", *_DAYS}:
        return {}
    period = values.get("budget_period")
    if period and period != "term":
        if any(map(values.get, _DAYS)):
            raise Invalid.at(
                "budget.period",
                f"Only a term has a first and a last day. Choose term, or leave the days out for each {period}.",
            )
        return dict.fromkeys(_DAYS)
    first_day, last_day = (values.get(name, getattr(scope, name)) for name in _DAYS)
    if not (period or first_day or last_day):
        return {"budget_period": None} if scope.budget_period == "term" else {}
    if not (first_day and last_day):
        missing = "last_day" if first_day else "first_day"
        raise Invalid.at(f"budget.{missing}", "A term needs its first and its last day, such as 2027-03-31.")
    if last_day < first_day:
        raise Invalid.at("budget.last_day", f"That is before the first day, {first_day}.")
    return {"budget_period": "term"}
