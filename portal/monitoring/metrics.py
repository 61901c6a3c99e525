"""A process's own metrics. Every label comes from the code or from a cluster's name, and none from a caller."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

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
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from core.tasks.runner import PeriodicRunner
    from workloads.periodic.watcher import Watcher

_BUCKETS = 0.01, 0.025, 0.1, 0.3, 1, 3, 10, 30

disable_created_metrics()
REQUESTS = Counter("turnwell_requests", "Requests answered.", ["route", "method", "status"], registry=None)
REQUEST_TIMES = Histogram(
    "turnwell_request_seconds", "Time until a response begins.", ["route"], buckets=_BUCKETS, registry=None
)
TASKS = Histogram("turnwell_task_seconds", "Time that tasks took.", ["task"], buckets=_BUCKETS, registry=None)
TASK_FAILURES = Counter("turnwell_task_failures", "Tasks that raised an error.", ["task"], registry=None)
BACKLOG = Gauge("turnwell_broker_messages", "Messages that wait in the broker for any worker.", registry=None)


class FunctionCollector(Collector):
    """Calls a function for its metrics at each scrape."""

    def __init__(self, read_metrics: Callable[[], Iterable[Metric]]) -> None:
        self._read_metrics = read_metrics

    def collect(self) -> Iterable[Metric]:
        return self._read_metrics()


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def gauge(name: str, description: str, labels: list[str], rows: Iterable[tuple[Any, ...]]) -> Metric:
    """Each row holds the labels' values, and then the gauge's value."""
    family = GaugeMetricFamily(f"turnwell_{name}", description, labels=labels)
    for *label_values, value in rows:
        family.add_metric(label_values, value)
    return family


def single_gauge(name: str, description: str, value: float) -> Metric:
    return gauge(name, description, [], [(value,)])


def watcher_metrics(watcher: "Watcher") -> Iterator[Metric]:
    rows = [(cluster.name, watcher.leads(name)) for name, cluster in watcher.clusters.items()]
    yield gauge("watch_leader", "1 where this process leads the watch on a cluster.", ["cluster_name"], rows)


def sweep_metrics(runner: "PeriodicRunner") -> Iterator[Metric]:
    """The published names and labels call a periodic task a chore."""
    is_leader = runner.leads()
    yield single_gauge("sweep_leader", "1 where this process runs the sweep.", is_leader)
    failures = CounterMetricFamily(
        "turnwell_chore_failures", "Runs of a periodic task that raised an error.", labels=["chore"]
    )
    for thread in runner.threads:
        failures.add_metric([thread.name], thread.failures)
    yield failures

    threads = runner.threads if is_leader else []
    successes = [(thread.name, max(thread.succeeded_at, runner.leads_since)) for thread in threads]
    description = "When a periodic task last succeeded, or else when this process became the leader."
    yield gauge("chore_success_timestamp_seconds", description, ["chore"], successes)
    intervals = [(thread.name, thread.task.interval_seconds) for thread in threads]
    yield gauge("chore_interval_seconds", "The pause between a periodic task's runs.", ["chore"], intervals)
    durations = [(thread.name, thread.last_run_seconds) for thread in threads]
    yield gauge("chore_seconds", "How long a periodic task's last run took.", ["chore"], durations)
