"""Tells which of a node's DRA device classes hold its GPUs."""

import re
from collections import Counter

from quotas.specs.node_reports import NodeReport, class_of_resource

_GPU_DRIVER = re.compile(r"gpu\..+")  # as in gpu.nvidia.com, gpu.amd.com and gpu.intel.com
_VENDORS_GPU_CLASS = re.compile(r"(?:gpu|mig)\.(?P<vendor>[^.]+\.com)")


def gpu_class_of(node: NodeReport) -> str:
    """Empty if it has none. A driver's class of whole GPUs has the driver's name, and comes before any other."""
    offered = Counter[str]()
    for resource, amount in node.offered.items():
        offered[class_of_resource(resource)] += amount

    def rank(name: str) -> tuple[bool, int, int]:
        kind = node.device_classes[name]
        return name == kind["driver"], offered[name], kind["memory"]

    names = [
        name
        for name, kind in sorted(node.device_classes.items())
        # A VFIO device is a GPU that is passed through to a virtual machine.
        if _GPU_DRIVER.fullmatch(kind["driver"]) and "vfio" not in name and offered[name]
    ]
    return max(names, key=rank, default="")


def vendor_of(resource: str) -> str:
    """A vendor's own GPU classes have the same as its device plugin's resources, such as nvidia.com."""
    gpu_class = _VENDORS_GPU_CLASS.fullmatch(class_of_resource(resource))
    return gpu_class["vendor"] if gpu_class else resource.partition("/")[0]
