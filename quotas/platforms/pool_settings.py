"""Works out the settings that a pool needs for its nodes, each with the reason that an administrator is shown."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from quotas.models.clusters import Platform
from quotas.platforms.labels import GPU_RESOURCE, SYSTEM_TAINTS, gpu_resource_of, has_labels
from quotas.platforms.topology_labels import suggest_levels
from quotas.specs.cluster_facts import ClusterFacts
from quotas.specs.node_reports import NodeReport
from turnwell.quantities import MIB, format_memory
from turnwell.wording import list_names

_EFA = "vpc.amazonaws.com/efa"
_HUGE_PAGES = "hugepages-2Mi"
_EFA_HUGE_PAGES = 5120 * MIB  # what the examples in EKS's docs ask for
_RDMA_RESOURCE = re.compile(r"rdma/.+|nvidia\.com/(mlnxnics|hostdev|rdma.*)")
_GKE_RDMA_PREFIX = "networking.gke.io.networks/"
_MAX_ADAPTERS = 16  # a node that offers more of one resource offers shares of its adapters
_COREWEAVE_NCCL = {"NCCL_IB_HCA": "ibp", "NCCL_SOCKET_IFNAME": "eth0"}

# The taints that only route work to its hardware, as KEY or KEY=VALUE. Any other may keep a node for somebody else.
_PLATFORM_TAINTS = {
    "sku=gpu": "sku=gpu is how AKS marks GPU nodes.",
    "is_gpu": "is_gpu is how CoreWeave marks GPU nodes.",
    "is_cpu_compute": "is_cpu_compute is how CoreWeave marks CPU nodes.",
    "kubernetes.io/arch=arm64": "The nodes are Arm, so images must be built for that.",
    "kubernetes.azure.com/scalesetpriority=spot": "AKS taints every spot node.",
    "cloud.google.com/gke-spot=true": "The nodes are tainted as spot nodes.",
    "cloud.google.com/gke-preemptible=true": "The nodes are tainted as preemptible.",
}
_PASSING_TAINT = re.compile(
    r"(node\.(cloudprovider\.)?kubernetes\.io|karpenter\.sh|node\.cilium\.io|node\.coreweave\.cloud)/.+"
    r"|.+ByClusterAutoscaler"
)


class Setting(NamedTuple):
    name: str  # the pool's field
    value: Any  # None if the pool is left without it, and only the reason is shown
    reason: str


def pool_settings(platform: str, facts: ClusterFacts, nodes: Sequence[NodeReport]) -> list[Setting]:
    """`nodes` are alike, and there is at least one."""
    return [*_runtime_class(platform, facts, nodes), *_tolerations(nodes), *_fabric(platform, nodes), *_topology(nodes)]


def nvidia_runtime_class(facts: ClusterFacts, nodes: Sequence[NodeReport]) -> str:
    """The class with NVIDIA's runtime that all of these nodes can run. Empty if there is none."""
    names = [
        runtime_class.name
        for runtime_class in facts.runtime_classes or []
        if runtime_class.handler == "nvidia" and all(has_labels(node.labels, runtime_class.selector) for node in nodes)
    ]
    return "nvidia" if "nvidia" in names else min(names, default="")


def _runtime_class(platform: str, facts: ClusterFacts, nodes: Sequence[NodeReport]) -> Iterator[Setting]:
    # On OpenShift GPUs reach a pod without the class, and CRI-O may have no handler of that name.
    if platform == Platform.OPENSHIFT or not gpu_resource_of(nodes[0]).startswith("nvidia.com/"):
        return
    name = nvidia_runtime_class(facts, nodes)
    if name:
        yield Setting("runtime_class", name, "Without it, pods see no GPU unless NVIDIA's runtime is the default.")
    elif platform == Platform.K3S and facts.runtime_classes is None:
        yield Setting("runtime_class", "nvidia", "On k3s, pods see no GPU without it.")


def _topology(nodes: Sequence[NodeReport]) -> Iterator[Setting]:
    levels = suggest_levels([node.labels for node in nodes])
    if levels:
        yield Setting("topology", levels, f"Gangs are kept together by the nodes' labels {', '.join(levels)}.")


def _tolerations(nodes: Sequence[NodeReport]) -> Iterator[Setting]:
    taints = {
        (taint["key"], taint["value"])
        for node in nodes
        for taint in node.taints
        if taint["effect"] != "PreferNoSchedule" and not _PASSING_TAINT.fullmatch(taint["key"])
    }
    tolerations = []
    reasons = []
    others = set()
    for key, value in sorted(taints):
        toleration = {"key": key, "operator": "Exists"}
        if GPU_RESOURCE.fullmatch(key) and gpu_resource_of(nodes[0]):
            reason = ""  # the usual case
        elif key in SYSTEM_TAINTS:
            reason = f"{key} keeps other work off these nodes."
        elif key in _PLATFORM_TAINTS:
            reason = _PLATFORM_TAINTS[key]
        elif f"{key}={value}" in _PLATFORM_TAINTS:
            toleration = {"key": key, "operator": "Equal", "value": value}
            reason = _PLATFORM_TAINTS[f"{key}={value}"]
        else:
            others.add(key)
            continue
        if toleration not in tolerations:
            tolerations.append(toleration)
            reasons.append(reason)
    if others:
        reasons.append(
            f"Nodes tainted {list_names(others)} may be kept for others. They stay unused until you add that."
        )
    if tolerations or others:
        yield Setting("tolerations", tolerations or None, " ".join(filter(None, reasons)))


def _fabric(platform: str, nodes: Sequence[NodeReport]) -> Iterator[Setting]:
    """A worker that asked for what only some nodes offer could not use the others, so all must have it."""
    if not gpu_resource_of(nodes[0]):
        return
    offered = {name: min(node.offered.get(name, 0) for node in nodes) for name in sorted(nodes[0].offered)}
    adapters = {name: count for name, count in offered.items() if count and _RDMA_RESOURCE.fullmatch(name)}
    if offered.get(_EFA):
        resources: dict[str, int | str] = {_EFA: offered[_EFA]}
        if offered.get(_HUGE_PAGES):
            resources[_HUGE_PAGES] = format_memory(min(offered[_HUGE_PAGES], _EFA_HUGE_PAGES))
        reason = "The nodes have EFA. Each worker of a gang takes all of a node's adapters."
        yield Setting("fabric", {"resources": resources}, reason)
    elif adapters and platform == Platform.COREWEAVE:
        fabric = {"resources": dict.fromkeys(adapters, 1), "env": dict(_COREWEAVE_NCCL)}
        yield Setting("fabric", fabric, "The nodes have RDMA. The variables point NCCL at CoreWeave's adapters.")
    elif adapters:
        fabric = {"resources": {name: count if count <= _MAX_ADAPTERS else 1 for name, count in adapters.items()}}
        reason = "The nodes have RDMA. If NCCL cannot lock memory, add IPC_LOCK, which needs pod_security: privileged."
        yield Setting("fabric", fabric, reason)
    elif any(name.startswith(_GKE_RDMA_PREFIX) for name in offered):
        reason = (
            "The nodes have further networks. GPUDirect needs host folders and so privileged pods: add it yourself."
        )
        yield Setting("fabric", None, reason)
