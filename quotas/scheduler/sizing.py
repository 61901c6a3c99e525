"""A request's default CPU and memory, and the charge that keeps CPU and memory from being a way around quota."""

from collections.abc import Iterable
from functools import cached_property
from math import ceil

from quotas.scheduler.extras import Extras, disk_extras, extras_fit
from quotas.scheduler.gpu_memory import has_memory, part_with_memory
from quotas.scheduler.resources import ResourceRequest, Resources, Size
from quotas.scheduler.slices import DeviceKind, SliceLayout
from turnwell.quantities import GIB, MIB, MIN_MEMORY, WHOLE_GPU, format_count, rounded_gpus

USABLE_PERCENT = 90  # of a node; the rest is a margin for the node's own services
DEFAULT_WITHOUT_GPUS = Resources(cpu=1000, memory=2 * GIB)


def declared_node(gpus: int | None, cpu: int | None, memory: int | None, disk: int | None = None) -> Resources | None:
    """A pool's `node`, with defaults for what it leaves out."""
    if gpus is None and cpu is None and memory is None and disk is None:
        return None
    return Resources(
        gpus=gpus or 0, cpu=cpu or 8000 * (gpus or 1), memory=memory or 64 * GIB * (gpus or 1), extras=disk_extras(disk)
    )


