"""What a report says of each row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import Case, Count, FloatField, Max, Q, Sum, Value, When
from django.db.models.functions import Coalesce

from workloads.ledger import Stretch
from workloads.states import Outcome


class Figures(NamedTuple):
    """Hours are cut to the period. A wait counts in the period in which it ended, and so does a preemption."""

    gpu_hours: float = 0
    cpu_hours: float = 0  # in pools without GPUs
    cost: float = 0
    measured_hours: float = 0  # the GPU-hours of attempts whose activity is known
    busy_hours: float = 0
    attempts: int = 0
    waited: float = 0
    preemptions: int = 0
    longest_wait: float = 0

    @property
    def mean_wait(self) -> float | None:
        return self.waited / self.attempts if self.attempts else None

    @property
    def busy(self) -> float | None:
        return self.busy_hours / self.measured_hours if self.measured_hours else None

    @classmethod
    def sum_of(cls, parts: Sequence["Figures"]) -> "Figures":
        if len(parts) <= 1:
            return parts[0] if parts else cls()
        *summed, longest = zip(*parts, strict=True)
        return cls._make([*map(sum, summed), max(longest)])


def aggregates(stretch: Stretch, prices: Mapping[int, float | None]) -> dict[str, Any]:
    """In the order of the fields. What ran before its pool had a price goes by `prices`."""
    earlier = Case(*(When(pool=pool, then=Value(price)) for pool, price in prices.items()), output_field=FloatField())
    charged, began = stretch.charged, Q(admitted_at__gte=stretch.since)
    busy = Coalesce("busy", "activity__mean")
    is_measured = Q(busy__isnull=False) | Q(activity__mean__isnull=False)
    return {
        "gpu_hours_": Sum(charged, filter=Q(charges_gpus=True), default=0.0) / 3600,
        "cpu_hours_": Sum(charged, filter=Q(charges_gpus=False), default=0.0) / 3600,
        "cost_": Sum(charged * Coalesce("price", earlier), default=0.0) / 3600,
        "measured_": Sum(charged, filter=is_measured, default=0.0) / 3600,
        "busy_": Sum(charged * busy, filter=is_measured, default=0.0) / 3600,
        "attempts_": Count("pk", filter=began),
        "waited_": Sum("waited", filter=began, default=0.0),
        "preemptions_": Count("pk", filter=Q(outcome=Outcome.PREEMPTED, ended_at__lt=stretch.until)),
        "longest_": Max("waited", filter=began, default=0.0),
    }
