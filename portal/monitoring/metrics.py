"""A process's own metrics. Every label comes from the code or from a cluster's name, and none from a caller."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

if TYPE_CHECKING:
    from core.tasks.runner import PeriodicRunner
    from workloads.periodic.watcher import Watcher

_SECONDS = 0.01, 0.025, 0.1, 0.3, 1, 3, 10, 30

disable_created_metrics()
REQUESTS = Counter("turnwell_requests", "Requests answered.", ["route", "method", "status"], registry=None)
REQUEST_TIMES = Histogram(
    "turnwell_request_seconds", "Time until a reply begins.", ["route"], buckets=_SECONDS, registry=None
)
TASKS = Histogram("turnwell_task_seconds", "Time that tasks took.", ["task"], buckets=_SECONDS, registry=None)
TASK_FAILURES = Counter("turnwell_task_failures", "Tasks that raised an error.", ["task"], registry=None)
BACKLOG = Gauge("turnwell_broker_messages", "Messages that wait in the broker for any worker.", registry=None)


@dataclass(eq=False)
class Reading:
    """Metrics that are read when they are asked for."""

    collect: Callable[[], Iterable[Metric]]


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def gauge(name: str, meaning: str, labels: Iterable[str], rows: Iterable[tuple]) -> Metric:
    """Each row is the labels' values, and then the gauge's."""
    family = GaugeMetricFamily(f"turnwell_{name}", meaning, labels=list(labels))
    for *values, value in rows:
        family.add_metric(values, value)
    return family


def of_watcher(watcher: "Watcher") -> Iterator[Metric]:
    rows = [(cluster.name, watcher.leads(name)) for name, cluster in watcher.clusters.items()]
    yield gauge("watch_leader", "1 where this process leads the watch on a cluster.", ["cluster_name"], rows)


def of_sweeper(sweeper: "PeriodicRunner") -> Iterator[Metric]:
    yield gauge("sweep_leader", "1 where this process runs the sweep.", [], [(leads := sweeper.leads(),)])
    failures = CounterMetricFamily("turnwell_chore_failures", "Runs of a chore that raised an error.", labels=["chore"])
    for chore in sweeper.chores:
        failures.add_metric([chore.name], chore.failures)
    yield failures
    chores = sweeper.chores if leads else []
    yield gauge(
        "chore_success_timestamp_seconds",
        "When a chore last succeeded, or else when this process took the lead.",
        ["chore"],
        [(each.name, max(each.succeeded_at, sweeper.leads_since)) for each in chores],
    )
    intervals = [(each.name, each.seconds) for each in chores]
    yield gauge("chore_interval_seconds", "The pause between a chore's runs.", ["chore"], intervals)
    yield gauge("chore_seconds", "How long its last run took.", ["chore"], [(each.name, each.took) for each in chores])
