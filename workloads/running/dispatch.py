"""Which backend runs an attempt, and what it is told."""

import re
import threading
from functools import cache
from pathlib import Path

from django.conf import settings

from quotas.models import Cluster
from tenants.models import Installation, Scope
from workloads.backends.kubernetes.api import Api
from workloads.backends.kubernetes.backend import KubernetesBackend
from workloads.backends.local.backend import LocalBackend
from workloads.backends.protocol import Backend, Plan
from workloads.models import Attempt

_making = threading.Lock()


def backend_of(cluster: Cluster) -> Backend:
    return (
        local_backend() if settings.LOCAL_BACKEND else _kubernetes(settings.KUBECONFIG, cluster.context, installation())
    )


def local_backend() -> LocalBackend:
    with _making:
        return _local(str(settings.DATA_DIR))


def installation() -> str:
    return Installation.objects.get().key


def namespace_of(project: Scope, installation: str) -> str:
    # The id tells apart a_b and a-b, and names that differ only past the cut.
    return project.namespace or f"tw-{installation}-{re.sub('[^a-z0-9]+', '-', project.name.lower())[:36]}-{project.pk}"


def plan_of(attempt: Attempt) -> Plan:
    workload, pool = attempt.workload, attempt.pool
    own = {"TURNWELL_WORKLOAD": workload.key, "TURNWELL_ATTEMPT": attempt.number, "TURNWELL_WORKERS": workload.workers}
    return Plan(
        key=attempt.key,
        workload=workload.key,
        namespace=attempt.namespace,
        owns_namespace=attempt.namespace != workload.project.namespace,
        nodes=tuple(attempt.nodes),
        resources=attempt.resources,
        image=workload.image,
        command=tuple(workload.command),
        args=tuple(workload.args),
        # Python holds output back when it is not a terminal, and then a log is not live.
        env={"PYTHONUNBUFFERED": "1", **workload.env, **{name: str(value) for name, value in own.items()}},
        working_dir=workload.working_dir,
        port=workload.port,
        grace_period=attempt.grace_period,
        adds_nodes=attempt.adds_nodes,
        gpu_resource=pool.gpu_resource,
        selector=pool.selector,
        tolerations=tuple(pool.tolerations),
    )


@cache
def _kubernetes(kubeconfig: str, context: str, installation: str) -> Backend:
    return KubernetesBackend(Api(kubeconfig, context), installation)


@cache
def _local(data_dir: str) -> LocalBackend:
    return LocalBackend(Path(data_dir) / "running", settings.LOCAL_GPUS)
