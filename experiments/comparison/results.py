"""What each workload has reported, side by side: every metric's last value and its extremes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from django.db.models import Max, Min, QuerySet

from experiments.metrics.names import Goal, guess_goal
from experiments.models import Chunk, Series
from workloads.models import Workload


@dataclass(frozen=True)
class Result:
    """One metric of one workload. The extremes are None if its curve has expired, or has no finite value."""

    series: Series
    lowest: float | None
    highest: float | None
    goal: Goal | None

    @property
    def best(self) -> float | None:
        return {Goal.LOWEST: self.lowest, Goal.HIGHEST: self.highest, None: None}[self.goal]


@dataclass(frozen=True)
class ComparedMetric:
    name: str
    goal: Goal | None  # None if nothing says which way is better
    results: list[Result | None]  # one for each workload

    @property
    def winning_value(self) -> float | None:
        """The best of the workloads' best values, unless they are all the same."""
        values = {result.best for result in self.results if result and result.best is not None}
        if len(values) < 2:
            return None
        return min(values) if self.goal == Goal.LOWEST else max(values)


def series_of(workloads: Sequence[Workload]) -> QuerySet[Series]:
    return Series.objects.filter(run__workload__in=[workload.pk for workload in workloads])


def compare_results(
    workloads: Sequence[Workload], names: Sequence[str], known_goals: Mapping[str, Goal]
) -> list[ComparedMetric]:
    """Where several runs of one workload have a metric, the earliest run's counts."""
    found: dict[tuple[int, str], Series] = {}
    for series in series_of(workloads).filter(key__in=names).select_related("run").order_by("run"):
        found.setdefault((series.run.workload_id, series.key), series)
    chunks = Chunk.objects.filter(series__in=[series.pk for series in found.values() if not series.is_expired])
    extremes = {pk: (low, high) for pk, low, high in chunks.values_list("series").annotate(Min("low"), Max("high"))}

    def result_of(series: Series | None, goal: Goal | None) -> Result | None:
        if not series:
            return None
        lowest, highest = extremes.get(series.pk, (None, None))
        return Result(series, lowest, highest, goal)

    metrics = []
    for name in names:
        goal = known_goals.get(name) or guess_goal(name)
        results = [result_of(found.get((workload.pk, name)), goal) for workload in workloads]
        metrics.append(ComparedMetric(name, goal, results))
    return metrics
