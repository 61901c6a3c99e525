"""A pool as the scheduler sees it. The state is updated in place as work arrives, starts and ends.

Where a private method takes a `sign`, 1 adds something to the totals and -1 takes it out again.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from math import inf
from typing import TypeVar

from quotas.scheduler.extras import DISK, UNLIMITED, Extras, amount_of, as_extras
from quotas.scheduler.gpu_sharing import SharedGpuIndex
from quotas.scheduler.mix import WorkMix
from quotas.scheduler.nodes import NodeIndex, NodeState
from quotas.scheduler.part_demand import demand_of_parts
from quotas.scheduler.resources import NOTHING, ResourceRequest, Resources, Size
from quotas.scheduler.shared_gpus import charge_of
from quotas.scheduler.shares import compute_fair_shares, fit_guarantees
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.slice_sizing import SlicedShapes
from quotas.scheduler.slices import SliceLayout
from quotas.scheduler.topology import Topology
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import (
    NEW_NODE,
    Allocation,
    EquivalenceClass,
    Hold,
    Nomination,
    SchedulingRequest,
    insert_by_age,
    remove_by_age,
)

DEFAULT_HOLD_AFTER_SECONDS = 600

_Key = TypeVar("_Key")


@dataclass(frozen=True, slots=True)
class SchedulingRules:
    """What an administrator sets on a pool."""

    node: Resources | None = None  # the declared size: of nodes to come, and of all while none is known
    max_nodes: int | None = None  # set where the pool autoscales
    uncharged_cpu: int | None = None
    uncharged_memory: int | None = None
    min_runtime: float = 0
    hold_after: float = DEFAULT_HOLD_AFTER_SECONDS
    half_life: float = 0  # of what branches have borrowed; with 0, the past does not count
    fabric: Extras = ()  # what every worker of a gang takes of its node
    gpu_sharing: bool = False
    gpu_memory: int = 0  # of each GPU, where its node does not say; 0 if unknown
    topology: tuple[str, ...] = ()  # the label keys of the network's levels, the widest first
    slices: SliceLayout | None = None  # with it, GPUs and quotas are in the units of that layout


class PoolState:
    """Nodes, quotas, allocations and the queue. All work is keyed by the id of its request."""

    def __init__(
        self,
        name: str,
        nodes: Iterable[NodeState],
        branches: Mapping[int, QuotaTreeNode],
        rules: SchedulingRules | None = None,
    ) -> None:
        """Of two branches, the one with the lower key is older."""
        self.name = name
        self.branches = branches
        self.rules = rules or SchedulingRules()
        existing = list(nodes)
        new_node = _size_of_new_nodes(existing, self.rules)
        self.nodes = NodeIndex(_with_nodes_to_come(existing, new_node, self.rules.max_nodes))
        self.topology = Topology(self.rules.topology, self.nodes)
        self.unhealthy_nodes = [node for node in self.nodes.values() if node.usable and node.unhealthy != NOTHING]
        capacities = [node.capacity for node in self.nodes.values()]
        if new_node:
            capacities.append(new_node)
        if self.rules.slices:
            self.shapes: NodeShapes = SlicedShapes(capacities, self.rules.fabric, self.rules.slices)
        else:
            self.shapes = NodeShapes(capacities, self.rules.fabric, shares_gpus=self.rules.gpu_sharing)
        self.shapes.gpu_memories = _fill_in_gpu_memory(self.nodes.values(), self.rules.gpu_memory)
        self.uncharged_cap = Resources(
            cpu=self.rules.uncharged_cpu or self.shapes.largest.cpu,
            memory=self.rules.uncharged_memory or self.shapes.largest.memory,
        )
        self.shared_gpus = SharedGpuIndex(self.nodes, branches, self.shapes)
        self.mix = WorkMix(self.shapes)
        self.root = QuotaTreeNode(name)
        for key in sorted(branches):
            parent = branches[key].parent or self.root
            parent.children.append(branches[key])

        self.running: dict[int, Allocation] = {}
        self.queue: dict[int, SchedulingRequest] = {}  # with the requests that have a nomination or a hold
        self.nominations: dict[int, Nomination] = {}
        self.holds: dict[int, Hold] = {}
        self.orphans: dict[int, Allocation] = {}  # preemptible work of projects whose quota was taken away
        self.uncharged_work: dict[int, Allocation] = {}  # that is preemptible, and not stopping yet
        self.last_started: dict[tuple[int, int], float] = {}  # by project and person; missing means never
        self.waiting_projects: dict[int, QuotaTreeNode] = {}  # those with a queued request that is not nominated
        self._with_queued_parts: dict[int, QuotaTreeNode] = {}
        # Caches that `prospects.py` fills: the sizes that no node has room for, with the project where it is a part,
        # and a time before which no preemptible work that is running has started.
        self.without_room: set[tuple[Size, int | None]] = set()
        self.earliest_start = -inf
        self.guest_count = 0
        self.queued_with_time_limit = 0
        self.running_with_time_limit = 0
        self._offered = sum(max(0, self.shapes.units_in(node.offered)) for node in self.nodes.values() if node.usable)
        self._used_on_unusable_nodes = NOTHING
        self._guarantees_fitted_to: int | None = None
        self._shares_are_stale = True
        self._has_spare_room: bool | None = None

    @property
    def capacity(self) -> int:
        """What there is to share out. Unusable nodes and unhealthy GPUs count only for what still runs on them."""
        capacity = self._offered + self.shapes.units_in(self._used_on_unusable_nodes)
        for node in self.unhealthy_nodes:
            used = node.offered.gpus - node.free.gpus
            capacity += min(node.unhealthy.gpus, max(0, used - max(0, node.offered.gpus)))
        return capacity

    @property
    def healthy_capacity(self) -> int:
        """The `capacity` once all GPUs are healthy again. Quota is given out of this."""
        regained = (
            max(0, node.offered.gpus + node.unhealthy.gpus) - max(0, node.offered.gpus) for node in self.unhealthy_nodes
        )
        return self._offered + self.shapes.units_in(self._used_on_unusable_nodes) + sum(regained)

    @property
    def unhealthy_gpus(self) -> int:
        """On the nodes that could otherwise take work."""
        return sum(node.unhealthy.gpus for node in self.unhealthy_nodes)

    @property
    def promised(self) -> int:
        return sum(branch.promised for branch in self.root.children)

    @property
    def used(self) -> int:
        """The charge of all allocations, also those of projects that have lost their quota."""
        return charge_of(self.running.values())

    @property
    def has_spare_room(self) -> bool:
        """Whether any node could run work without GPUs, of the default size, beside work on all its GPUs."""
        if self._has_spare_room is None:
            offers = {node.offered for node in self.nodes.values() if node.usable}
            default = self.shapes.default_without_gpus
            self._has_spare_room = any(default.fits_in(self.shapes.spare_in(offer)) for offer in offers)
        return self._has_spare_room

    def is_large(self, size: Size) -> bool:
        """Whether smaller work could starve it. Parts could keep every GPU shared, and so starve any work with GPUs."""
        return (self.rules.gpu_sharing and size.gpus > 0) or self.shapes.is_large(size)

    def change_offer(self, name: str, offered: Resources) -> None:
        """Sets what a node offers, after other people's pods have come or gone."""
        node = self.nodes[name]
        if node.usable:
            self._offered += max(0, self.shapes.units_in(offered)) - max(0, self.shapes.units_in(node.offered))
        change = offered - node.offered
        node.offered = offered
        self.nodes.adjust(node, change, change)
        self._has_spare_room = None
        self._shares_are_stale = True
        self.without_room.clear()

    def update_guarantees(self) -> None:
        capacity = self.capacity
        if self._guarantees_fitted_to != capacity:
            self._guarantees_fitted_to = capacity
            self._shares_are_stale = True
            fit_guarantees(self.root.children, available=capacity, promised=self.promised)

    def update_shares(self, *, force: bool = False) -> None:
        """Call this before reading a branch's `share`. It costs nothing while demand has not changed."""
        if self._shares_are_stale or force:
            self.update_guarantees()
            for key, project in self._with_queued_parts.items():
                demand = demand_of_parts(self.shared_gpus, self.shapes, key, project.queued_parts)
                project.queued += demand - project.queued_for_parts
                project.queued_for_parts = demand
            compute_fair_shares(self.root, self.capacity)
            self._shares_are_stale = False

    def recount_parts(self) -> None:
        """Unlike other work, parts change their project's demand as they start and stop, since it depends on where."""
        if self.shared_gpus or self._with_queued_parts:
            self._shares_are_stale = True

    def add_demand(self, project_key: int, size: Size, sign: int = 1) -> None:
        """Counts a waiting request. A part is in its project's `queued` only after `update_shares`."""
        project = self.branches[project_key]
        self._shares_are_stale = True
        if not size.is_part:
            project.queued += size.charge * sign
            return
        _add_to_count(project.queued_parts, size, sign)
        self._with_queued_parts[project_key] = project
        if not project.queued_parts:
            del self._with_queued_parts[project_key]
            project.queued -= project.queued_for_parts
            project.queued_for_parts = 0

    def enqueue(self, request: SchedulingRequest) -> None:
        """The request must be one that could start some day: see `unschedulable_reason`."""
        self.queue[request.id] = request
        self._count_demand(request, 1)
        self._join_class(request)

    def dequeue(self, request_id: int) -> None:
        if request_id in self.nominations:
            self.drop_nomination(request_id)
        if request_id in self.holds:
            self.drop_hold(request_id)
        request = self.queue.pop(request_id)
        self._leave_class(request)
        self._count_demand(request, -1)

    def start(
        self, request: SchedulingRequest, size: Size, nodes: tuple[str, ...], now: float, gpu_index: int | None = None
    ) -> Allocation:
        """Here and below, a part without a `gpu_index` opens a GPU."""
        # Demand is what runs plus what waits, so a start leaves the shares as they are. Only a guest was no demand yet.
        shares_are_stale = self._shares_are_stale or request.guest
        self.dequeue(request.id)
        if self.topology.applies_to(size):
            nodes = self.topology.in_network_order(nodes, size)
        allocation = Allocation(request, size, nodes, now, now + request.time_left)
        if size.is_part:
            allocation.size = self.shapes.size(request.wanted)
            allocation.gpu_index = self.shared_gpus.index_for(request.project, nodes[0], gpu_index)
        self.add_allocation(allocation)
        self.last_started[request.project, request.person] = now
        self._shares_are_stale = shares_are_stale
        return allocation

    def add_allocation(self, allocation: Allocation) -> None:
        self.running[allocation.request.id] = allocation
        if allocation.started_at < self.earliest_start:
            self.earliest_start = allocation.started_at
        self._count_allocation(allocation, 1)

    def add_unmanaged_pod(self, project: int, node: str, taken: Resources) -> None:
        """Adds a pod that somebody else has started in the project's namespace. It is charged, and never stopped."""
        unused_id = -1 - len(self.running)
        wanted = ResourceRequest(taken.gpus, taken.cpu, taken.memory)
        request = SchedulingRequest(unused_id, project, wanted, preemptible=False)
        self.add_allocation(Allocation(request, Size(taken, workers=1, charge=taken.gpus), (node,)))
        for branch in self.branches[project].chain:
            branch.unmanaged += taken.gpus

    def add_usage_totals(self, taken: Mapping[str, Resources], charges: Iterable[tuple[int, int, bool]]) -> None:
        """Adds running work as sums. The state then lacks the allocations, so it can be read but not scheduled.

        `taken` is by node. `charges` has a project, its charge, and whether that work is preemptible.
        """
        for name in taken.keys() & self.nodes.keys():
            node = self.nodes[name]
            change = taken[name] * -1
            self.nodes.adjust(node, change, change)
            if not node.usable:
                self._used_on_unusable_nodes -= change
        for project, charge, is_preemptible in charges:
            if project not in self.branches:
                continue
            for branch in self.branches[project].chain:
                branch.used += charge
                branch.load += charge
                if not is_preemptible:
                    branch.unpreemptible += charge

    def release(self, request_id: int) -> Allocation:
        allocation = self.running.pop(request_id)
        self.without_room.clear()
        self._count_allocation(allocation, -1)
        for hold in self.holds.values():
            hold.backfilled.discard(request_id)
        return allocation

    def stop(self, allocation: Allocation, now: float) -> None:
        """Marks the allocation as stopping. It stays charged, and stays on its nodes, until it is released."""
        shares_are_stale = self._shares_are_stale
        self._count_allocation(allocation, -1)
        allocation.stopping = True
        allocation.ends_by = now + allocation.grace_period
        self._count_allocation(allocation, 1)
        self._shares_are_stale = shares_are_stale

    def add_destination(self, allocation: Allocation, nodes: tuple[str, ...], gpu_index: int | None = None) -> None:
        """Turns a stop into a move: the allocation's quota, and room on those nodes, are kept for it."""
        shares_are_stale = self._shares_are_stale
        self._count_allocation(allocation, -1)
        allocation.moves_to = nodes
        if allocation.gpu:
            allocation.moves_to_gpu = self.shared_gpus.index_for(allocation.request.project, nodes[0], gpu_index)
        self._count_allocation(allocation, 1)
        self._shares_are_stale = shares_are_stale

    def add_nomination(
        self,
        request_id: int,
        nodes: tuple[str, ...],
        backfilled_holds: Iterable[int] = (),
        gpu_index: int | None = None,
    ) -> None:
        if request_id in self.holds:
            self.drop_hold(request_id)
        request = self.queue[request_id]
        self._leave_class(request)
        nomination = Nomination(request, self.shapes.size(request.wanted), nodes, frozenset(backfilled_holds))
        if nomination.size.is_part:
            nomination.gpu_index = self.shared_gpus.index_for(request.project, nodes[0], gpu_index)
        self.nominations[request_id] = nomination
        self._count_nomination(nomination, 1)

    def drop_nomination(self, request_id: int) -> None:
        nomination = self.nominations.pop(request_id)
        self.without_room.clear()
        self._count_nomination(nomination, -1)
        self._join_class(nomination.request)

    def add_hold(
        self, request_id: int, nodes: tuple[str, ...], backfilled: Iterable[int] = (), granted_at: float | None = None
    ) -> None:
        """A project has one hold at most, and so has a node."""
        request = self.queue[request_id]
        if granted_at is None:
            granted_at = request.since
        hold = Hold(request, self.shapes.size(request.wanted), nodes, set(backfilled), granted_at)
        self._leave_class(request)
        self.holds[request_id] = hold
        self._join_class(request)
        self.branches[request.project].hold = hold
        for name in nodes:
            self.nodes[name].hold = hold

    def drop_hold(self, request_id: int) -> None:
        hold = self.holds[request_id]
        self._leave_class(hold.request)
        del self.holds[request_id]
        self._join_class(hold.request)
        self.branches[hold.request.project].hold = None
        for name in hold.nodes:
            self.nodes[name].hold = None

    def class_of(self, request: SchedulingRequest) -> EquivalenceClass:
        """The request must be queued, and not nominated."""
        return self.branches[request.project].equivalence_classes[self._equivalence_key(request)]

    def _equivalence_key(self, request: SchedulingRequest) -> Hashable:
        """A holder may use its held nodes while its peers may not, so it is in a class of its own."""
        if request.id in self.holds:
            return request.id
        return (
            request.wanted,
            request.priority,
            request.preemptible,
            request.avoid,
            request.guest,
            request.often_preempted,
        )

    def _join_class(self, request: SchedulingRequest) -> None:
        project = self.branches[request.project]
        self.waiting_projects[request.project] = project
        key = self._equivalence_key(request)
        peers = project.equivalence_classes.get(key)
        if not peers:
            size = self.shapes.size(request.wanted)
            peers = EquivalenceClass(size, self.is_large(size))
            project.equivalence_classes[key] = peers
        project.forget_queue_bounds()
        insert_by_age(peers.requests, request)
        insert_by_age(peers.by_person.setdefault(request.person, []), request)

    def _leave_class(self, request: SchedulingRequest) -> None:
        project = self.branches[request.project]
        classes = project.equivalence_classes
        key = self._equivalence_key(request)
        peers = classes[key]
        own_requests = peers.by_person[request.person]
        remove_by_age(peers.requests, request)
        remove_by_age(own_requests, request)
        project.forget_queue_bounds()
        if not own_requests:
            del peers.by_person[request.person]
        if not peers.requests:
            del classes[key]
            if not classes:
                del self.waiting_projects[request.project]

    def _count_demand(self, request: SchedulingRequest, sign: int) -> None:
        if request.time_left < inf:
            self.queued_with_time_limit += sign
        size = self.shapes.size(request.wanted)
        self.mix.count(size, sign)
        if request.guest:
            self.guest_count += sign
        else:
            self.add_demand(request.project, size, sign)

    def _count_nomination(self, nomination: Nomination, sign: int) -> None:
        if nomination.gpu_index is not None:
            self.shared_gpus.count_nomination(nomination, sign)
            return
        self._keep_room(nomination, nomination.nodes, sign)
        self._count_pinned(nomination, sign)
        self._charge(nomination.request, nomination.size, sign, used_sign=0, load_sign=sign)

    def _keep_room(self, work: Allocation | Nomination, nodes: tuple[str, ...], sign: int) -> None:
        for name, taken in work.size.members(nodes):
            if name in self.nodes:
                self.nodes.adjust(self.nodes[name], NOTHING, taken * -sign)
                if work.request.preemptible and not work.size.charge:
                    self.nodes[name].kept_for_uncharged += taken * sign

    def _count_pinned(self, work: Allocation | Nomination, sign: int) -> None:
        if work.size.charge or work.request.preemptible:
            return
        for name, taken in work.size.members(work.nodes):
            if name in self.nodes:
                self.nodes[name].pinned += taken * sign

    def _count_allocation(self, allocation: Allocation, sign: int) -> None:
        request = allocation.request
        self.mix.count(allocation.size, sign)
        self._shares_are_stale = True
        if request.time_left < inf or allocation.stopping:
            self.running_with_time_limit += sign
        project = self.branches.get(request.project)
        if request.preemptible and not allocation.stopping:
            self._count_preemptible(allocation, project, sign)
        if allocation.gpu_index is not None:
            self._used_on_unusable_nodes += self.shared_gpus.count_allocation(allocation, sign)
            return
        for name, taken in allocation.size.members(allocation.nodes):
            node = self.nodes.get(name)
            if not node:  # a node can leave the pool while it runs work
                continue
            change = taken * -sign
            self.nodes.adjust(node, change, NOTHING if allocation.stopping else change)
            if not node.usable:
                self._used_on_unusable_nodes -= change
            if sign > 0:
                node.allocations[request.id] = allocation
            else:
                node.allocations.pop(request.id, None)
        if allocation.moves_to:
            self._keep_room(allocation, allocation.moves_to, sign)
        if not allocation.stopping:
            self._count_pinned(allocation, sign)
        if project:
            is_leaving = allocation.stopping and not allocation.moves_to
            self._charge(request, allocation.size, sign, used_sign=sign, load_sign=0 if is_leaving else sign)

    def _count_preemptible(self, allocation: Allocation, project: QuotaTreeNode | None, sign: int) -> None:
        _add_to_index(project.preemptible if project else self.orphans, allocation, sign)
        if not allocation.size.charge:
            _add_to_index(self.uncharged_work, allocation, sign)
        if project:
            project.forget_preemptible_gpus()
            _add_to_count(project.priority_counts, allocation.request.priority, sign)
            _add_to_count(project.charge_counts, allocation.size.charge, sign)

    def _charge(self, request: SchedulingRequest, size: Size, sign: int, *, used_sign: int, load_sign: int) -> None:
        project = self.branches[request.project]
        charge = size.charge
        if not charge:
            project.uncharged += size.total.without_extras * sign
        project.add_person_load(request.person, size.weight * load_sign)
        for branch in project.chain:
            branch.used += charge * used_sign
            branch.load += charge * load_sign
            if not request.preemptible:
                branch.unpreemptible += charge * sign


