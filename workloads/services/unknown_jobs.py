"""Jobs with this installation's label that the database does not know. Only an administrator deletes one."""

from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress

from django.conf import settings
from django.db import transaction

from core.db.locks import exclusive
from core.tasks.isolation import run_for_rows
from quotas.models import Cluster, Pool
from quotas.services.nodes import record_jobs_compared, record_unknown_load
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services import audit
from turnwell.errors import Conflict, Unavailable
from workloads.backends.kubernetes.unknown_attempts import UnknownAttempt, delete_attempt_objects, list_unknown_attempts
from workloads.backends.plans import is_shared_gpu_key
from workloads.backends.protocol import BackendError
from workloads.execution.shared_gpus import held_keys
from workloads.lifecycle.dispatch import installation_key, kubernetes_backend, namespace_of
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Attempt, UnknownJob, Workload
from workloads.services.control import pause_for_unknown_job
from workloads.services.restores import end_vanished_attempts
from workloads.specs.states import State

ADMINISTRATOR_ACTION = "see or delete unknown Jobs"


def delete_unknown_job(principal: Principal, job: UnknownJob) -> None:
    """The request is on record before the cluster is called, since a call that fails may still have taken effect."""
    principal.require_administrator(ADMINISTRATOR_ACTION)
    if Attempt.objects.filter(key=job.key).exists():
        raise Conflict(f"Job {job.name} is an attempt of a workload by now. Cancel that instead.")
    with transaction.atomic():
        facts = {"cluster": job.cluster.name, "namespace": job.namespace, "state": job.state, "nodes": job.nodes}
        audit.record(principal, "unknown-job.delete", job.name, Scope.objects.site(), old=facts)
    try:
        delete_attempt_objects(kubernetes_backend(job.cluster).api, installation_key(), job.namespace, job.key)
    except BackendError as error:
        raise Unavailable(f"Cluster {job.cluster.name} could not delete Job {job.name}: {error}.") from None
    with suppress(BackendError):  # the sweep will look again
        record_unknown_jobs(job.cluster)


def follow_unknown_jobs() -> None:
    """Compares attempt cluster with a database that has just been restored, and then follows what that has found."""
    if not settings.LOCAL_BACKEND:
        run_for_rows(_follow_cluster, Cluster.objects.order_by("pk"))


def _follow_cluster(cluster: Cluster) -> None:
    with suppress(BackendError):  # the watcher reports a cluster that does not answer
        if cluster.restored_to:
            _compare_after_restore(cluster)
        elif cluster.unknown_jobs.exists() and not cluster.error:
            record_unknown_jobs(cluster)


def record_unknown_jobs(cluster: Cluster, present: Collection[str] = ()) -> None:
    """Refreshes the unknown Jobs found before, and adds any among the attempts' keys that are `present` there.

    An attempt has its row before it has a Job, and keeps it for good. So no Job is ever taken for unknown by a race.
    """
    if settings.LOCAL_BACKEND:
        return
    with exclusive(f"unknown-jobs:{cluster.pk}"):
        earlier = list(cluster.unknown_jobs.values_list("key", flat=True))
        keys = {*present, *earlier} - {""}
        keys -= set(Attempt.objects.filter(key__in=keys).values_list("key", flat=True))
        # A reservation pod that no attempt holds is about to be released, unless unknown Jobs use its GPU.
        reservations = set(filter(is_shared_gpu_key, keys))
        keys -= held_keys(reservations) if keys - reservations else reservations
        if keys or earlier:
            _save_unknown_jobs(
                cluster, list_unknown_attempts(kubernetes_backend(cluster).api, installation_key(), keys)
            )
    for workload in Workload.objects.filter(pk__in=cluster.unknown_jobs.values("workload"), state=State.QUEUED):
        with transaction.atomic():
            pause_for_unknown_job(lock_workload(workload))


def _compare_after_restore(cluster: Cluster) -> None:
    with exclusive(f"comparing:{cluster.pk}", wait=False) as is_held:
        cluster.refresh_from_db()
        if is_held and cluster.restored_to:
            present = kubernetes_backend(cluster).attempt_keys()
            record_unknown_jobs(cluster, present)
            end_vanished_attempts(cluster, present)
            record_jobs_compared(cluster)


@transaction.atomic
def _save_unknown_jobs(cluster: Cluster, found: list[UnknownAttempt]) -> None:
    load: dict[str, Counter[str]] = defaultdict(Counter)
    for attempt in found:
        for node, amounts in attempt.load.items():
            load[node].update(amounts)
    record_unknown_load(cluster, load)

    rows = Workload.objects.filter(key__in={attempt.workload for attempt in found}).select_related("project")
    installation = installation_key()
    gpu_resources = {pool.counted_resource for pool in Pool.objects.filter(cluster=cluster)}
    # Anybody can set a label, so one that names a workload counts only in the namespace where that would run.
    workloads = {(namespace_of(workload.project, installation), workload.key): workload.pk for workload in rows}
    stale_jobs = {(job.namespace, job.key): job for job in cluster.unknown_jobs.all()}
    for attempt in found:
        job = stale_jobs.pop((attempt.namespace, attempt.key), None)
        values = {
            "name": attempt.name,
            "workload_id": workloads.get((attempt.namespace, attempt.workload)),
            "state": attempt.state,
            "nodes": sorted(attempt.load),
            "gpus": sum(amounts[name] for amounts in attempt.load.values() for name in gpu_resources),
            "created_at": attempt.created_at,
        }
        if not job:
            cluster.unknown_jobs.create(namespace=attempt.namespace, key=attempt.key, **values)
        elif any(getattr(job, field) != value for field, value in values.items()):
            cluster.unknown_jobs.filter(pk=job.pk).update(**values)
    cluster.unknown_jobs.filter(pk__in=[job.pk for job in stale_jobs.values()]).delete()
