"""GPU pods that others have started in a project's bound namespace. They are charged to that project."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from quotas.models import Node, Pool
from quotas.scheduler.resources import Resources
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope


@dataclass(frozen=True)
class UnmanagedPod:
    name: str
    project: Scope
    pool: Pool
    node: str
    gpus: int | float  # a slice counts as its part


def unmanaged_pods_on(nodes: Iterable[Node], projects: Iterable[Scope]) -> Iterator[UnmanagedPod]:
    by_namespace = {project.namespace: project for project in projects if project.namespace}
    if not by_namespace:
        return  # without reading the nodes
    for node in nodes:
        for pod in node.foreign_pods:
            gpus = node.gpus_among(pod["requests"]) if pod["namespace"] in by_namespace else 0
            if gpus and node.pool:
                yield UnmanagedPod(pod["name"], by_namespace[pod["namespace"]], node.pool, node.name, gpus)


class GpuPod(NamedTuple):
    name: str
    namespace: str
    resources: Resources


def gpu_pods(
    count: Callable[[Mapping[str, int]], Resources], foreign_pods: list[dict[str, Any]], namespaces: Container[str]
) -> Iterator[GpuPod]:
    """Those of a node's foreign pods that are in one of the namespaces and use the pool's GPUs."""
    for pod in foreign_pods:
        if pod["namespace"] in namespaces:
            resources = count(pod["requests"])
            if resources.gpus:
                yield GpuPod(pod["name"], pod["namespace"], resources)


def visible_unmanaged_pods(principal: Principal) -> list[UnmanagedPod]:
    nodes = Node.objects.exclude(foreign_pods=[]).select_related("pool").order_by("name")
    return list(unmanaged_pods_on(nodes, Scope.objects.allowing(principal, Permission.VIEW).exclude(namespace="")))
