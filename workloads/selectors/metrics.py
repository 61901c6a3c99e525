"""The last values of metrics, for lists of workloads. An app above stores them, and registers itself here."""

from collections.abc import Collection
from typing import Any, Protocol

from django.db.models import QuerySet

from core.http.ordering import SplitRows

MAX_COMPARED = 100  # workloads side by side


class MetricStore(Protocol):
    def names_of(self, workload_ids: Collection[int]) -> list[str]:
        """The metrics that any of the workloads has, the most likely first."""

    def last_values(self, workload_ids: Collection[int], name: str) -> dict[int, float]:
        """By the id of each workload that has the metric."""

    def split_by_value(self, workloads: QuerySet[Any], name: str) -> SplitRows:
        """For sorting by the metric. NaN counts as no value."""


_stores: list[MetricStore] = []


def register_metric_store(store: MetricStore) -> None:
    _stores[:] = [store]


def metric_store() -> MetricStore:
    return _stores[0]
