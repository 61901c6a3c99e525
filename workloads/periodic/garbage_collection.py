"""Deletes expired rows, unused code and abandoned uploads, and finds the Jobs that ended attempts have left."""

from contextlib import suppress

from django.contrib.sessions.models import Session
from django.utils import timezone

from core.db.backup_lock import may_erase
from core.tasks.enqueueing import RELEASE_SHARED_GPUS, enqueue
from core.tasks.isolation import run_for_rows, run_isolated
from quotas.models import Cluster, Pool
from tenants.auth.rate_limits import forget_old_tallies
from workloads.backends.plans import is_shared_gpu_key
from workloads.backends.protocol import BackendError
from workloads.lifecycle.dispatch import backend_of
from workloads.models import Attempt
from workloads.services.code import delete_unused_code
from workloads.services.unknown_jobs import record_unknown_jobs
from workloads.services.uploads import enqueue_abandoned_uploads


def collect_garbage() -> None:
    run_isolated(
        _delete_expired_sessions, forget_old_tallies, _delete_unused_code, enqueue_abandoned_uploads, _search_clusters
    )


def _search_clusters() -> None:
    run_for_rows(_search_cluster, Cluster.objects.filter(error="", pk__in=Pool.objects.values("cluster")))


def _search_cluster(cluster: Cluster) -> None:
    """Makes an ended attempt due again if the cluster still has its objects. An unknown Job is only recorded."""
    with suppress(BackendError):
        keys = backend_of(cluster).attempt_keys()
        Attempt.objects.filter(key__in=keys, check_at=None).update(check_at=timezone.now())
        record_unknown_jobs(cluster, keys)
        if any(map(is_shared_gpu_key, keys)) or Pool.objects.filter(cluster=cluster, gpu_sharing=True).exists():
            enqueue(RELEASE_SHARED_GPUS, cluster.pk)


def _delete_expired_sessions() -> None:
    Session.objects.filter(expire_date__lt=timezone.now()).delete()


def _delete_unused_code() -> None:
    if may_erase():
        delete_unused_code()
