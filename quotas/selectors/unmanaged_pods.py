"""GPU pods that others have started in a project's bound namespace."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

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
    resources: Resources


def unmanaged_pods_on(nodes: Iterable[Node], projects: Iterable[Scope]) -> Iterator[UnmanagedPod]:
    bound = {project.namespace: project for project in projects if project.namespace}
    for node in nodes if bound else ():
        if node.pool:
            for pod, taken in gpu_pods(node.pool, node.foreign_pods, bound):
                yield UnmanagedPod(pod["name"], bound[pod["namespace"]], node.pool, node.name, taken)


def gpu_pods(
    pool: Pool, pods: list[dict[str, Any]], namespaces: Container[str]
) -> list[tuple[dict[str, Any], Resources]]:
    inside = (pod for pod in pods if pod["namespace"] in namespaces)
    return [(pod, taken) for pod in inside if (taken := pool.resources(pod["requests"])).gpus]


def visible_unmanaged_pods(principal: Principal) -> list[UnmanagedPod]:
    nodes = Node.objects.exclude(foreign_pods=[]).select_related("pool").order_by("name")
    return list(unmanaged_pods_on(nodes, Scope.objects.allowing(principal, Permission.VIEW).exclude(namespace="")))


unmanaged_for = visible_unmanaged_pods  # MOVED

unmanaged_on = unmanaged_pods_on  # MOVED
