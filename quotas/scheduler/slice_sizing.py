"""Which slice a request gets in a pool that has MIG slices or replicas, and what it is charged."""

from collections.abc import Iterable

from quotas.scheduler.extras import Extras, disk_extras
from quotas.scheduler.resources import NOTHING, ResourceRequest, Resources, Size
from quotas.scheduler.sizing import DEFAULT_WITHOUT_GPUS, NodeShapes
from quotas.scheduler.slices import DeviceKind, SliceLayout
from turnwell.quantities import WHOLE_GPU, as_gpus, format_memory_rounded


class SlicedShapes(NodeShapes):
    """A request names GPUs, while a `Size` is in the layout's units."""

    slices: SliceLayout

    def __init__(self, capacities: Iterable[Resources], fabric: Extras, slices: SliceLayout) -> None:
        super().__init__(capacities, fabric)
        self.slices = slices
        self.scale = slices.scale
        self._smallest = slices.device(slices.kinds[0])
        self._defaults: dict[int, Resources] = {}

    def size(self, wanted: ResourceRequest) -> Size:
        if wanted not in self._size_cache:
            device = self.slices.device(self._nearest_kind(wanted)) if wanted.gpus else NOTHING
            per_worker = self._member(wanted, device * wanted.gpus)
            if wanted.workers > 1:
                per_worker += self._fabric
            launcher = self._member(wanted.launcher, NOTHING) if wanted.launcher else None
            size = Size(per_worker, wanted.workers, charge=0, launcher=launcher)
            step = device.gpus or self._smallest.gpus  # a charge is rounded down to whole devices
            self._size_cache[wanted] = size._replace(charge=self._charge_for(size.total) // step * step)
        return self._size_cache[wanted]

    def usage_of(self, size: Size) -> float:
        return size.charge / self.scale

    def is_large(self, size: Size) -> bool:
        if size.charge != self._smallest.gpus:
            return size.charge > self._smallest.gpus
        default = self._default_for(self._smallest.gpus)
        return size.workers > 1 or bool(size.per_worker.disk) or not size.per_worker.without_extras.fits_in(default)

    def spare_in(self, room: Resources) -> Resources:
        for units in range(room.gpus, 0, -self._smallest.gpus):
            default = self._default_for(units)
            if default.fits_in(room):
                return Resources(cpu=room.cpu - default.cpu, memory=room.memory - default.memory, extras=room.extras)
        return room._replace(gpus=0)

    def refusal(self, wanted: ResourceRequest, pool_name: str) -> tuple[str, str] | None:
        """If no device here gives what the request asks for: the field, and why, with what would work."""
        if not wanted.gpus:
            return None
        kind = self._kind_for(wanted)
        if kind:
            device = self.slices.device(kind)
            most = max((device.copies_in(host) for host in self.sizes), default=0)
            if wanted.gpus <= max(most, 1):
                return None
            offer = f"Nodes in {pool_name} have at most {most} whole GPU{'s' * (most != 1)}, not {wanted.gpus}."
            return "resources.gpus", f"{offer} Ask for {most} or fewer, or use several workers."
        largest = self.slices.kinds[-1]
        only_slices = f"{pool_name} has only slices of GPUs, and a worker can use only one."
        if wanted.gpus > 1:
            return "resources.gpus", (
                f"{only_slices} Ask for `gpus: {as_gpus(largest.hundredths)}` to get a {largest}, "
                "use several workers with `gpus: 1` to get one each, or choose a pool with whole GPUs."
            )
        if not self._kind_for(wanted._replace(gpu_memory=None)):
            return "resources.gpus", (
                f"{only_slices} The largest is a {largest}, which is less than {as_gpus(wanted.gpu_part)}. "
                f"Ask for {as_gpus(largest.hundredths)} or less, or choose a pool with whole GPUs."
            )
        most = max(kind.memory for kind in self.slices.kinds)
        if not most:
            advice = "Ask for a part of a GPU instead, or ask an administrator to set the pool's gpu_memory."
            return "resources.gpu_memory", f"The nodes of {pool_name} do not say how much memory a slice has. {advice}"
        return "resources.gpu_memory", (
            f"{only_slices} None has more than {format_memory_rounded(most)} of GPU memory. "
            "Ask for that or less, or choose a pool with whole GPUs."
        )

    def _kind_for(self, wanted: ResourceRequest) -> DeviceKind | None:
        """Whether whole GPUs have enough memory is judged node by node, as in any other pool."""
        kinds = [
            kind
            for kind in self.slices.kinds
            if not kind.is_slice or (wanted.gpus == 1 and kind.memory >= (wanted.gpu_memory or 0))
        ]
        if wanted.is_sized_by_memory:
            return next(iter(kinds), None)
        if wanted.gpu_part < WHOLE_GPU:
            return next((kind for kind in kinds if kind.part * WHOLE_GPU >= wanted.gpu_part), None)
        if kinds and kinds[-1].is_slice:  # no GPU is whole here, so 1 means 1 of the pool's own resource
            kinds = [kind for kind in kinds if kind.resource == self.slices.resource] or kinds
        return kinds[-1] if kinds else None

    def _nearest_kind(self, wanted: ResourceRequest) -> DeviceKind:
        """A request that is refused still has a size, for the pages that sum up the queue."""
        return self._kind_for(wanted) or self.slices.kinds[-1]

    def _member(self, wanted: ResourceRequest, devices: Resources) -> Resources:
        default = self._default_for(devices.gpus)
        return devices + Resources(
            cpu=wanted.cpu or default.cpu, memory=wanted.memory or default.memory, extras=disk_extras(wanted.disk)
        )

    def _default_for(self, gpus: int) -> Resources:
        """Work without GPUs gets no more than the smallest slice does."""
        if gpus not in self._defaults:
            default = super()._default_for(gpus or self._smallest.gpus)
            self._defaults[gpus] = default if gpus else default.at_most(DEFAULT_WITHOUT_GPUS)
        return self._defaults[gpus]
