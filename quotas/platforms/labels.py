"""The labels, taints and resources by which platforms say what a node is."""

import re
from collections.abc import Mapping

from quotas.platforms.device_classes import gpu_class_of
from quotas.platforms.instance_types import has_gpus
from quotas.specs.node_reports import HOSTNAME_LABEL, NodeReport, class_of_resource, class_resource

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"
GKE_METADATA_SERVER = "iam.gke.io/gke-metadata-server-enabled"
KARPENTER_CAPACITY = "karpenter.sh/capacity-type"

KARPENTER_POOL = "karpenter.sh/nodepool"
EKS_NODE_GROUP = "eks.amazonaws.com/nodegroup"
GKE_POOL = "cloud.google.com/gke-nodepool"
AKS_POOL = "kubernetes.azure.com/agentpool"
COREWEAVE_POOL = "compute.coreweave.com/node-pool"
NODE_POOL_LABELS = KARPENTER_POOL, EKS_NODE_GROUP, GKE_POOL, AKS_POOL, COREWEAVE_POOL

NVIDIA_GPU = "nvidia.com/gpu"
GPU_RESOURCE = re.compile(r"(nvidia|amd)\.com/(gpu|gpu\.shared|mig-.+)|habana\.ai/gaudi|gpu\.intel\.com/(i915|xe)")

GPU_MODEL_LABELS = (  # the most telling first
    "gpu.nvidia.com/class",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    GKE_ACCELERATOR,
    "accelerator",
)
_VENDORS = "nvidia", "amd"  # AKS's `accelerator` says no more than this
_GPU_PRESENCE_LABELS = (
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.present",
    "gpu.nvidia.com/class",
    GKE_ACCELERATOR,
    "kubernetes.azure.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
)
# Under DRA the model is in the node's devices, and often in no label. These say only that the node has GPUs.
DRA_NODE_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/amd-gpu",
    "intel.feature.node.kubernetes.io/gpu",
    HOSTNAME_LABEL,
)
_SPOT_LABELS = {
    KARPENTER_CAPACITY: "spot",
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
_SYSTEM_ROLES = [f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "infra")]
SYSTEM_TAINTS = frozenset({*_SYSTEM_ROLES, "CriticalAddonsOnly"})


def gpu_resource_of(node: NodeReport) -> str:
    """A node that is cut into MIG slices offers 0 whole GPUs, so the most plentiful resource is the one to count."""
    offered = [name for name in sorted(node.offered) if node.offered[name] and GPU_RESOURCE.fullmatch(name)]
    device_class = "" if offered else gpu_class_of(node)
    return class_resource(device_class) if device_class else max(offered, key=node.offered.__getitem__, default="")


def has_gpu_hardware(node: NodeReport) -> bool:
    """Whether its labels say that it has GPUs, which they do before any device plugin runs."""
    is_labelled = any(node.labels.get(label, "false") != "false" for label in _GPU_PRESENCE_LABELS)
    return is_labelled or has_gpus(node.labels.get(INSTANCE_TYPE, ""))


def telling_label(node: NodeReport) -> str:
    """The label that best says what the node is. Empty if it has none."""
    for label in GPU_MODEL_LABELS if gpu_resource_of(node) else ():
        if node.labels.get(label) and node.labels[label].lower() not in _VENDORS:
            return label
    if node.labels.get(INSTANCE_TYPE):
        return INSTANCE_TYPE
    if gpu_resource_of(node) and node.labels.get("accelerator"):
        return "accelerator"
    labels = DRA_NODE_LABELS if class_of_resource(gpu_resource_of(node)) else ()
    return next((label for label in labels if node.labels.get(label, "false") != "false"), "")


def spot_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Those of a node's labels that say that the cloud may take it back."""
    return {key: value for key, value in _SPOT_LABELS.items() if labels.get(key) == value}


def is_system_node(node: NodeReport) -> bool:
    """Whether it is meant for the cluster's own services. Nobody buys GPUs for those, unless a taint says so."""
    if any(taint["key"] in SYSTEM_TAINTS and taint["effect"] != "PreferNoSchedule" for taint in node.taints):
        return True
    if gpu_resource_of(node):
        return False
    return bool(node.labels.keys() & _SYSTEM_ROLES) or node.labels.get("kubernetes.azure.com/mode") == "system"


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()
