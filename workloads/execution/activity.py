"""Keeps an `Activity` for each running attempt whose pods its cluster's Prometheus knows."""

from collections import defaultdict
from datetime import datetime, timedelta
from statistics import fmean

from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.isolation import run_for_rows, run_isolated
from quotas.models import Cluster
from turnwell.errors import Refusal
from workloads.backends.kubernetes.names import job_name
from workloads.execution.idle_gpus import keep_idle_rules
from workloads.execution.prometheus import Reading, read_pods
from workloads.lifecycle.dispatch import installation_key
from workloads.models import Activity, Attempt
from workloads.models.activity import FRESH_FOR

READ_INTERVAL_SECONDS = 30  # seconds
_KNOWN_WITHIN = timedelta(minutes=5)  # of its start, a pod has been scraped


def record_activity() -> None:
    with exclusive("activity", wait=False) as held:
        if held:
            run_isolated(_read_clusters, _forget_ended_attempts, keep_idle_rules)


def _read_clusters() -> None:
    run_for_rows(_read_cluster, Cluster.objects.exclude(prometheus_url="").select_related("prometheus_token"))


def _read_cluster(cluster: Cluster) -> None:
    try:
        error = _record(cluster, pods_of(cluster))
    except Refusal as refusal:
        error = refusal.detail
    if error != cluster.activity_error:
        Cluster.objects.filter(pk=cluster.pk).update(activity_error=error)


def _forget_ended_attempts() -> None:
    Activity.objects.filter(attempt__ended_at__isnull=False).delete()


def pods_of(cluster: Cluster) -> dict[tuple[str, str], list[Reading]]:
    """By namespace and attempt's key."""
    prefix, token = job_name(installation_key(), ""), cluster.prometheus_token
    found = defaultdict(list)
    for (namespace, pod), reading in read_pods(
        cluster.prometheus_url, token.reveal().strip() if token else "", prefix
    ).items():
        found[namespace, "-".join(pod.removeprefix(prefix).split("-")[:2])].append(reading)
    return found


def mean_activity(attempt: Attempt) -> float | None:
    return Activity.objects.filter(attempt=attempt).values_list("mean", flat=True).first()


def _record(cluster: Cluster, pods: dict[tuple[str, str], list[Reading]]) -> str:
    """Returns what is amiss, or nothing. A worker without a reading is never taken for idle."""
    now, known = timezone.now(), Activity.objects.filter(attempt__cluster=cluster).in_bulk()
    running = cluster.attempts.filter(ended_at=None, started_at__isnull=False, gpus__gt=0)
    rows, idle = [], set()
    fields = "pk", "namespace", "key", "gpus", "workload__workers", "pool__idle_gpus_below"
    for pk, namespace, key, gpus, workers, below in running.values_list(*fields):
        if len(readings := pods.get((namespace, key), [])) >= workers:
            rows.append(_next(known.get(pk), pk, now, gpus * workers, fmean(each.mean for each in readings)))
            if all(100 * each.peak < below for each in readings):
                idle.add(pk)
    # What happened while nothing was read is not known, so the clock starts again.
    again = [pk for pk, each in known.items() if each.idle_since and (pk not in idle or each.at < now - FRESH_FOR)]
    Activity.objects.filter(pk__in=again).start_afresh()
    Activity.objects.bulk_create(
        rows, 500, update_conflicts=True, unique_fields=["attempt"], update_fields=["at", "busy", "mean", "readings"]
    )
    Activity.objects.filter(pk__in=idle, idle_since=None).update(idle_since=now)
    if not rows and running.filter(started_at__lt=now - _KNOWN_WITHIN).exists():
        return "it has no DCGM metrics that name the running pods. The exporter needs DCGM_EXPORTER_KUBERNETES=true"
    return ""


def _next(before: Activity | None, attempt_id: int, now: datetime, gpus: int, busy: float) -> Activity:
    mean, readings = (before.mean, before.readings + 1) if before else (0, 1)
    return Activity(attempt_id, at=now, gpus=gpus, busy=busy, mean=mean + (busy - mean) / readings, readings=readings)
