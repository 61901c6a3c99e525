"""Reads what nodes offer, and how much of that is taken by pods that Turnwell did not start."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import SupportsFloat

from quotas.specs.node_reports import NodeReport
from turnwell.quantities import parse_quantity
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.status import find_condition


@dataclass(frozen=True)
class ForeignPod:
    """A pod on a node that belongs to none of this installation's attempts."""

    node: str
    requests: dict[str, int]
    is_node_service: bool  # a DaemonSet's pod, or a static pod
    namespace: str = ""
    name: str = ""


def node_report(node: Json) -> NodeReport:
    spec = node.get("spec", {})
    taints = [{key: taint.get(key, "") for key in ("key", "value", "effect")} for taint in spec.get("taints", [])]
    return NodeReport(
        node["metadata"]["name"],
        labels=node["metadata"].get("labels", {}),
        taints=taints,
        offered=dict(_parse_amounts(node.get("status", {}).get("allocatable", {}), rounding=math.floor)),
        ready=bool(find_condition(node, "Ready")),
        cordoned=spec.get("unschedulable", False),
    )


def foreign_pod(pod: Json) -> ForeignPod | None:
    """None for a pod that has no node yet."""
    if not pod["spec"].get("nodeName"):
        return None
    metadata = pod["metadata"]
    owner_kinds = {owner["kind"] for owner in metadata.get("ownerReferences", [])}
    return ForeignPod(
        node=pod["spec"]["nodeName"],
        requests=dict(pod_requests(pod)),
        is_node_service=bool(owner_kinds & {"DaemonSet", "Node"}),
        namespace=metadata.get("namespace", ""),
        name=metadata.get("name", ""),
    )


def pod_requests(pod: Json) -> Counter[str]:
    """Counts as kube-scheduler does: sidecars run throughout, and other init containers one at a time."""
    spec = pod["spec"]
    running: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in spec.get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            running += _requests_of(container)
        else:
            init_peak |= running + _requests_of(container)
    for container in spec["containers"]:
        running += _requests_of(container)
    return (running | init_peak | _requests_of(spec)) + _parse_amounts(spec.get("overhead", {}))


def with_foreign_pods(nodes: Iterable[NodeReport], pods: Iterable[ForeignPod]) -> list[NodeReport]:
    """A node's own services reduce what it offers. Other pods count as foreign load, which may go away again."""
    service_load: dict[str, Counter[str]] = defaultdict(Counter)
    foreign_load: dict[str, Counter[str]] = defaultdict(Counter)
    device_users: dict[str, list[Json]] = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: (pod.namespace, pod.name)):
        if pod.is_node_service:
            service_load[pod.node].update(pod.requests)
            continue
        foreign_load[pod.node].update(pod.requests)
        if pod.requests.keys() - {"cpu", "memory"}:
            device_users[pod.node].append({"namespace": pod.namespace, "name": pod.name, "requests": pod.requests})
    return [
        replace(
            node,
            offered=dict(Counter(node.offered) - service_load[node.name]),
            foreign=dict(foreign_load[node.name]),
            foreign_pods=device_users[node.name],
        )
        for node in nodes
    ]


def _requests_of(container_or_spec: Json) -> Counter[str]:
    return _parse_amounts(container_or_spec.get("resources", {}).get("requests", {}))


def _parse_amounts(quantities: Json, rounding: Callable[[SupportsFloat], int] = math.ceil) -> Counter[str]:
    """Millicores, bytes of memory, and counts of extended resources such as GPUs. All else is left out."""
    amounts: Counter[str] = Counter()
    for name, quantity in quantities.items():
        if name in ("cpu", "memory") or "/" in name:
            scale = 1000 if name == "cpu" else 1
            amounts[name] = rounding(parse_quantity(str(quantity)) * scale)
    return amounts
