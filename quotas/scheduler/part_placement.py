"""Which GPU a part gets: it *joins* one that its project shares already, or *opens* a free one."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from quotas.scheduler.limits import fits_fixed_bounds, fits_limits, fits_quota_as_sharer
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.state import PoolState
from quotas.scheduler.stranding import MAX_COMPARED, least_stranding_gpu
from quotas.scheduler.work import SchedulingRequest

JoinRule = Callable[[SharedGpu, Size], bool]  # whether a part may join that GPU, with its size as `Size.joining` has it


class GpuPlace(NamedTuple):
    node: str
    gpu_index: int | None  # None opens a GPU
    size: Size  # what the part adds there


class GpuChoices:
    """Where room, quota and holds let a part start now. By default it may use no held room."""

    def __init__(
        self,
        pool: PoolState,
        request: SchedulingRequest,
        size: Size,
        join_rule: JoinRule | None = None,
        open_holds: Collection[int] | None = (),
    ) -> None:
        """It may open a GPU in the room of `open_holds` too. With None, it may open none at all."""
        self.pool = pool
        self.request = request
        self.size = size
        self.open_holds = open_holds or ()
        self._project = pool.branches[request.project]
        self._beside = size.joining().per_worker
        self._join_rule = join_rule
        self.may_open = (
            open_holds is not None and fits_fixed_bounds(pool, request, size) and fits_limits(self._project, size)
        )

    def joinable(self) -> Iterator[SharedGpu]:
        """The fullest first."""
        with_room = self.pool.shared_gpus.with_room_for(self.request.project, self.size)
        return (gpu for gpu, node in with_room if self._beside.fits_in(node.room) and self.may_join(gpu))

    def may_join(self, gpu: SharedGpu) -> bool:
        """Not a GPU that is only kept for nominated work, nor one whose sharers are all stopping."""
        request = self.request
        if gpu.project != request.project or gpu.left < self.size.gpu_part or not (gpu.sharers and gpu.later.gpus):
            return False
        node = self.pool.nodes[gpu.node]
        if not (self._beside.fits_in(node.room) and node.admits(request)):
            return False
        added = gpu.added_by(request, self.size)
        if not fits_quota_as_sharer(self._project, request, added):
            return False
        if self._join_rule:
            return self._join_rule(gpu, self.size.joining(added.load))
        return not takes_held_room(node, request, self.size.joining())

    def added_charge(self, gpu: SharedGpu) -> int:
        """What joining costs in quota, with what it takes of the guarantee if the part cannot be preempted."""
        added = gpu.added_by(self.request, self.size)
        return added.load + added.unpreemptible

    def joining(self, gpu: SharedGpu) -> GpuPlace:
        return GpuPlace(gpu.node, gpu.index, self.size.joining(gpu.added_by(self.request, self.size).load))

    def opening(self) -> GpuPlace | None:
        nodes = find_placement(self.pool, self.request, self.size, self.open_holds) if self.may_open else None
        return GpuPlace(nodes[0], None, self.size) if nodes else None


def choose_gpu(choices: GpuChoices) -> GpuPlace | None:
    """Of the GPUs that cost the least quota, the one that strands least. A node that does not exist yet comes last."""
    nodes = choices.pool.nodes
    free_of_charge = False, 0
    by_rank: dict[tuple[bool, int], list[SharedGpu]] = {}
    for gpu in choices.joinable():
        rank = not nodes[gpu.node].exists, choices.added_charge(gpu)
        by_rank.setdefault(rank, []).append(gpu)
        if rank == free_of_charge and len(by_rank[rank]) == MAX_COMPARED:
            break
    if not by_rank:
        return choices.opening()
    best_rank = min(by_rank)
    opening = None if best_rank == free_of_charge else choices.opening()
    opening_charge = choices.size.charge * (1 if choices.request.preemptible else 2)
    if opening and (not nodes[opening.node].exists, opening_charge) < best_rank:
        return opening
    return choices.joining(least_stranding_gpu(choices.pool, choices.size, by_rank[best_rank][:MAX_COMPARED]))


def takes_held_room(node: NodeState, request: SchedulingRequest, joining: Size) -> bool:
    """Until its holder fits, any of a node's shared GPUs may be one that the holder waits for."""
    hold = node.hold
    if not hold or hold.request.id == request.id:
        return False
    return not (joining.per_worker + hold.size.on_node(hold.nodes, node.name)).fits_in(node.room)
