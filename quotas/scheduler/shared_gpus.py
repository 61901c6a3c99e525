"""A GPU that workloads of one project share. It is taken, and charged, from its first sharer until its last has gone.

Sums over sharers are `Resources` whose `gpus` are hundredths.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.work import Allocation, SchedulingRequest
from turnwell.quantities import WHOLE_GPU


class Charges(NamedTuple):
    """Amounts of the three totals of these names that a branch keeps."""

    used: int = 0
    load: int = 0
    unpreemptible: int = 0


def as_sharer(size: Size) -> Resources:
    """What a part adds to the sums of its GPU."""
    return Resources(size.gpu_part, size.per_worker.cpu, size.per_worker.memory)


@dataclass(slots=True, eq=False)
class SharedGpu:
    """Like a node's room, its sums are kept for now and for later."""

    project: int
    node: str
    index: int
    shapes: NodeShapes = field(repr=False)

    sharers: dict[int, Allocation] = field(default_factory=dict, repr=False)  # also those that are stopping
    now: Resources = NOTHING
    later: Resources = NOTHING  # once stopping work has gone, and nominated and moved work has started
    unpreemptible: Resources = NOTHING  # running or nominated
    charges: Charges = field(default_factory=Charges)

    @property
    def left(self) -> int:
        """The hundredths that new work may take."""
        return WHOLE_GPU - max(self.now.gpus, self.later.gpus)

    @property
    def staying(self) -> list[Allocation]:
        return [sharer for sharer in self.sharers.values() if not sharer.stopping]

    def added_by(self, request: SchedulingRequest, size: Size) -> Charges:
        """What the project would be charged for one more sharer: as a rule, nothing unless it is the first."""
        charge_for = self.shapes.charge_for_sharers
        more = as_sharer(size)
        used = charge_for(self.now + more) - self.charges.used
        load = used if self.now == self.later else charge_for(self.later + more) - self.charges.load
        if request.preemptible:
            return Charges(used, load)
        return Charges(used, load, charge_for(self.unpreemptible + more) - self.charges.unpreemptible)

    def later_without(self, sharers: Iterable[Allocation]) -> Resources:
        return self.later - sum((as_sharer(sharer.size) for sharer in sharers), NOTHING)


class Departures:
    """Tells what allocations free when they end one after another. Of a GPU's sharers, only the last frees it."""

    def __init__(self) -> None:
        self._remaining: dict[SharedGpu, Resources] = {}

    def freed_by(self, allocation: Allocation) -> Size:
        """For an allocation that is not stopping."""
        gpu = allocation.gpu
        if not gpu:
            return allocation.size
        before = self._remaining.get(gpu, gpu.later)
        after = self._remaining[gpu] = before - as_sharer(allocation.size)
        relief = gpu.shapes.charge_for_sharers(before) - gpu.shapes.charge_for_sharers(after)
        return allocation.size.joining(relief) if after.gpus else allocation.size._replace(charge=relief)


def charge_of(allocations: Iterable[Allocation]) -> int:
    """What these would be charged if nothing else ran."""
    charge = 0
    sums: dict[SharedGpu, Resources] = {}
    for allocation in allocations:
        if allocation.gpu:
            sums[allocation.gpu] = sums.get(allocation.gpu, NOTHING) + as_sharer(allocation.size)
        else:
            charge += allocation.size.charge
    return charge + sum([gpu.shapes.charge_for_sharers(sharers) for gpu, sharers in sums.items()])


def relief_from(allocations: Iterable[Allocation]) -> int:
    """By how much the load falls when all of these stop."""
    departures = Departures()
    return sum([(departures.freed_by(work) if work.gpu else work.size).charge for work in allocations])


def as_one_allocation(sharers: list[Allocation], *, frees_gpu: bool = True) -> Allocation:
    """Some sharers of one GPU as a single victim, of the size that they free together. The first stands for them all.

    Without `frees_gpu`, somebody is about to take their place, so neither the GPU nor its charge comes free.
    """
    first = sharers[0]
    gpu = first.gpu
    assert gpu
    if len(sharers) == 1 and frees_gpu and gpu.later.gpus == first.size.gpu_part:
        return Allocation(
            first.request, first.size._replace(charge=gpu.charges.load), first.nodes, first.started_at, sharers=(first,)
        )
    remaining = gpu.later_without(sharers)
    freed = sum((sharer.size.per_worker for sharer in sharers), NOTHING)
    size = Size(
        freed._replace(gpus=int(frees_gpu and not remaining.gpus)),
        workers=1,
        charge=gpu.charges.load - gpu.shapes.charge_for_sharers(remaining) if frees_gpu else 0,
        gpu_part=gpu.later.gpus - remaining.gpus,
    )
    avoid = first.request.avoid.union(*[sharer.request.avoid for sharer in sharers])
    started_at = max(sharer.started_at for sharer in sharers)
    return Allocation(first.request._replace(avoid=avoid), size, first.nodes, started_at, sharers=tuple(sharers))
