"""Default CPU and memory, and the charge that keeps them from being a way around quota."""

from collections.abc import Iterable

from quotas.scheduler.resources import ResourceRequest, Resources, Size
from turnwell.quantities import GIB, MIB, MIN_MEMORY

USABLE_PERCENT = 90  # the rest is a margin for the node's own services
SMALL = Resources(cpu=1000, memory=2 * GIB)


def declared_node(gpus: int | None, cpu: int | None, memory: int | None) -> Resources | None:
    """A pool's `node`, with what it leaves out filled in."""
    if gpus is None and cpu is None and memory is None:
        return None
    return Resources(gpus or 0, cpu or 8000 * (gpus or 1), memory or 64 * GIB * (gpus or 1))


class NodeShapes:
    """The sizes of a pool's nodes."""

    def __init__(self, capacities: Iterable[Resources]) -> None:
        self.sizes = sorted({size for size in capacities if size.cpu > 0 and size.memory > 0}, reverse=True)
        self.has_gpus = any(size.gpus for size in self.sizes) or not self.sizes
        self._known: dict[ResourceRequest, Size] = {}

    @property
    def unit(self) -> str:
        return "GPU" if self.has_gpus else "CPU"

    @property
    def largest(self) -> Resources:
        return self.sizes[0] if self.sizes else Resources()

    def units_in(self, resources: Resources) -> int:
        return resources.gpus if self.has_gpus else resources.cpu // 1000

    def size(self, wanted: ResourceRequest) -> Size:
        if wanted not in self._known:
            size = Size(self._filled(wanted), wanted.workers, 0, wanted.launcher and self._filled(wanted.launcher))
            self._known[wanted] = size._replace(charge=self._charge(size.total))
        return self._known[wanted]

    def is_large(self, size: Size) -> bool:
        """Whether it needs more room than the smallest charged work leaves behind."""
        if size.charge != 1:
            return size.charge > 1
        return size.workers > 1 or not size.per_worker.fits_in(
            self.size(ResourceRequest(int(self.has_gpus))).per_worker
        )

    def _filled(self, wanted: ResourceRequest) -> Resources:
        default = self._default(wanted.gpus)
        return Resources(wanted.gpus, wanted.cpu or default.cpu, wanted.memory or default.memory)

    def _default(self, gpus: int) -> Resources:
        """The part of the leanest node that could run it, so that a default never rules a node out."""
        hosts = [(size, self.units_in(size)) for size in self.sizes if size.gpus >= gpus]
        hosts = [(size, units) for size, units in hosts if units] or [(size, 1) for size, _ in hosts]
        if not hosts:
            return SMALL
        parts = max(gpus, 1) * USABLE_PERCENT
        cpu = min(size.cpu * parts // (100 * units) for size, units in hosts)
        memory = min(size.memory * parts // (100 * units) for size, units in hosts)
        if not gpus:
            cpu, memory = min(cpu, SMALL.cpu), min(memory, SMALL.memory)
        return Resources(gpus, max(cpu, 1), max(memory // MIB * MIB, MIN_MEMORY))

    def _charge(self, total: Resources) -> int:
        by_node = [
            max(total.cpu * units // size.cpu, total.memory * units // size.memory)
            for size in self.sizes
            if (units := self.units_in(size))
        ]
        # Among unequal nodes, the most generous one sets the price.
        asked = total.gpus if self.has_gpus else -(-total.cpu // 1000)
        return max(asked, min(by_node, default=0))


Shapes = NodeShapes  # MOVED