class NodeShapes:
    """The distinct sizes of a pool's nodes, and what follows from them for a request."""

    slices: SliceLayout | None = None
    scale = 1  # how many units make one GPU, which is more than 1 only in a pool with slices

    def __init__(self, capacities: Iterable[Resources], fabric: Extras = (), *, shares_gpus: bool = False) -> None:
        """`fabric` is what every worker of a gang takes beside what it asks for."""
        self._fabric = Resources(extras=fabric)
        self.sizes = sorted({size for size in capacities if size.cpu > 0 and size.memory > 0}, reverse=True)
        self.has_gpus = any(size.gpus for size in self.sizes) or not self.sizes
        self.gpu_memories: list[int] = []  # the distinct sizes of its GPUs that are known, the smallest first
        self.shares_gpus = shares_gpus
        self._size_cache: dict[ResourceRequest, Size] = {}

    @property
    def unit(self) -> str:
        """What quota counts in this pool."""
        return "GPU" if self.has_gpus else "CPU"

    @property
    def largest(self) -> Resources:
        return self.sizes[0] if self.sizes else Resources()

    def units_in(self, resources: Resources) -> int:
        return resources.gpus if self.has_gpus else resources.cpu // 1000

    def shown(self, units: int) -> int | float:
        """An amount of the state, as a reason, a page or a reply gives it: in the pool's `unit`."""
        return units if self.scale == 1 else rounded_gpus(units / self.scale)

    def counted(self, units: int, noun: str = "") -> str:
        """Such as `0.43 GPUs`."""
        return format_count(self.shown(units), noun or self.unit)

    def smallest_gpu_for(self, wanted: ResourceRequest) -> int | None:
        """The memory of the smallest GPU that has the request's `gpu_memory`."""
        fitting = (size for size in self.gpu_memories if has_memory(size, wanted.gpu_memory or 0, wanted.gpu_part))
        return next(fitting, None)

    def resolve(self, wanted: ResourceRequest) -> ResourceRequest:
        """Names the part for a request that is sized by memory. It is enough on every GPU that the request may use."""
        if not (wanted.is_sized_by_memory and wanted.gpu_memory):
            return wanted
        installed = self.smallest_gpu_for(wanted) if self.shares_gpus else None
        part = part_with_memory(installed, wanted.gpu_memory) if installed else wanted.gpu_part
        return wanted._replace(gpu_part=part, is_sized_by_memory=False)

    def size(self, wanted: ResourceRequest) -> Size:
        if wanted.is_sized_by_memory:
            wanted = self.resolve(wanted)
        if wanted not in self._size_cache:
            launcher = self._with_defaults(wanted.launcher) if wanted.launcher else None
            per_worker = self._with_defaults(wanted)
            if wanted.workers > 1:
                per_worker += self._fabric
            size = Size(per_worker, wanted.workers, charge=0, launcher=launcher, gpu_part=wanted.gpu_part)
            self._size_cache[wanted] = size._replace(charge=self._charge_for(size.total))
        return self._size_cache[wanted]

    def slice_for(self, wanted: ResourceRequest) -> DeviceKind | None:
        """The MIG slice or the replica that the request gets, if any."""
        kind = self.slices.kind_in(self.size(wanted).per_worker) if self.slices else None
        return kind if kind and kind.is_slice else None

    def slice_for_whole_gpu(self, wanted: ResourceRequest) -> DeviceKind | None:
        """The slice that a request gets although it asks for a whole GPU, since the pool has none."""
        kind = self.slice_for(wanted) if wanted.gpu_part == WHOLE_GPU and not wanted.is_sized_by_memory else None
        return kind if kind and kind.part < 1 else None

    def part_for(self, wanted: ResourceRequest) -> int:
        """The hundredths of each GPU that the request gets."""
        gpu_slice = self.slice_for(wanted)
        if gpu_slice:
            return max(1, round(gpu_slice.part * WHOLE_GPU))
        return WHOLE_GPU if self.slices else self.resolve(wanted).gpu_part

    def usage_of(self, size: Size) -> float:
        """The GPUs that usage, cost and budgets count. A part counts as more only for whole GPUs' CPU or memory."""
        if not size.is_part:
            return size.charge
        return self._charge_for(size.joining().per_worker) or size.gpu_part / WHOLE_GPU

    def charge_for_sharers(self, sharers: Resources) -> int:
        """The sharers of a GPU are charged like one workload with all their CPU and memory."""
        if not sharers.gpus:
            return 0
        if sharers.cpu < self._two_gpus.cpu and sharers.memory < self._two_gpus.memory:
            return 1
        return self._charge_for(sharers._replace(gpus=1))

    @cached_property
    def _two_gpus(self) -> Resources:
        """Two GPUs' part of a generous node. Less than that is charged as one, which spares a look at every size."""
        parts = [
            Resources(2, 2 * host.cpu // host.gpus, 2 * host.memory // host.gpus) for host in self.sizes if host.gpus
        ]
        return max(parts, key=lambda part: part.cpu * part.memory, default=Resources())

    def is_large(self, size: Size) -> bool:
        """Whether a request needs more room than the smallest charged work leaves behind, and so could starve."""
        if size.charge != 1:
            return size.charge > 1
        smallest = self.size(ResourceRequest(gpus=1 if self.has_gpus else 0))
        worker = size.per_worker
        if size.workers > 1 or not worker.without_extras.fits_in(smallest.per_worker):
            return True
        if not worker.extras:
            return False
        return not any(extras_fit((worker * self.units_in(host)).extras, host.extras) for host in self.sizes)

    @property
    def default_without_gpus(self) -> Resources:
        return self.size(ResourceRequest()).per_worker

    def is_small(self, size: Size) -> bool:
        """Whether no member of a request needs more CPU or memory than the default for work without GPUs."""
        default = self.default_without_gpus
        return all(member.without_extras.fits_in(default) for member in (size.per_worker, size.launcher or default))

    def spare_in(self, room: Resources) -> Resources:
        """What is left of `room` once work of the default size uses as many of its GPUs as it can."""
        for gpus in range(room.gpus, 0, -1):
            default = self.size(ResourceRequest(gpus)).per_worker
            if default.fits_in(room):
                return Resources(cpu=room.cpu - default.cpu, memory=room.memory - default.memory, extras=room.extras)
        return room._replace(gpus=0)

    def _with_defaults(self, wanted: ResourceRequest) -> Resources:
        default = self._default_for(wanted.gpus)
        if wanted.gpu_part < WHOLE_GPU:
            default = _rounded(
                1, default.cpu * wanted.gpu_part // WHOLE_GPU, default.memory * wanted.gpu_part // WHOLE_GPU
            )
        return Resources(
            wanted.gpus,
            cpu=wanted.cpu or default.cpu,
            memory=wanted.memory or default.memory,
            extras=disk_extras(wanted.disk),
        )

    def _default_for(self, gpus: int) -> Resources:
        """The GPUs' part of the leanest node that could run them, so that a default never rules a node out."""
        hosts = [size for size in self.sizes if size.gpus >= gpus]
        if not hosts:
            return DEFAULT_WITHOUT_GPUS
        units_by_host = {host: self.units_in(host) for host in hosts if self.units_in(host)} or dict.fromkeys(hosts, 1)
        percent = max(gpus, 1) * USABLE_PERCENT
        cpu = min(host.cpu * percent // (100 * units) for host, units in units_by_host.items())
        memory = min(host.memory * percent // (100 * units) for host, units in units_by_host.items())
        if not gpus:
            cpu = min(cpu, DEFAULT_WITHOUT_GPUS.cpu)
            memory = min(memory, DEFAULT_WITHOUT_GPUS.memory)
        return _rounded(gpus, cpu, memory)

    def _charge_for(self, total: Resources) -> int:
        """The units asked for or, where CPU or memory is a larger part of a node, that many units, rounded down."""
        charges = []
        for host in self.sizes:
            units = self.units_in(host)
            if units:
                charges.append(max(total.cpu * units // host.cpu, total.memory * units // host.memory))
        asked = total.gpus if self.has_gpus else ceil(total.cpu / 1000)
        return max(asked, min(charges, default=0))  # among unequal nodes, the most generous one sets the charge


def _rounded(gpus: int, cpu: int, memory: int) -> Resources:
    return Resources(gpus, cpu=max(cpu, 1), memory=max(memory // MIB * MIB, MIN_MEMORY))
