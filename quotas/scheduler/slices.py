"""MIG slices and time-sliced replicas: devices that are each a fixed part of a GPU.

A pool that has any counts GPUs in a finer unit, so that every device is a whole number of units. Each kind of device,
whole GPUs too, is also an extra of its node, since seven slices do not make a GPU for somebody who needs one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from math import lcm
from typing import NamedTuple

from quotas.scheduler.extras import amount_of, as_extras, device_extra
from quotas.scheduler.resources import NOTHING, Resources, Size
from turnwell.quantities import WHOLE_GPU, format_count, rounded_gpus

MPS_REPLICA = "CUDA MPS replica"


class DeviceKind(NamedTuple):
    """What a pod gets for 1 of a resource. With the defaults, that is a whole GPU."""

    resource: str
    profile: str = ""  # MIG's, such as 3g.40gb
    compute: int = 1  # the profile has this many of the GPU's `compute_per_gpu` slices of compute
    compute_per_gpu: int = 1
    replicas: int = 1  # that share the GPU, or the MIG slice
    memory: int = 0  # its part of the GPU's; 0 if that is unknown, and for a whole GPU
    uses_mps: bool = False  # the replicas run side by side under NVIDIA's MPS daemon, and do not take turns

    @property
    def is_slice(self) -> bool:
        return bool(self.profile) or self.replicas > 1

    @property
    def part(self) -> Fraction:
        return Fraction(self.compute, self.compute_per_gpu * self.replicas)

    @property
    def hundredths(self) -> int:
        """The largest part that a request can name and still get it."""
        return max(1, int(self.part * WHOLE_GPU))

    @property
    def noun(self) -> str:
        if self.replicas > 1:
            return f"{self.profile} {MPS_REPLICA if self.uses_mps else 'time-sliced replica'}".lstrip()
        return f"{self.profile} MIG slice" if self.profile else "whole GPU"

    def __str__(self) -> str:
        """Such as `3g.40gb MIG slice (3/7 of a GPU)`."""
        if not self.is_slice:
            return self.noun
        return f"{self.noun} ({self.part} of a GPU)" if self.part < 1 else f"{self.noun} (all of a GPU)"


NodeDevices = Mapping[str, DeviceKind]  # by resource


class NodeSize(NamedTuple):
    """A node's size for showing, with its slices as their part of a GPU."""

    gpus: int | float
    cpu: int
    memory: int
    disk: int | None = None

    def __str__(self) -> str:
        rest = str(Resources(0, self.cpu, self.memory))
        return f"{format_count(self.gpus, 'GPU')}, {rest}" if self.gpus else rest


class SliceCount(NamedTuple):
    kind: DeviceKind
    amount: int

    def __str__(self) -> str:
        return f"{self.amount} x {self.kind.noun}"


@dataclass(frozen=True)
class SliceLayout:
    """The devices of a pool in which some are slices."""

    resource: str  # the pool's own
    by_node: Mapping[str, NodeDevices]  # with NEW_NODE, where the pool declares the size of its nodes
    _device_cache: dict[DeviceKind, Resources] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def kinds(self) -> list[DeviceKind]:
        """The smallest first."""
        return _smallest_first({kind for devices in self.by_node.values() for kind in devices.values()})

    @cached_property
    def scale(self) -> int:
        """The units in one GPU."""
        return lcm(*[kind.part.denominator for kind in self.kinds])

    def device(self, kind: DeviceKind) -> Resources:
        """What one device is, of its node's resources."""
        if kind not in self._device_cache:
            extra = device_extra(kind.noun, identity=repr(tuple(kind)))
            self._device_cache[kind] = Resources(int(kind.part * self.scale), extras=as_extras({extra: 1}))
        return self._device_cache[kind]

    def counts_in(self, resources: Resources) -> dict[DeviceKind, int]:
        """The devices of a worker, a node or a node's free room, the smallest first."""
        counts = {kind: amount_of(resources.extras, self.device(kind).extras[0][0]) for kind in self.kinds}
        return {kind: count for kind, count in counts.items() if count > 0}

    def kind_in(self, worker: Resources) -> DeviceKind | None:
        """The kind of a worker's devices."""
        return next(iter(self.counts_in(worker)), None)

    def with_devices(self, resources: Resources, node: str, amounts: Mapping[str, int]) -> Resources:
        """`resources` with the node's devices among `amounts` in place of its GPUs."""
        devices = self.by_node.get(node, {})
        counted = (self.device(kind) * amounts.get(resource, 0) for resource, kind in devices.items())
        return sum(counted, resources._replace(gpus=0))

    def held_by(self, size: Size, nodes: Iterable[str], resource: str = "") -> Size:
        """Turns an attempt's size, which counts devices of that resource, into units.

        Like Kubernetes, it goes by what the resource is on the node today. A device that the node no longer has takes
        none of its room, and is charged until its pod has gone.
        """
        resource = resource or self.resource
        count = size.per_worker.gpus
        on_nodes = (self.by_node.get(node, {}).get(resource) for node in nodes)
        kind = next(filter(None, on_nodes), None) if count else None
        devices = self.device(kind) * count if kind else NOTHING
        charged = kind or next((one for one in self.kinds if count and one.resource == resource), self.kinds[0])
        per_worker = size.per_worker._replace(gpus=0) + devices
        return size._replace(per_worker=per_worker, charge=size.charge * self.device(charged).gpus)

    def in_devices(self, size: Size) -> Size:
        """The inverse of `held_by`: the size that an attempt stores."""
        kind = self.kind_in(size.per_worker)
        device = self.device(kind or self.kinds[0])
        count = size.per_worker.gpus // device.gpus
        per_worker = (size.per_worker - device * count)._replace(gpus=count)
        return size._replace(per_worker=per_worker, charge=size.charge // device.gpus)


def gpus_among(devices: NodeDevices, amounts: Mapping[str, int]) -> int | float:
    """The GPUs that those amounts of a node's devices come to, for showing."""
    return rounded_gpus(float(sum(kind.part * amounts.get(resource, 0) for resource, kind in devices.items())))


def slices_in(kinds: Iterable[DeviceKind], amounts: Mapping[str, int]) -> list[SliceCount]:
    offered = (kind for kind in _smallest_first(kinds) if kind.is_slice and amounts.get(kind.resource))
    return [SliceCount(kind, amounts[kind.resource]) for kind in offered]


def _smallest_first(kinds: Iterable[DeviceKind]) -> list[DeviceKind]:
    """Of two with the same part, the one that its holder does not share comes first, and a whole GPU last."""
    return sorted(kinds, key=lambda kind: (kind.part, not kind.is_slice, kind.replicas, kind.memory, kind))
