"""Checks a cluster, by calling its API server from this process."""

import re
from collections.abc import Iterator

from django.conf import settings
from django.urls import reverse

from core.db.connections import release_connection
from portal.doctor.findings import Finding, failure, ok, skipped, warning
from portal.doctor.permissions import check_permissions
from portal.doctor.pools import check_pools
from portal.settings.safety import find_tls_fault
from quotas.models import Cluster
from quotas.models.clusters import Platform
from quotas.services.platforms import assess
from quotas.specs.cluster_facts import StorageClass
from turnwell.wording import list_names
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.kubernetes.device_objects import device_class_problem
from workloads.backends.kubernetes.device_supply import read_supply
from workloads.backends.kubernetes.facts import read_facts
from workloads.backends.kubernetes.kubeconfig import IN_CLUSTER
from workloads.backends.kubernetes.nodes import node_report
from workloads.backends.protocol import BackendError, Denied

MIN_VERSION = 1, 31


def check_cluster(cluster: Cluster | None) -> Iterator[Finding]:
    """Without a database there is no `cluster`, and the kubeconfig's current context is checked."""
    context = cluster.context if cluster else ""
    fault = None if settings.KUBECONFIG == IN_CLUSTER else find_tls_fault(settings.KUBECONFIG, context)
    if fault:
        yield failure(f"Its context {fault.problem}.", fault.fix)
        return
    api = KubernetesApi(settings.KUBECONFIG, context, release_connection)
    try:
        yield _check_version(str(api.call("GET", "/version").get("gitVersion")))
        yield check_permissions(api, uses_dra=bool(cluster and cluster.pools.in_use().exclude(device_class="")))
        if cluster:
            yield from _check_contents(api, cluster)
    except BackendError as error:
        yield failure(f"It cannot be used: {error}.", _connection_advice(context))
    if cluster and cluster.activity_error:
        detail = f"Its Prometheus gives no GPU activity: {cluster.activity_error}."
        page = settings.PUBLIC_URL + reverse("cluster-edit", args=[cluster.name])
        yield warning(detail, f"Mend its address or token, at {page}")


def _check_version(version: str) -> Finding:
    major_and_minor = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if major_and_minor < MIN_VERSION:
        return failure(f"It is Kubernetes {version}.", f"Upgrade it to {MIN_VERSION[0]}.{MIN_VERSION[1]} or newer.")
    return ok(f"Kubernetes {version} answers.")


def _connection_advice(context: str) -> str:
    if settings.KUBECONFIG != IN_CLUSTER:
        option = f" --context {context}" if context else ""
        return f"Mend the file or the network until `kubectl --kubeconfig {settings.KUBECONFIG}{option} version` works."
    if context:
        return "A cluster with a context needs a kubeconfig. Set TURNWELL_KUBECONFIG to one, or clear the context."
    return "Run this in a pod that has its service account's token, and that may reach the API server."


def _check_contents(api: KubernetesApi, cluster: Cluster) -> Iterator[Finding]:
    nodes = []
    try:
        nodes = read_supply(api).add_to_nodes(map(node_report, api.iter_items("/api/v1/nodes")))
    except Denied:
        yield skipped("Pools are not checked, since this account may not list nodes.")
    else:
        yield from _check_device_classes(api, cluster)
        yield from check_pools(list(cluster.pools.order_by("pk")), nodes)
    platform, facts = assess(cluster, read_facts(api), nodes)
    if platform:
        yield ok(f"It is {Platform(platform).label}, going by {facts.recognised_by}.")
    if facts.storage_classes is not None:
        yield from _check_storage_classes(facts.storage_classes, cluster)
    for notice in facts.notices:
        yield warning(notice.detail, notice.fix) if notice.is_warning else skipped(notice.detail, notice.fix)


def _check_device_classes(api: KubernetesApi, cluster: Cluster) -> Iterator[Finding]:
    for pool in cluster.pools.in_use().exclude(device_class=""):
        problem = device_class_problem(api, pool.device_class)
        if problem:
            yield failure(f"Pool {pool.name} gets no GPUs, since the cluster {problem.cause}.", problem.fix)


def _check_storage_classes(classes: list[StorageClass], cluster: Cluster) -> Iterator[Finding]:
    names = [storage_class.name for storage_class in classes]
    choices = f"It has {list_names(names, limit=10)}." if names else "It has none yet: install a CSI driver."
    for pool in cluster.pools.exclude(home_storage_class__in=["", *names]):
        yield failure(
            f"Pool {pool.name} keeps home folders in storage class {pool.home_storage_class}, which does not exist.",
            f"Change the pool's home.storage_class. {choices}",
        )
    defaults = [storage_class.name for storage_class in classes if storage_class.is_default]
    if defaults:
        yield ok(f"Volumes get storage class {defaults[0]}, unless they name another.")