def _add_to_index(index: dict[int, Allocation], allocation: Allocation, sign: int) -> None:
    if sign > 0:
        index[allocation.request.id] = allocation
    else:
        del index[allocation.request.id]


def _add_to_count(counts: dict[_Key, int], key: _Key, change: int) -> None:
    """A count of 0 is removed, so that the least and the greatest key are ones that occur."""
    count = counts.pop(key, 0) + change
    if count:
        counts[key] = count


def _fill_in_gpu_memory(nodes: Collection[NodeState], default: int) -> list[int]:
    """Returns the sizes that the pool has. Without a default, a node to come is like the least of the others."""
    with_gpus = [node for node in nodes if node.capacity.gpus]
    for_new_nodes = default or min((node.gpu_memory for node in with_gpus if node.exists), default=0)
    for node in with_gpus:
        node.gpu_memory = node.gpu_memory or (default if node.exists else for_new_nodes)
    return sorted(({node.gpu_memory for node in with_gpus} or {default}) - {0})


def _size_of_new_nodes(nodes: list[NodeState], rules: SchedulingRules) -> Resources | None:
    """The declared size, if the pool autoscales or has no nodes. Extras that it leaves out are as on existing nodes."""
    if not rules.node or (nodes and not rules.max_nodes):
        return None
    amounts = dict(rules.node.extras)
    for name in {DISK, *dict(rules.fabric)} - amounts.keys():
        amounts[name] = max((amount_of(node.capacity.extras, name) for node in nodes), default=0) or UNLIMITED
    return rules.node._replace(extras=as_extras(amounts))


def _with_nodes_to_come(nodes: list[NodeState], size: Resources | None, max_nodes: int | None) -> list[NodeState]:
    """Fills a pool that autoscales up to its maximum, with stand-ins for the nodes that could be added."""
    if not max_nodes or not size:
        return nodes
    # A new node turns ready before its GPUs work. Until they do, it is still to come.
    nodes = [node for node in nodes if node.capacity.gpus or not size.gpus]
    return nodes + [NodeState(f"{NEW_NODE}{number}", size, size) for number in range(max_nodes - len(nodes))]
