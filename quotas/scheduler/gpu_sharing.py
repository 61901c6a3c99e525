"""A pool's shared GPUs: it counts their sharers against nodes and quota, numbers them, and finds those with room.

A `sign` of 1 adds a sharer to the totals, and -1 takes it out again.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from itertools import count

from quotas.scheduler.nodes import NodeIndex, NodeState
from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.shared_gpus import Charges, SharedGpu, as_sharer
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import FIRST_UNBOUND_GPU_INDEX, Allocation, Nomination, SchedulingRequest
from turnwell.quantities import WHOLE_GPU

_RoomKey = tuple[int, int, int, SharedGpu]  # the hundredths left later, the node's number, the GPU's index, the GPU


class SharedGpuIndex(dict[tuple[int, str, int], SharedGpu]):
    """By project, node and index. A GPU is here for as long as work runs on it, or room is kept on it."""

    def __init__(self, nodes: NodeIndex, branches: Mapping[int, QuotaTreeNode], shapes: NodeShapes) -> None:
        super().__init__()
        self._nodes = nodes
        self._branches = branches
        self._shapes = shapes
        self._by_room: dict[int, list[_RoomKey]] = {}  # by project
        self._unbound_indexes: dict[int, int] = {}  # how many GPUs have each of these

    def at(self, project: int, node: str, index: int) -> SharedGpu:
        """An empty one, if the project shares no such GPU."""
        return self.get((project, node, index)) or SharedGpu(project, node, index, self._shapes)

    def with_room_for(self, project: int, size: Size) -> Iterator[tuple[SharedGpu, NodeState]]:
        """The project's GPUs that will stay shared and have that part left later, the fullest first."""
        keys = self._by_room.get(project, [])
        for position in range(bisect_left(keys, (size.gpu_part,)), len(keys)):
            gpu = keys[position][3]
            yield gpu, self._nodes[gpu.node]

    def index_for(self, project: int, node_name: str, wanted: int | None = None) -> int:
        """`wanted`, unless another GPU has it. Otherwise the lowest that no shared GPU of the node has."""
        node = self._nodes.get(node_name)
        gpus = node.shared_gpus if node else ()
        if wanted is not None:
            is_taken = wanted in self._unbound_indexes or any(gpu.index == wanted for gpu in gpus)
            if not is_taken or (project, node_name, wanted) in self:
                return wanted
        if node and node.exists:
            taken = {gpu.index for gpu in gpus}
            return next(index for index in count() if index not in taken)
        return next(index for index in count(FIRST_UNBOUND_GPU_INDEX) if index not in self._unbound_indexes)

    def count_allocation(self, allocation: Allocation, sign: int) -> Resources:
        """Returns what it has added to the use of a node that takes no work."""
        request = allocation.request
        assert allocation.gpu_index is not None
        gpu = allocation.gpu = self.at(request.project, allocation.nodes[0], allocation.gpu_index)
        taken = self._count(gpu, request, allocation.size, sign, is_now=True, is_later=not allocation.stopping)
        node = self._nodes.get(gpu.node)
        for allocations in (gpu.sharers, node.allocations) if node else (gpu.sharers,):
            if sign > 0:
                allocations[request.id] = allocation
            else:
                del allocations[request.id]
        if allocation.moves_to and allocation.moves_to_gpu is not None:
            destination = self.at(request.project, allocation.moves_to[0], allocation.moves_to_gpu)
            self._count(destination, request, allocation.size, sign, is_now=False, is_later=True)
        if not allocation.stopping or allocation.moves_to:
            self._count_person(request, allocation.size, sign)
        return taken if node and not node.usable else NOTHING

    def count_nomination(self, nomination: Nomination, sign: int) -> None:
        request = nomination.request
        assert nomination.gpu_index is not None
        gpu = self.at(request.project, nomination.nodes[0], nomination.gpu_index)
        self._count(gpu, request, nomination.size, sign, is_now=False, is_later=True)
        self._count_person(request, nomination.size, sign)

    def _count_person(self, request: SchedulingRequest, size: Size, sign: int) -> None:
        if request.project in self._branches:
            self._branches[request.project].add_person_load(request.person, size.weight * sign)

    def _count(
        self, gpu: SharedGpu, request: SchedulingRequest, size: Size, sign: int, *, is_now: bool, is_later: bool
    ) -> Resources:
        """Returns what it has taken of the node now."""
        node = self._nodes.get(gpu.node)
        was_taken = gpu.now.gpus > 0
        was_taken_later = gpu.later.gpus > 0
        self._count_room(gpu, node, -1)
        change = as_sharer(size) * sign
        if is_now:
            gpu.now += change
        if is_later:
            gpu.later += change
        if not request.preemptible:
            gpu.unpreemptible += change
        self._count_room(gpu, node, 1)
        self._update_charges(gpu)
        if (was_taken or was_taken_later) != (gpu.now.gpus > 0 or gpu.later.gpus > 0):
            self._count_gpu(gpu, node, sign)

        beside = size.per_worker * sign
        taken = beside._replace(gpus=(gpu.now.gpus > 0) - was_taken) if is_now else NOTHING
        taken_later = beside._replace(gpus=(gpu.later.gpus > 0) - was_taken_later) if is_later else NOTHING
        if node:  # a node can leave the pool while it runs work
            self._nodes.adjust(node, taken * -1, taken_later * -1)
        return taken

    def _count_room(self, gpu: SharedGpu, node: NodeState | None, sign: int) -> None:
        if not (node and node.usable and gpu.later.gpus):
            return
        keys = self._by_room.setdefault(gpu.project, [])
        key = WHOLE_GPU - gpu.later.gpus, node.number, gpu.index
        if sign > 0:
            insort(keys, (*key, gpu))
        else:
            del keys[bisect_left(keys, key)]

    def _update_charges(self, gpu: SharedGpu) -> None:
        before = gpu.charges
        gpu.charges = after = Charges(*map(self._shapes.charge_for_sharers, (gpu.now, gpu.later, gpu.unpreemptible)))
        if after != before and gpu.project in self._branches:
            for branch in self._branches[gpu.project].chain:
                branch.used += after.used - before.used
                branch.load += after.load - before.load
                branch.unpreemptible += after.unpreemptible - before.unpreemptible

    def _count_gpu(self, gpu: SharedGpu, node: NodeState | None, sign: int) -> None:
        for owner in node, self._branches.get(gpu.project):
            if owner and sign > 0:
                owner.shared_gpus[gpu] = None
            elif owner:
                del owner.shared_gpus[gpu]
        if sign > 0:
            self[gpu.project, gpu.node, gpu.index] = gpu
        else:
            del self[gpu.project, gpu.node, gpu.index]
        if gpu.index >= FIRST_UNBOUND_GPU_INDEX:
            users = self._unbound_indexes.pop(gpu.index, 0) + sign
            if users:
                self._unbound_indexes[gpu.index] = users
