"""Which backend runs an attempt, and what it is told."""

import re
import threading
from functools import cache
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files.storage import default_storage

from core.db.connections import release_connection
from core.db.statements import prepared
from quotas.models import Cluster
from quotas.models.windows import windows_bearing_on
from quotas.specs.organisation import FabricSpec
from tenants.models import Installation, Scope
from workloads.backends.kubernetes.api import Api
from workloads.backends.kubernetes.backend import KubernetesBackend
from workloads.backends.local.backend import LocalBackend
from workloads.backends.plans import Code, Plan, Program
from workloads.backends.protocol import Backend
from workloads.models import Attempt

NETWORK, POD_SECURITY = "network", "pod-security"  # the policies that a bound namespace can be given

_making = threading.Lock()


def backend_of(cluster: Cluster, key: str = "") -> Backend:
    """Here and below, `key` is the installation's, from a caller that has it at hand."""
    return local_backend() if settings.LOCAL_BACKEND else kubernetes_backend(cluster, key)


def kubernetes_backend(cluster: Cluster, key: str = "") -> KubernetesBackend:
    return _kubernetes(settings.KUBECONFIG, cluster.context, key or installation())


def local_backend() -> LocalBackend:
    with _making:
        return _local(str(settings.DATA_DIR))


def installation() -> str:
    return _installation_keys()[0]


@prepared
def _installation_keys() -> Any:
    return Installation.objects.values_list("key", flat=True)


def namespace_of(project: Scope, installation: str) -> str:
    # It keeps the name that the project was made with.
    # The id tells apart a_b and a-b, and names that differ only past the cut.
    name = re.sub("[^a-z0-9]+", "-", project.original_name.lower())[:36]
    return project.namespace or f"tw-{installation}-{name}-{project.pk}"


def is_own(namespace: str, key: str = "") -> bool:
    """By its name, since a project that has let go of a bound one may still have work there."""
    return namespace.startswith(f"tw-{key or installation()}-")


def plan_of(attempt: Attempt, key: str = "") -> Plan:
    """Without the supplies, which only a launch needs."""
    workload, pool, code = attempt.workload, attempt.pool, attempt.workload.code
    own = {"TURNWELL_WORKLOAD": workload.key, "TURNWELL_ATTEMPT": attempt.number, "TURNWELL_WORKERS": workload.workers}

    def env(asked: dict[str, str]) -> dict[str, str]:
        # Python holds output back when it is not a terminal, and then a log is not live.
        return {"PYTHONUNBUFFERED": "1", **asked, **{name: str(value) for name, value in own.items()}}

    launcher, windows = None, windows_bearing_on(pool) if attempt.adds_nodes else ()
    if (asked := workload.launcher) and (size := attempt.size.launcher):
        launcher = Program(
            resources=size,
            image=asked["image"],
            command=tuple(asked["command"]),
            script=asked.get("script", ""),
            args=tuple(asked["args"]),
            env=env(workload.env | asked["env"]),
        )
    return Plan(
        key=attempt.key,
        workload=workload.key,
        namespace=attempt.namespace,
        owns_namespace=is_own(attempt.namespace, key),
        is_guarded=attempt.namespace == workload.project.namespace and NETWORK in workload.project.namespace_policies,
        nodes=tuple(attempt.nodes),
        resources=attempt.resources,
        image=workload.image,
        command=tuple(workload.command),
        script=workload.script,
        args=tuple(workload.args),
        env=env(workload.env),
        working_dir=workload.working_dir,
        code=Code(code.size, lambda: default_storage.open(code.file)) if code else None,
        framework=workload.framework,
        processes=workload.processes or workload.gpus or 1,
        launcher=launcher,
        gang_timeout=pool.gang_timeout,
        fabric=FabricSpec.parse(pool.fabric),
        is_workspace=workload.is_workspace,
        port=workload.tool_port,
        port_is_a_default=bool(workload.tool_port and not workload.port),
        grace_period=attempt.grace_period,
        upload_timeout=settings.UPLOAD_TIMEOUT,
        helper_image=settings.HELPER_IMAGE,
        adds_nodes=attempt.adds_nodes,
        closed_nodes=tuple(name for window in windows for name in window.nodes),
        pod_security=pool.pod_security,
        opens_metadata=pool.instance_metadata == "open",
        gpu_resource=pool.gpu_resource,
        selector=pool.selector,
        tolerations=tuple(pool.tolerations),
    )


@cache
def _kubernetes(kubeconfig: str, context: str, installation: str) -> KubernetesBackend:
    return KubernetesBackend(Api(kubeconfig, context, release_connection), installation)


@cache
def _local(data_dir: str) -> LocalBackend:
    return LocalBackend(Path(data_dir) / "running", settings.LOCAL_GPUS, Path(data_dir) / "volumes")
