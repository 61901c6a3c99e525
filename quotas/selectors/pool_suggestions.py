"""Suggests pools for the nodes that are in none, by grouping them on the label that best says what they are."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from quotas.models import Node, Pool
from quotas.scheduler.resources import Resources
from tenants.auth.principal import Principal

_INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
_GPU_LABELS = (  # the most telling first
    "gpu.nvidia.com/class",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "accelerator",
    _INSTANCE_TYPE_LABEL,
)
GPU_RESOURCE = re.compile(r"(nvidia|amd)\.com/(gpu|mig-.+)|habana\.ai/gaudi|gpu\.intel\.com/(i915|xe)")


@dataclass(frozen=True)
class PoolSuggestion:
    pool: dict[str, Any]  # as the site file has one
    nodes: int
    node: Resources  # the largest


class _Group(NamedTuple):
    """What the nodes of one suggestion share. Groups sort with the most specific first."""

    lacks_gpus: bool
    is_by_instance_type: bool
    cluster: str
    label: str
    value: str
    gpu_resource: str


def suggest_pools(principal: Principal) -> list[PoolSuggestion]:
    """The most specific first, which is the order to create them in: where selectors overlap, the older pool wins."""
    principal.require_administrator("change pools")
    nodes_by_group: dict[_Group, list[Node]] = defaultdict(list)
    for node in Node.objects.filter(pool=None).select_related("cluster").order_by("name"):
        group = _group_of(node)
        if group:
            nodes_by_group[group].append(node)
    taken_names = {name.lower() for name in Pool.objects.values_list("name", flat=True)}
    suggestions = {}  # by cluster and selector
    for group in sorted(nodes_by_group):
        key = group.cluster, group.label, group.value
        if key not in suggestions:
            name = _unused_name(_name_for(group), taken_names)
            taken_names.add(name.lower())
            suggestions[key] = _build_suggestion(name, group, nodes_by_group[group])
    return list(suggestions.values())


def _group_of(node: Node) -> _Group | None:
    # A node that is cut into MIG slices offers 0 whole GPUs, so the most plentiful resource is the one to count.
    resource = max(filter(GPU_RESOURCE.fullmatch, sorted(node.offered)), key=node.offered.get, default="")
    for label in _GPU_LABELS if resource else [_INSTANCE_TYPE_LABEL]:
        if node.labels.get(label):
            return _Group(
                lacks_gpus=not resource,
                is_by_instance_type=label == _INSTANCE_TYPE_LABEL,
                cluster=node.cluster.name,
                label=label,
                value=node.labels[label],
                gpu_resource=resource,
            )
    return None


def _build_suggestion(name: str, group: _Group, nodes: list[Node]) -> PoolSuggestion:
    resource = group.gpu_resource
    pool: dict[str, Any] = {
        "name": name,
        "title": group.value,
        "cluster": group.cluster,
        "selector": {group.label: group.value},
    }
    if resource:
        pool["gpu_resource"] = resource
    if any(taint["key"] == resource for node in nodes for taint in node.taints):
        pool["tolerations"] = [{"key": resource, "operator": "Exists"}]
    offers = (node.offered for node in nodes)
    largest = max(Resources(offer.get(resource, 0), offer.get("cpu", 0), offer.get("memory", 0)) for offer in offers)
    return PoolSuggestion(pool, len(nodes), largest)


def _name_for(group: _Group) -> str:
    name = re.sub(r"(?i)^(nvidia|amd)[-_]", "", group.value).replace(".", "-")
    if group.lacks_gpus:
        name = f"cpu-{name}"
    return name[:58]  # leaves room for a number


def _unused_name(name: str, taken_names: set[str]) -> str:
    if name.lower() not in taken_names:
        return name
    numbered = (f"{name}-{number}" for number in count(2))
    return next(candidate for candidate in numbered if candidate.lower() not in taken_names)
