"""The figures in each row of a report, and the SQL aggregates that compute them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isclose
from typing import Any, NamedTuple

from django.db.models import Count, F, Max, Q, Sum
from django.db.models.functions import Coalesce

from workloads.accounting.ledger import TimeSpan
from workloads.models.attempts import WAS_MOVED
from workloads.specs.states import Outcome


class Figures(NamedTuple):
    """Hours are cut to the period. A wait counts in the period in which it ended, and so does a preemption."""

    gpu_hours: float = 0
    cpu_hours: float = 0  # in pools without GPUs
    cost: float = 0
    unpriced_hours: float = 0  # hours without a price, which the cost leaves out
    measured_hours: float = 0  # the GPU-hours of attempts whose activity is known
    busy_hours: float = 0
    attempts: int = 0
    waited: float = 0  # seconds
    preemptions: int = 0  # without moves
    longest_wait: float = 0  # seconds
    other_costs: Mapping[str, float] = {}  # by currency, where the period has more than the report's

    @property
    def mean_wait(self) -> float | None:
        return self.waited / self.attempts if self.attempts else None

    @property
    def busy(self) -> float | None:
        return self.busy_hours / self.measured_hours if self.measured_hours else None

    @property
    def is_unpriced(self) -> bool:
        """Whether none of the hours has a price."""
        return self.unpriced_hours > 0 and isclose(self.unpriced_hours, self.gpu_hours + self.cpu_hours)

    @classmethod
    def sum_of(cls, parts: Sequence["Figures"]) -> "Figures":
        if len(parts) <= 1:
            return parts[0] if parts else cls()
        *summed, longest, in_other_currencies = zip(*parts, strict=True)
        other_costs = defaultdict[str, float](float)
        for costs in filter(None, in_other_currencies):
            for currency, cost in costs.items():
                other_costs[currency] += cost
        return cls._make([*map(sum, summed), max(longest), dict(other_costs)])


def aggregates(span: TimeSpan) -> dict[str, Any]:
    """In the order of `Figures`, up to `longest_wait`. The underscores avoid clashes with the model's fields."""
    charged = span.charged
    was_admitted = Q(admitted_at__gte=span.since)
    busy = Coalesce("busy", "activity__mean")
    is_measured = Q(busy__isnull=False) | Q(activity__mean__isnull=False)
    return {
        "gpu_hours_": Sum(charged, filter=Q(charges_gpus=True), default=0.0) / 3600,
        "cpu_hours_": Sum(charged, filter=Q(charges_gpus=False), default=0.0) / 3600,
        "cost_": Sum(charged * F("price"), default=0.0) / 3600,
        "unpriced_": Sum(charged, filter=Q(price=None), default=0.0) / 3600,
        "measured_": Sum(charged, filter=is_measured, default=0.0) / 3600,
        "busy_": Sum(charged * busy, filter=is_measured, default=0.0) / 3600,
        "attempts_": Count("pk", filter=was_admitted),
        "waited_": Sum("waited", filter=was_admitted, default=0.0),
        "preemptions_": Count("pk", filter=Q(outcome=Outcome.PREEMPTED, ended_at__lt=span.until) & ~WAS_MOVED),
        "longest_": Max("waited", filter=was_admitted, default=0.0),
    }
