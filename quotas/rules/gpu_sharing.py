"""Where a pool can let workloads share a GPU."""

from django.conf import settings

from quotas.models import Pool
from turnwell.errors import Invalid
from turnwell.wording import list_names

_NVIDIA_GPU = "nvidia.com/gpu"
SLICES_WITH_SHARING = (
    "`gpu_sharing` shares only whole GPUs, and cannot go with MIG slices or time-slicing. Turn it off, since parts of "
    "a GPU get slices without it, or give the sliced nodes a pool of their own."
)


def check_gpu_sharing(pool: Pool) -> None:
    """Without DRA, sharers get their GPU from NVIDIA's container runtime, which no other device has."""
    if not pool.gpu_sharing:
        return
    if pool.declared_node and not pool.declared_node.gpus:
        raise Invalid.at("gpu_sharing", "The pool's nodes have no GPUs. Give `node.gpus`, or turn sharing off.")
    if settings.LOCAL_BACKEND or pool.device_class:
        return
    if pool.gpu_resource.startswith(("nvidia.com/mig-", f"{_NVIDIA_GPU}.shared")):
        raise Invalid.at("gpu_sharing", f"{pool.gpu_resource} is a part of a GPU already. Turn sharing off.")
    if not pool.gpu_resource.startswith("nvidia.com/"):
        raise Invalid.at(
            "gpu_sharing",
            f"The device plugin of {pool.gpu_resource} has no way to give two pods one GPU. "
            "Name a DRA driver's `device_class`, or turn sharing off.",
        )
    if pool.is_on_gke(pool.cluster) and not pool.runtime_class:
        raise Invalid.at(
            "gpu_sharing",
            "GKE's own device plugin has no way to give two pods one GPU. Name a `device_class`, or install NVIDIA's "
            "GPU Operator and set `runtime_class` to nvidia.",
        )


def check_no_slices(pool: Pool) -> None:
    """For a pool in which sharing has just been turned on, once it has its nodes."""
    nodes = pool.nodes.filter(slices__isnull=False).order_by("name")
    sliced = [node.name for node in nodes if any(kind.is_slice for kind in node.devices.values())]
    if sliced:
        raise Invalid.at("gpu_sharing", f"The GPUs of {list_names(sliced)} are sliced. {SLICES_WITH_SHARING}")
