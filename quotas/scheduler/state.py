"""A pool as the scheduler sees it. It is updated in place as work arrives, starts and ends."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf

from quotas.scheduler import shares
from quotas.scheduler.nodes import Nodes, NodeState
from quotas.scheduler.resources import NOTHING, ResourceRequest, Resources, Size
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import NEW_NODE, Allocation, EquivalenceClass, Hold, Nomination, SchedulingRequest

DEFAULT_HOLD_AFTER_SECONDS = 600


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


class PoolState:
    def __init__(
        self,
        name: str,
        nodes: Iterable[NodeState],
        branches: Mapping[int, QuotaTreeNode],
        rules: SchedulingRules | None = None,
    ) -> None:
        """Of two branches, the one with the lower key is older."""
        self.name, self.branches, self.rules = name, branches, rules or SchedulingRules()
        self.nodes = Nodes(_with_nodes_to_come(list(nodes), self.rules))
        declared = [self.rules.node] if self.rules.node and (self.rules.max_nodes or not self.nodes) else []
        self.shapes = NodeShapes([*(node.capacity for node in self.nodes.values()), *declared])
        largest = self.shapes.largest
        self.uncharged_cap = Resources(
            0, self.rules.uncharged_cpu or largest.cpu, self.rules.uncharged_memory or largest.memory
        )
        self.root = QuotaTreeNode(name)
        for key in sorted(branches):
            (branches[key].parent or self.root).children.append(branches[key])

        self.running: dict[int, Allocation] = {}
        self.queue: dict[int, SchedulingRequest] = {}  # claimants and holders too
        self.nominations: dict[int, Nomination] = {}
        self.holds: dict[int, Hold] = {}
        self.strays: dict[int, Allocation] = {}  # stoppable work of projects whose quota was taken away
        self.guests = self.timed = 0  # how many in the queue are guests, and how many have a time limit
        self.timed_runs = 0
        self.waiting: dict[int, QuotaTreeNode] = {}  # the projects that have lines
        self._offered = sum(max(0, self.shapes.units_in(node.offered)) for node in self.nodes.values() if node.usable)
        self._stranded = NOTHING  # what runs on nodes that take no more work
        self._fitted_to: int | None = None
        self._shares_are_stale = True

    @property
    def capacity(self) -> int:
        """What there is to share out."""
        return self._offered + self.shapes.units_in(self._stranded)

    @property
    def promised(self) -> int:
        return sum(branch.promised for branch in self.root.children)

    def update_guarantees(self) -> None:
        if self._fitted_to != self.capacity:
            self._fitted_to, self._shares_are_stale = self.capacity, True
            shares.fit_guarantees(self.root.children, self.capacity, self.promised)

    def update_shares(self, *, afresh: bool = False) -> None:
        if self._shares_are_stale or afresh:
            self.update_guarantees()
            shares.divide(self.root, self.capacity)
            self._shares_are_stale = False

    def enqueue(self, request: SchedulingRequest) -> None:
        """The request must be one that could start some day: see `why_never`."""
        self.queue[request.id] = request
        self._count_as_demand(request, 1)
        self._join_line(request)

    def dequeue(self, request_id: int) -> None:
        if request_id in self.nominations:
            self.drop_nomination(request_id)
        if request_id in self.holds:
            self.drop_hold(request_id)
        request = self.queue.pop(request_id)
        self._leave_line(request)
        self._count_as_demand(request, -1)

    def start(self, request: SchedulingRequest, size: Size, nodes: tuple[str, ...], now: float) -> Allocation:
        stale = self._shares_are_stale or request.guest
        self.dequeue(request.id)
        self.add_allocation(holding := Allocation(request, size, nodes, now, now + request.time_left))
        self._shares_are_stale = stale  # demand is what runs plus what waits
        return holding

    def add_allocation(self, holding: Allocation) -> None:
        self.running[holding.request.id] = holding
        self._account(holding, 1)

    def add_unmanaged_pod(self, project: int, node: str, taken: Resources) -> None:
        """A pod that somebody else has started in the project's namespace. It is charged, and never stopped."""
        request = SchedulingRequest(-1 - len(self.running), project, ResourceRequest(*taken), preemptible=False)
        self.add_allocation(Allocation(request, Size(taken, 1, taken.gpus), (node,)))
        for branch in self.branches[project].chain:
            branch.unmanaged += taken.gpus

    def add_usage_totals(self, taken: Mapping[str, Resources], charges: Iterable[tuple[int, int, bool]]) -> None:
        """Work as sums: by node, and by project and whether it is preemptible. Such a state is only for reading."""
        for name in taken.keys() & self.nodes.keys():
            node, change = self.nodes[name], taken[name] * -1
            self.nodes.adjust(node, change, change)
            if not node.usable:
                self._stranded -= change
        for project, charge, is_preemptible in charges:
            for branch in self.branches[project].chain if project in self.branches else ():
                branch.used += charge
                branch.load += charge
                branch.unpreemptible += 0 if is_preemptible else charge

    def release(self, request_id: int) -> Allocation:
        holding = self.running.pop(request_id)
        self._account(holding, -1)
        for hold in self.holds.values():
            hold.backfilled.discard(request_id)
        return holding

    def stop(self, holding: Allocation, now: float) -> None:
        """It stays charged, and stays on its nodes, until it is released."""
        stale = self._shares_are_stale
        self._account(holding, -1)
        holding.stopping, holding.ends_by = True, now + holding.grace_period
        self._account(holding, 1)
        self._shares_are_stale = stale

    def add_nomination(self, request_id: int, nodes: tuple[str, ...], lenders: Iterable[int] = ()) -> None:
        if request_id in self.holds:
            self.drop_hold(request_id)
        request = self.queue[request_id]
        self._leave_line(request)
        self.nominations[request_id] = claim = Nomination(
            request, self.shapes.size(request.wanted), nodes, frozenset(lenders)
        )
        self._keep(claim, 1)

    def drop_nomination(self, request_id: int) -> None:
        claim = self.nominations.pop(request_id)
        self._keep(claim, -1)
        self._join_line(claim.request)

    def add_hold(self, request_id: int, nodes: tuple[str, ...], loans: Iterable[int] = ()) -> None:
        """A project has one hold at most, and so has a node."""
        request = self.queue[request_id]
        self._leave_line(request)
        self.holds[request_id] = hold = Hold(request, self.shapes.size(request.wanted), nodes, set(loans))
        self._join_line(request)
        self.branches[request.project].hold = hold
        for name in nodes:
            self.nodes[name].hold = hold

    def drop_hold(self, request_id: int) -> None:
        hold = self.holds[request_id]
        self._leave_line(hold.request)
        del self.holds[request_id]
        self._join_line(hold.request)
        self.branches[hold.request.project].hold = None
        for name in hold.nodes:
            self.nodes[name].hold = None

    def _likeness(self, request: SchedulingRequest) -> object:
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

    def _join_line(self, request: SchedulingRequest) -> None:
        project = self.waiting[request.project] = self.branches[request.project]
        if line := project.lines.get(likeness := self._likeness(request)):
            insort(line.requests, request)
        else:
            project.lines[likeness] = EquivalenceClass(self.shapes.size(request.wanted), [request])

    def _leave_line(self, request: SchedulingRequest) -> None:
        lines, likeness = self.branches[request.project].lines, self._likeness(request)
        requests = lines[likeness].requests
        del requests[bisect_left(requests, request)]
        if not requests:
            del lines[likeness]
            if not lines:
                del self.waiting[request.project]

    def _count_as_demand(self, request: SchedulingRequest, sign: int) -> None:
        self.timed += sign * (request.time_left < inf)
        if request.guest:
            self.guests += sign
        else:
            self.branches[request.project].queued += self.shapes.size(request.wanted).charge * sign
            self._shares_are_stale = True

    def _keep(self, claim: Nomination, sign: int) -> None:
        for name, taken in claim.size.members(claim.nodes):
            self.nodes.adjust(self.nodes[name], NOTHING, taken * -sign)
        self._charge(claim.request, claim.size, sign, used=0, load=sign)

    def _account(self, holding: Allocation, sign: int) -> None:
        request = holding.request
        for name, taken in holding.size.members(holding.nodes):
            if node := self.nodes.get(name):  # a node can leave the pool while it runs work
                change = taken * -sign
                self.nodes.adjust(node, change, NOTHING if holding.stopping else change)
                if not node.usable:
                    self._stranded -= change
                if sign > 0:
                    node.allocations[request.id] = holding
                else:
                    node.allocations.pop(request.id, None)
        self._shares_are_stale = True
        self.timed_runs += sign * (holding.ends_by < inf)
        if project := self.branches.get(request.project):
            self._charge(request, holding.size, sign, used=sign, load=0 if holding.stopping else sign)
        if request.preemptible and not holding.stopping:
            stoppable = project.stoppable if project else self.strays
            if sign > 0:
                stoppable[request.id] = holding
            else:
                del stoppable[request.id]
            if project and (count := project.priorities.pop(request.priority, 0) + sign):
                project.priorities[request.priority] = count
            if project and (count := project.charges.pop(holding.size.charge, 0) + sign):
                project.charges[holding.size.charge] = count

    def _charge(self, request: SchedulingRequest, size: Size, sign: int, *, used: int, load: int) -> None:
        project, charge = self.branches[request.project], size.charge
        if not charge:
            project.uncharged += size.total * sign
        for branch in project.chain:
            branch.used += charge * used
            branch.load += charge * load
            if not request.preemptible:
                branch.unpreemptible += charge * sign

    claims = property(lambda self: self.nominations)  # MOVED
    add_claim = add_nomination  # MOVED
    run = add_allocation  # MOVED
    run_in_sum = add_usage_totals  # MOVED


def _with_nodes_to_come(nodes: list[NodeState], rules: SchedulingRules) -> list[NodeState]:
    if not rules.max_nodes or not (size := rules.node):
        return nodes
    # A new node turns ready before its GPUs work. Until they do, it is still to come.
    nodes = [node for node in nodes if node.capacity.gpus or not size.gpus]
    return nodes + [NodeState(f"{NEW_NODE}{number}", size, size) for number in range(rules.max_nodes - len(nodes))]
