"""Groups the nodes that are in no pool by the label that best says what they are."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from quotas.models import Node, Pool
from quotas.scheduler.resources import Resources
from tenants.auth.principal import Principal

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_GPU_LABELS = (
    "gpu.nvidia.com/class",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "accelerator",
    _INSTANCE_TYPE,
)
GPU_RESOURCE = re.compile(r"(nvidia|amd)\.com/(gpu|mig-.+)|habana\.ai/gaudi|gpu\.intel\.com/(i915|xe)")


@dataclass(frozen=True)
class Suggestion:
    pool: dict[str, Any]  # as the site file has one
    nodes: int
    node: Resources  # the largest


def suggest_pools(principal: Principal) -> list[Suggestion]:
    """The most specific first, which is the order to create them in: where selectors overlap, the older pool wins."""
    principal.require_administrator("change pools")
    spare = list(Node.objects.filter(pool=None).select_related("cluster").order_by("name"))
    groups = defaultdict(list)
    for node in spare:
        # A node that is cut into MIG slices offers 0 whole GPUs.
        resource = max(filter(GPU_RESOURCE.fullmatch, sorted(node.offered)), key=node.offered.get, default="")
        if label := next(
            (key for key in (_GPU_LABELS if resource else [_INSTANCE_TYPE]) if node.labels.get(key)), None
        ):
            groups[
                not resource, label == _INSTANCE_TYPE, node.cluster.name, label, node.labels[label], resource
            ].append(node)
    taken, suggestions = {name.lower() for name in Pool.objects.values_list("name", flat=True)}, []
    seen = set()
    for (*_, cluster, label, value, resource), nodes in sorted(groups.items(), key=lambda each: each[0]):
        if (cluster, label, value) in seen:
            continue
        seen.add((cluster, label, value))
        pool: dict[str, Any] = {"name": _unused(_name_for(value, resource), taken), "title": value}
        pool |= {"cluster": cluster, "selector": {label: value}} | ({"gpu_resource": resource} if resource else {})
        if any(taint["key"] == resource for node in nodes for taint in node.taints):
            pool["tolerations"] = [{"key": resource, "operator": "Exists"}]
        sizes = (Resources(*(node.offered.get(each, 0) for each in (resource, "cpu", "memory"))) for node in nodes)
        suggestions.append(Suggestion(pool, len(nodes), max(sizes)))
    return suggestions


def _name_for(value: str, resource: str) -> str:
    name = re.sub(r"(?i)^(nvidia|amd)[-_]", "", value).replace(".", "-")
    return (name if resource else f"cpu-{name}")[:58]


def _unused(name: str, taken: set[str]) -> str:
    found = next(
        each for each in (name, *(f"{name}-{n}" for n in range(2, len(taken) + 2))) if each.lower() not in taken
    )
    taken.add(found.lower())
    return found
