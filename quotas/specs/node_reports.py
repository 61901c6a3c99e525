"""A node, as a backend reports it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

HOSTNAME_LABEL = "kubernetes.io/hostname"
_CLASS_DOMAIN = ".deviceclass.resource.k8s.io/"
_ALL_DEVICES = "devices"


@dataclass(frozen=True)
class NodeReport:
    """Amounts are keyed by resource name: `cpu` in thousandths, devices in pieces, and the rest in bytes."""

    name: str
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[dict[str, str]] = field(default_factory=list)
    offered: dict[str, int] = field(default_factory=dict)  # allocatable, less the node's own services
    foreign: dict[str, int] = field(default_factory=dict)  # held by pods that are not this installation's
    # The foreign pods that hold devices, with their `namespace`, `name` and `requests`.
    foreign_pods: list[dict[str, Any]] = field(default_factory=list)
    ready: bool = True
    cordoned: bool = False
    devices: dict[str, int] = field(default_factory=dict)  # its capacity of them, which is not stored
    unhealthy: dict[str, int] = field(default_factory=dict)  # the devices in its capacity that are not allocatable
    # Under DRA, by DeviceClass, what the node's devices are: their `driver`, their `product`, the least `memory` of one
    # (0 if unknown), and the MIG `profile` if all have the same. Their amounts are under `class_resource`.
    device_classes: dict[str, dict[str, Any]] = field(default_factory=dict)


def class_resource(device_class: str, profile: str = "") -> str:
    """The name under which a DeviceClass's devices are counted. A ResourceQuota uses the same.

    Where a class mixes MIG profiles on a node, each profile is counted under a name of its own instead.
    """
    return device_class + _CLASS_DOMAIN + (profile or _ALL_DEVICES)


def class_of_resource(resource: str) -> str:
    """Empty for a resource that does not come from DRA."""
    return resource.rpartition(_CLASS_DOMAIN)[0]


def profile_of_resource(resource: str) -> str:
    """Empty unless the resource is one MIG profile of a DeviceClass."""
    return resource.partition(_CLASS_DOMAIN)[2].removesuffix(_ALL_DEVICES)


def is_device(resource: str) -> bool:
    """Whether it is an extended resource, such as a GPU, rather than CPU, memory, disk or huge pages."""
    return "/" in resource


def devices_among(amounts: Mapping[str, int]) -> Counter[str]:
    return Counter({name: amount for name, amount in amounts.items() if amount > 0 and is_device(name)})
