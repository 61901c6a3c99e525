"""Keeps an `Activity` row, with how busy its GPUs are, for each running attempt that its cluster's Prometheus knows."""

from collections import defaultdict
from datetime import datetime, timedelta
from statistics import fmean

from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.isolation import run_for_rows, run_isolated
from quotas.models import Cluster
from turnwell.errors import Refusal
from workloads.backends.kubernetes.names import job_name
from workloads.backends.plans import is_shared_gpu_key
from workloads.execution.idle_gpus import enforce_idle_rules
from workloads.execution.prometheus import Reading, read_pods
from workloads.lifecycle.dispatch import installation_key
from workloads.models import Activity, Attempt
from workloads.models.activity import FRESH_FOR

READ_INTERVAL_SECONDS = 30
_SCRAPED_WITHIN = timedelta(minutes=5)  # By this long after its start, Prometheus should have scraped a pod.

_ReadingsByAttempt = dict[tuple[str, str], list[Reading]]  # The key is the namespace and the attempt's key.


def record_activity() -> None:
    with exclusive("activity", wait=False) as held:
        if held:
            run_isolated(_record_clusters, _delete_activity_of_ended_attempts, enforce_idle_rules)


def mean_activity(attempt: Attempt) -> float | None:
    return Activity.objects.filter(attempt=attempt).values_list("mean", flat=True).first()


def _record_clusters() -> None:
    run_for_rows(_record_cluster, Cluster.objects.exclude(prometheus_url="").select_related("prometheus_token"))


def _record_cluster(cluster: Cluster) -> None:
    try:
        error = _save_readings(cluster, _fetch_readings(cluster))
    except Refusal as refusal:
        error = refusal.detail
    if error != cluster.activity_error:
        Cluster.objects.filter(pk=cluster.pk).update(activity_error=error)


def _delete_activity_of_ended_attempts() -> None:
    Activity.objects.filter(attempt__ended_at__isnull=False).delete()


def _fetch_readings(cluster: Cluster) -> _ReadingsByAttempt:
    prefix = job_name(installation_key(), "")
    token = cluster.prometheus_token.reveal().strip() if cluster.prometheus_token else ""
    readings = defaultdict(list)
    for (namespace, pod), reading in read_pods(cluster.prometheus_url, token, prefix).items():
        name = pod.removeprefix(prefix)
        # An attempt's key is its workload's and its number. A reservation pod has a further word before those.
        key = "-".join(name.split("-")[: 3 if is_shared_gpu_key(name) else 2])
        readings[namespace, key].append(reading)
    return _with_shared_gpus(readings, cluster)


def _with_shared_gpus(readings: _ReadingsByAttempt, cluster: Cluster) -> _ReadingsByAttempt:
    """DCGM measures a whole GPU, and names its reservation pod or any of its sharers. So they all get one reading."""
    sharers = defaultdict(list)
    rows = cluster.attempts.filter(ended_at=None).exclude(shared_gpu="").values_list("namespace", "shared_gpu", "key")
    for namespace, shared_gpu, key in rows:
        sharers[namespace, shared_gpu].append(key)
    for (namespace, shared_gpu), keys in sharers.items():
        of_gpu = [reading for key in (shared_gpu, *keys) for reading in readings.get((namespace, key), [])]
        if of_gpu:
            busiest = Reading(max(reading.mean for reading in of_gpu), max(reading.peak for reading in of_gpu))
            readings.update({(namespace, key): [busiest] for key in keys})
    return readings


def _save_readings(cluster: Cluster, readings_by_attempt: _ReadingsByAttempt) -> str:
    """Returns an error for the cluster's page, or nothing. A worker without a reading is never taken to be idle."""
    now = timezone.now()
    previous = Activity.objects.filter(attempt__cluster=cluster).in_bulk()
    running = cluster.attempts.filter(ended_at=None, started_at__isnull=False, gpus__gt=0)
    rows = []
    idle = set()
    fields = "pk", "namespace", "key", "gpus", "workload__workers", "pool__idle_gpus_below"
    for attempt_id, namespace, key, gpus, workers, idle_below_percent in running.values_list(*fields):
        readings = readings_by_attempt.get((namespace, key), [])
        if len(readings) < workers:
            continue
        busy = fmean(reading.mean for reading in readings)
        rows.append(_next_activity(previous.get(attempt_id), attempt_id, now, gpus=gpus * workers, busy=busy))
        if all(100 * reading.peak < idle_below_percent for reading in readings):
            idle.add(attempt_id)
    # An idle period ends with a busy reading. It also ends with a gap in the readings, in which anything may have run.
    no_longer_idle = [
        attempt_id
        for attempt_id, activity in previous.items()
        if activity.idle_since and (attempt_id not in idle or activity.at < now - FRESH_FOR)
    ]
    Activity.objects.filter(pk__in=no_longer_idle).reset_idleness()
    Activity.objects.bulk_create(
        rows,
        batch_size=500,
        update_conflicts=True,
        unique_fields=["attempt"],
        update_fields=["at", "busy", "mean", "readings"],
    )
    Activity.objects.filter(pk__in=idle, idle_since=None).update(idle_since=now)
    if not rows and running.filter(started_at__lt=now - _SCRAPED_WITHIN).exists():
        return "it has no DCGM metrics that name the running pods. The exporter needs DCGM_EXPORTER_KUBERNETES=true"
    return ""


def _next_activity(previous: Activity | None, attempt_id: int, now: datetime, *, gpus: int, busy: float) -> Activity:
    old_mean = previous.mean if previous else 0
    count = previous.readings + 1 if previous else 1
    mean = old_mean + (busy - old_mean) / count
    return Activity(attempt_id=attempt_id, at=now, gpus=gpus, busy=busy, mean=mean, readings=count)
