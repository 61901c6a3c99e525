"""Reads what nodes offer, and what pods take of it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from quotas.specs.node_reports import NodeReport
from turnwell.quantities import parse_quantity
from workloads.backends.kubernetes.api import Json


@dataclass(frozen=True)
class Tenant:
    """A pod on a node that is not this installation's."""

    node: str
    requests: dict[str, int]
    is_service: bool  # of the node itself: a DaemonSet's, or a static pod
    namespace: str = ""
    name: str = ""


def node_report(node: Json) -> NodeReport:
    spec, status = node.get("spec", {}), node.get("status", {})
    return NodeReport(
        node["metadata"]["name"],
        labels=node["metadata"].get("labels", {}),
        taints=[{key: taint.get(key, "") for key in ("key", "value", "effect")} for taint in spec.get("taints", [])],
        offered=dict(_amounts(status.get("allocatable", {}), round_up=False)),
        ready=any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", [])),
        cordoned=spec.get("unschedulable", False),
    )


def foreign_pod(pod: Json) -> Tenant | None:
    spec = pod["spec"]
    if not spec.get("nodeName"):
        return None
    # As kube-scheduler counts: sidecars run throughout, and other init containers one at a time.
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
        else:
            peak |= running + _requests(container)
    for container in spec["containers"]:
        running += _requests(container)
    total = (running | peak | _requests(spec)) + _amounts(spec.get("overhead", {}))
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
    is_service, metadata = bool(owners & {"DaemonSet", "Node"}), pod["metadata"]
    return Tenant(spec["nodeName"], dict(total), is_service, metadata.get("namespace", ""), metadata.get("name", ""))


def with_foreign_pods(nodes: Iterable[NodeReport], tenants: Iterable[Tenant]) -> list[NodeReport]:
    held: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
    pods: dict[str, list[Json]] = defaultdict(list)
    for each in sorted(tenants, key=lambda each: (each.namespace, each.name)):
        held[each.node, each.is_service].update(each.requests)
        if not each.is_service and each.requests.keys() - {"cpu", "memory"}:
            pods[each.node].append({"namespace": each.namespace, "name": each.name, "requests": each.requests})
    return [
        replace(
            node,
            offered=dict(Counter(node.offered) - held[node.name, True]),
            foreign=dict(held[node.name, False]),
            foreign_pods=pods[node.name],
        )
        for node in nodes
    ]


def _requests(container: Json) -> Counter[str]:
    return _amounts(container.get("resources", {}).get("requests", {}))


def _amounts(quantities: Json, *, round_up: bool = True) -> Counter[str]:
    whole = math.ceil if round_up else math.floor
    return Counter(
        {
            name: whole(parse_quantity(str(quantity)) * (1000 if name == "cpu" else 1))
            for name, quantity in quantities.items()
            if name in ("cpu", "memory") or "/" in name
        }
    )
