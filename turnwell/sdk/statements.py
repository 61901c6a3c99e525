"""Departments' monthly statements."""

from collections.abc import Iterator
from typing import Any

from turnwell.records import Statement, StatementSubscription, StatementTotals
from turnwell.records.base import key_of
from turnwell.sdk.connection import path_to
from turnwell.sdk.resources import Endpoint


class Statements(Endpoint):
    """A query has `month` and `time_zone`, and for one department also `label`."""

    def list(self, **query: Any) -> Iterator[StatementTotals]:
        return self._paginate(StatementTotals, "statements/", **query)

    def get(self, department: str, **query: Any) -> Statement:
        return self._request(Statement, "GET", path_to("statements", key_of(department)), **query)

    def csv(self, department: str, **query: Any) -> str:
        return self._request_text("GET", path_to("statements", key_of(department), "export"), **query)

    def subscription(self, department: str) -> StatementSubscription:
        return self._request_subscription("GET", department)

    def subscribe(self, department: str, time_zone: str | None = None) -> StatementSubscription:
        """The caller then gets the statement by email, whenever a month has closed."""
        return self._request_subscription("PATCH", department, {"subscribed": True, "time_zone": time_zone})

    def unsubscribe(self, department: str) -> StatementSubscription:
        return self._request_subscription("PATCH", department, {"subscribed": False})

    def _request_subscription(self, method: str, department: str, body: object = None) -> StatementSubscription:
        return self._request(StatementSubscription, method, path_to("statements", key_of(department), "email"), body)
