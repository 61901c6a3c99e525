"""The `MetricStore` of the lists of workloads. Where several runs of a workload have a metric, the earliest counts."""

import math
from collections.abc import Collection
from typing import Any

from django.db.models import Exists, F, OuterRef, QuerySet

from core.http.ordering import SplitRows
from experiments.metrics.names import rank_metrics
from experiments.models import Series

MAX_NAMES = 200
_MAX_SERIES_READ = 5000  # for their names


def names_of(workload_ids: Collection[int]) -> list[str]:
    names = Series.objects.filter(run__workload__in=workload_ids).values_list("key", flat=True)
    return rank_metrics(names[:_MAX_SERIES_READ])[:MAX_NAMES]


def last_values(workload_ids: Collection[int], name: str) -> dict[int, float]:
    earliest_last = Series.objects.filter(run__workload__in=workload_ids, key=name).order_by("-run")
    values = earliest_last.values_list("run__workload", "value")
    return {workload_id: math.nan if value is None else value for workload_id, value in values}


def split_by_value(workloads: QuerySet[Any], name: str) -> SplitRows:
    """Joins the series, so that the database can read them in order from the index `series_by_value`."""
    joined = workloads.alias(metric_run=F("runs__pk"), metric_name=F("runs__series__key"))
    with_value = joined.annotate(sorted_by=F("runs__series__value")).filter(
        ~Exists(_earlier_series(name, OuterRef("pk"), OuterRef("metric_run"))),
        metric_name=name,
        sorted_by__isnull=False,
    )
    counted = Series.objects.filter(
        ~Exists(_earlier_series(name, OuterRef("run__workload"), OuterRef("run"))), key=name, value__isnull=False
    )
    return SplitRows(with_value, workloads.filter(~Exists(counted.filter(run__workload=OuterRef("pk")))))


def _earlier_series(name: str, workload: OuterRef, run: OuterRef) -> QuerySet[Series]:
    return Series.objects.filter(key=name, run__workload=workload, run__lt=run)
