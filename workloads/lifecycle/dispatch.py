"""Chooses the backend that runs an attempt, and builds the `AttemptPlan` that tells the backend what to run.

Several functions take the installation's `key`. A caller that has it at hand passes it, which saves a query.
"""

import re
import threading
from functools import cache
from pathlib import Path

from django.conf import settings
from django.core.files.storage import default_storage
from django.db import connection

from core.db.connections import release_connection
from quotas.models import Cluster
from quotas.scheduler.slices import MPS_REPLICA
from quotas.specs.fabric import FabricSpec
from tenants.models import Installation, Scope
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.kubernetes.backend import KubernetesBackend
from workloads.backends.local.backend import LocalBackend
from workloads.backends.plans import SLURM, AttemptPlan, CodePlan, Program
from workloads.backends.protocol import Backend
from workloads.lifecycle.pool_pods import closed_nodes_for, gang_domain_for, hostnames_for, pod_settings_of
from workloads.lifecycle.task_variables import task_variables
from workloads.models import Attempt

# The policies that the portal can apply to a project's bound namespace.
NETWORK_POLICY = "network"
POD_SECURITY_POLICY = "pod-security"

_local_backend_lock = threading.Lock()  # `cache` alone would let two threads each make a backend


def backend_of(cluster: Cluster, key: str = "") -> Backend:
    return local_backend() if settings.LOCAL_BACKEND else kubernetes_backend(cluster, key)


def kubernetes_backend(cluster: Cluster, key: str = "") -> KubernetesBackend:
    return _cached_kubernetes_backend(settings.KUBECONFIG, cluster.context, key or installation_key())


def local_backend() -> LocalBackend:
    with _local_backend_lock:
        return _cached_local_backend(str(settings.DATA_DIR))


def installation_key() -> str:
    """Tells this portal's Jobs and namespaces from another portal's. This is SQL because every launch reads it."""
    with connection.cursor() as cursor:
        cursor.execute(f'SELECT "key" FROM {Installation._meta.db_table}')
        return str(cursor.fetchone()[0])


def namespace_of(project: Scope, key: str) -> str:
    """The project's bound namespace, or else one that the portal manages.

    A managed namespace has the project's original name, so that it survives a rename. The project's id tells apart
    a_b and a-b, and names that differ only past the cut.
    """
    name = re.sub("[^a-z0-9]+", "-", project.original_name.lower())[:36]
    return project.namespace or f"tw-{key}-{name}-{project.pk}"


def service_account_subject(project: Scope) -> str | None:
    """How a cloud's trust policy names the project's Kubernetes service account."""
    name = project.kubernetes_service_account.get("name")
    return f"system:serviceaccount:{namespace_of(project, installation_key())}:{name}" if name else None


def is_managed_namespace(namespace: str, key: str = "") -> bool:
    """Judges by the name, since a project may still have work in a namespace to which it was bound earlier."""
    return namespace.startswith(f"tw-{key or installation_key()}-")


def plan_of(attempt: Attempt, key: str = "") -> AttemptPlan:
    """The plan lacks the mounts and secrets, which only a launch needs. `launch_inputs_for` adds those."""
    workload = attempt.workload
    project = workload.project
    code = workload.code
    pool = attempt.pool
    closed_nodes = closed_nodes_for(attempt)
    return AttemptPlan(
        key=attempt.key,
        workload=workload.key,
        namespace=attempt.namespace,
        owns_namespace=is_managed_namespace(attempt.namespace, key),
        is_guarded=attempt.namespace == project.namespace and NETWORK_POLICY in project.namespace_policies,
        nodes=tuple(attempt.nodes),
        resources=attempt.resources,
        image=workload.image,
        command=tuple(workload.command),
        script=workload.script,
        keep_entrypoint=bool(workload.keep_entrypoint),
        args=tuple(workload.args),
        env=_variables(attempt, workload.env),
        working_dir=workload.working_dir,
        code=CodePlan(code.size, lambda: default_storage.open(code.file)) if code else None,
        framework=workload.framework,
        processes=workload.processes or (1 if workload.framework == SLURM else workload.gpus or 1),
        name=workload.name,
        time_left=round(workload.time_limit - workload.ran_for) if workload.time_limit else 0,
        launcher=_launcher_program(attempt),
        gang_timeout=pool.gang_timeout,
        fabric=FabricSpec.parse(pool.fabric),
        is_workspace=workload.is_workspace,
        port=workload.tool_port,
        port_is_a_default=bool(workload.tool_port and not workload.port),
        grace_period=attempt.grace_period,
        longest_grace_period=pool.longest_grace_period,
        upload_timeout=settings.UPLOAD_TIMEOUT,
        helper_image=settings.HELPER_IMAGE,
        adds_nodes=attempt.adds_nodes,
        within=gang_domain_for(attempt),
        closed_nodes=closed_nodes,
        hostnames=hostnames_for(attempt, closed_nodes),
        pod_settings=pod_settings_of(pool, attempt.cluster),
        pod_security=pool.pod_security,
        platform_sets_ids=attempt.cluster.platform_sets_ids,
        opens_metadata=pool.instance_metadata == "open",
        gpu_resource=attempt.gpu_resource or pool.gpu_resource,
        gets_shm_from_plugin=MPS_REPLICA in attempt.gpu_slice and not pool.has_gke_gpus,
        gpu_part=attempt.gpu_part,
        shared_gpu=attempt.shared_gpu,
        device_class=pool.device_class,
        selector=pool.selector,
        tolerations=tuple(pool.pod_tolerations),
    )


def _launcher_program(attempt: Attempt) -> Program | None:
    launcher = attempt.workload.launcher
    if not launcher or not attempt.size.launcher:
        return None
    follows_workers = launcher["image"] == attempt.workload.image and attempt.workload.keep_entrypoint
    return Program(
        resources=attempt.size.launcher,
        image=launcher["image"],
        command=tuple(launcher["command"]),
        script=launcher.get("script", ""),
        keep_entrypoint=bool(launcher.get("keep_entrypoint", follows_workers)),
        args=tuple(launcher["args"]),
        env=_variables(attempt, attempt.workload.env | launcher["env"]),
    )


def _variables(attempt: Attempt, requested: dict[str, str]) -> dict[str, str]:
    return {
        # Python buffers output that does not go to a terminal, so the log would lag.
        "PYTHONUNBUFFERED": attempt.pool.env.get("PYTHONUNBUFFERED", "1"),
        **requested,
        **task_variables(attempt.workload),
        "TURNWELL_WORKLOAD": attempt.workload.key,
        "TURNWELL_ATTEMPT": str(attempt.number),
        "TURNWELL_WORKERS": str(attempt.workload.workers),
    }


@cache
def _cached_kubernetes_backend(kubeconfig: str, context: str, key: str) -> KubernetesBackend:
    return KubernetesBackend(KubernetesApi(kubeconfig, context, release_connection), key)


@cache
def _cached_local_backend(data_dir: str) -> LocalBackend:
    return LocalBackend(Path(data_dir) / "running", settings.LOCAL_GPUS, Path(data_dir) / "volumes")
