"""Reads from a node's resources and labels which of its devices are MIG slices, or replicas under time-slicing or MPS.

NVIDIA's feature discovery describes each resource in labels that are named after it, such as `nvidia.com/gpu.replicas`.
GKE has labels of its own, and always offers `nvidia.com/gpu`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from quotas.platforms.labels import GKE_ACCELERATOR, GPU_RESOURCE, NVIDIA_GPU
from quotas.scheduler.gpu_memory import nominal_memory
from quotas.scheduler.slices import DeviceKind
from quotas.specs.node_reports import NodeReport, class_of_resource, devices_among, profile_of_resource
from turnwell.quantities import GIB, MIB

GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
GKE_SHARING = "cloud.google.com/gke-gpu-sharing-strategy"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
GKE_SLICE_LABELS = GKE_PARTITION, GKE_SHARING, GKE_CLIENTS
PRODUCT = f"{NVIDIA_GPU}.product"
REPLICAS = f"{NVIDIA_GPU}.replicas"

_SHARED_SUFFIX = ".shared"
_MIG_PREFIX = "nvidia.com/mig-"
# Such as 3g.40gb, 1g.10gb+me, or 1c.3g.40gb for a compute instance inside a 3g.40gb.
_PROFILE = re.compile(r"(?:(?P<instance>[1-9])c\.)?(?P<compute>[1-9])g\.(?P<gigabytes>\d{1,4})gb[\w.+-]{0,20}")
_COMPUTE_PER_GPU = 7  # on A100, H100, H200 and B200
_COMPUTE_BY_MODEL = {r"\ba30\b": 4, r"pro-6000\b": 4, r"pro-5000\b": 2, r"pro-4500\b": 2}
_MAX_REPLICAS = 10_000

HOST_IPC_ADVICE = (
    "Pods reach GKE's MPS daemon only with hostIPC, which also shows them the node's shared memory. "
    "Set `pod_patch: {spec: {hostIPC: true}}` and `pod_security: privileged`, or use time-sharing or MIG."
)

StoredSlices = dict[str, list[Any]]  # as in `Node.slices`


def is_nvidia_gpu(resource: str) -> bool:
    return resource.startswith("nvidia.com/") and bool(GPU_RESOURCE.fullmatch(resource))


def slices_among(resources: Iterable[str], labels: Mapping[str, str]) -> dict[str, DeviceKind]:
    """Those of a node's resources that are not whole GPUs."""
    names = set(filter(is_nvidia_gpu, resources))
    kinds = [_kind_of(name, labels, has_renamed_replicas=name + _SHARED_SUFFIX in names) for name in sorted(names)]
    return {kind.resource: kind for kind in kinds if kind.is_slice}


def slices_of(node: NodeReport) -> dict[str, DeviceKind]:
    """By resource, the slices that the node offers."""
    slices = slices_among(devices_among(node.offered), node.labels)
    for resource in filter(class_of_resource, node.offered):
        devices = node.device_classes.get(class_of_resource(resource), {})
        profile = profile_of_resource(resource) or devices.get("profile", "")
        kind = _mig_kind(resource, profile, devices.get("product", ""))
        if kind:
            slices[resource] = kind
    return slices


def slices_to_store(node: NodeReport, before: StoredSlices | None, offered_before: Mapping[str, int]) -> StoredSlices:
    """A slice stays what it was while feature discovery restarts without its labels, or is ahead of the plugin, and
    while a DRA driver restarts without its devices."""
    slices = {resource: list(kind) for resource, kind in slices_of(node).items()}
    for resource in filter(is_nvidia_gpu, devices_among(node.offered).keys() & (before or {})):
        amount = node.offered[resource]
        is_unlabelled = not node.labels.keys() & {PRODUCT, GKE_ACCELERATOR}
        labelled = labelled_amount(resource, node.labels)
        is_ahead = amount == offered_before.get(resource) and labelled not in (None, amount)
        if before and (is_unlabelled or is_ahead):
            slices[resource] = before[resource]
    for resource, kind in (before or {}).items():
        device_class = class_of_resource(resource)
        if device_class and device_class not in node.device_classes and node.offered.get(resource):
            slices[resource] = kind
    return slices


def devices_for(resource: str, installed: Mapping[str, int], slices: StoredSlices | None) -> dict[str, DeviceKind]:
    """What a node has for a pool that counts this resource. A pool of NVIDIA's GPUs takes them under every name."""
    kinds = {name: DeviceKind(*values) for name, values in (slices or {}).items()}
    names = {resource}
    if is_nvidia_gpu(resource):
        names |= {NVIDIA_GPU, *filter(is_nvidia_gpu, kinds)}
    elif class_of_resource(resource):
        names |= {name for name in kinds if class_of_resource(name) == class_of_resource(resource)}
    return {name: kinds.get(name) or DeviceKind(name) for name in sorted(names) if installed.get(name)}


def needs_host_ipc(labels: Mapping[str, str]) -> bool:
    return labels.get(GKE_SHARING) == "mps"


def labelled_amount(resource: str, labels: Mapping[str, str]) -> int | None:
    """How many of the resource a node has by feature discovery's labels, or None without those."""
    if not is_nvidia_gpu(resource) or REPLICAS not in labels:
        return None
    original = resource.removesuffix(_SHARED_SUFFIX)
    return _number(labels, f"{original}.count") * _number(labels, f"{original}.replicas")


def _kind_of(resource: str, labels: Mapping[str, str], *, has_renamed_replicas: bool) -> DeviceKind:
    original = resource.removesuffix(_SHARED_SUFFIX)
    product = labels.get(f"{original}.product", "")
    if original.startswith(_MIG_PREFIX):
        profile = original.removeprefix(_MIG_PREFIX)
    else:
        profile = labels.get(GKE_PARTITION) or product.removesuffix("-SHARED").partition("-MIG-")[2]
    model = product or labels.get(PRODUCT) or labels.get(GKE_ACCELERATOR, "")
    kind = _mig_kind(resource, profile, model) or DeviceKind(resource)
    replicas = max(_number(labels, f"{original}.replicas"), _number(labels, GKE_CLIENTS))
    if not 1 < replicas <= _MAX_REPLICAS or has_renamed_replicas:
        return kind
    memory = kind.memory or nominal_memory(_number(labels, f"{original}.memory") * MIB)
    uses_mps = "mps" in (labels.get(f"{original}.sharing-strategy"), labels.get(GKE_SHARING))
    return kind._replace(replicas=replicas, memory=memory // replicas, uses_mps=uses_mps)


def _mig_kind(resource: str, profile: str, model: str) -> DeviceKind | None:
    match = _PROFILE.fullmatch(profile)
    if not match:
        return None
    name = model.lower().replace(" ", "-")
    per_gpu = next((count for pattern, count in _COMPUTE_BY_MODEL.items() if re.search(pattern, name)), None)
    compute = int(match["instance"] or match["compute"])
    # A profile is named for its nominal memory, which is what people ask for. Compute instances share theirs.
    memory = int(match["gigabytes"]) * GIB * compute // int(match["compute"])
    return DeviceKind(resource, profile, compute, max(per_gpu or _COMPUTE_PER_GPU, compute), memory=memory)


def _number(labels: Mapping[str, str], key: str) -> int:
    value = labels.get(key, "")
    return int(value) if value.isdecimal() else 0
