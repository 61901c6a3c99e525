"""A cluster, as this process reaches it and as the watcher last did."""

import re
from collections.abc import Iterator
from contextlib import suppress

from django.conf import settings

from core.db.connections import release_connection
from portal.doctor.findings import Finding, failure, ok, skipped, some, warning
from portal.doctor.permissions import check_permissions
from portal.doctor.pools import check_pools
from portal.settings.safety import find_tls_fault
from quotas.models import Cluster
from workloads.backends.kubernetes.api import IN_CLUSTER, KubernetesApi
from workloads.backends.kubernetes.nodes import node_report
from workloads.backends.protocol import BackendError, Denied

OLDEST = 1, 31


def check_cluster(cluster: Cluster | None) -> Iterator[Finding]:
    """Without the database there is no row, and the current context is taken."""
    context = cluster.context if cluster else ""
    if settings.KUBECONFIG != IN_CLUSTER and (fault := find_tls_fault(settings.KUBECONFIG, context)):
        yield failure(f"Its context {fault.problem}.", fault.fix)
        return
    api = KubernetesApi(settings.KUBECONFIG, context, release_connection)
    try:
        yield _version(str(api.call("GET", "/version").get("gitVersion")))
        yield check_permissions(api)
        if cluster:
            yield from _check_contents(api, cluster)
    except BackendError as error:
        yield failure(f"It cannot be used: {error}.", _way_in(context))
    if cluster and cluster.activity_error:
        detail = f"Its Prometheus gives no GPU activity: {cluster.activity_error}."
        yield warning(detail, f"Mend its address or token, at {settings.PUBLIC_URL}/clusters/{cluster.name}/edit/")


def _version(version: str) -> Finding:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        return failure(f"It is Kubernetes {version}.", f"Upgrade it to {OLDEST[0]}.{OLDEST[1]} or newer.")
    return ok(f"Kubernetes {version} answers.")


def _way_in(context: str) -> str:
    if settings.KUBECONFIG != IN_CLUSTER:
        option = f" --context {context}" if context else ""
        return f"Mend the file or the network until `kubectl --kubeconfig {settings.KUBECONFIG}{option} version` works."
    if context:
        return "A cluster with a context needs a kubeconfig. Set TURNWELL_KUBECONFIG to one, or clear the context."
    return "Run this in a pod that has its service account's token, and that may reach the API server."


def _check_contents(api: KubernetesApi, cluster: Cluster) -> Iterator[Finding]:
    try:
        nodes = [node_report(node) for page in api.pages("/api/v1/nodes") for node in page.get("items") or []]
    except Denied:
        yield skipped("Pools are not checked, since this account may not list nodes.")
    else:
        yield from check_pools(list(cluster.pools.order_by("pk")), nodes)
    with suppress(Denied):
        yield from _check_classes(api, cluster)


def _check_classes(api: KubernetesApi, cluster: Cluster) -> Iterator[Finding]:
    classes = {
        each["metadata"]["name"]: each["metadata"] for each in api.items("/apis/storage.k8s.io/v1/storageclasses")
    }
    choices = f"It has {some(classes, 10)}." if classes else "It has none yet: install a CSI driver."
    for pool in cluster.pools.exclude(home_storage_class__in=["", *classes]):
        detail = (
            f"Pool {pool.name} keeps home folders in storage class {pool.home_storage_class}, which does not exist."
        )
        yield failure(detail, f"Change the pool's home.storage_class. {choices}")
    mark = "storageclass.kubernetes.io/is-default-class"
    if usual := [name for name, each in classes.items() if each.get("annotations", {}).get(mark) == "true"]:
        yield ok(f"Volumes get storage class {usual[0]}, unless they name another.")
    else:
        detail = "It has no default storage class, so a volume or a workspace's home has to name one."
        yield warning(detail, f"Annotate one with {mark}=true. {choices}")
