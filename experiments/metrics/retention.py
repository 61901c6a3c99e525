"""Deletes the points of finished workloads' metrics after their retention. Every metric keeps its last value."""

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.utils import timezone

from experiments.models import Chunk, Series, Trial, Version
from workloads.models import Workload
from workloads.periodic.retention import expire_in_batches

CHUNKS = 2000  # deleted by one statement


def expire_metrics() -> None:
    """A search may still read an ended trial's points, and a registered model's curves are part of its record."""
    searching = Trial.objects.filter(workload=OuterRef("pk"), experiment__ended_at=None)
    registered = Version.objects.filter(run__workload=OuterRef("pk"))
    unneeded = Workload.objects.exclude(Exists(searching)).exclude(Exists(registered))
    expire_in_batches(unneeded, "metrics_expired_at", settings.KEEP_METRICS, _drop_points)


def _drop_points(workload_ids: list[int]) -> None:
    """Flags the series first, so that nobody draws half a curve. Workloads with points left are passed in again."""
    series = Series.objects.filter(run__workload__in=workload_ids)
    series.filter(is_expired=False).update(is_expired=True)
    chunks = list(Chunk.objects.filter(series__in=series).values_list("pk", flat=True)[:CHUNKS])
    Chunk.objects.filter(pk__in=chunks).delete()
    if len(chunks) < CHUNKS:
        Workload.objects.filter(pk__in=workload_ids).update(metrics_expired_at=timezone.now())
