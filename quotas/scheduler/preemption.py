"""Plans a whole move on the real nodes: whom to stop, and where the claimant goes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import heapify, heappop, heappush

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_plan import RESTART, PreemptionPlan
from quotas.scheduler.preemption_rights import Reach, Rights, rights_of
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest

_EXHAUSTIVE_UP_TO = 16  # candidates, among which every combination is tried where taking the cheapest first fails

Supply = dict[str, tuple[int, float]]  # for each node, the GPUs within reach and the latest start among them
Prospect = tuple[float, int, NodeState]  # a node, with the least that room for a worker could cost there


@dataclass(frozen=True, slots=True)
class Move:
    nodes: tuple[str, ...]
    victims: list[Allocation]  # in the order in which they were checked against their floors
    loans: frozenset[int] = frozenset()


class Planner:
    """Lives for one round of a pass. It remembers where borrowers are, and what has failed."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.now = pool, now
        self._supplies: dict[Reach, Supply] = {}
        self._prospects: dict[object, list[Prospect]] = {}
        self._failed: set[object] = set()
        self._most_gpus: dict[bool, int] = {}

    def plan(
        self, request: SchedulingRequest, size: Size, closed: frozenset[int], loans: frozenset[int]
    ) -> Move | None:
        """`closed` are the holds whose nodes the request may not have. `loans` are others' that it may stop."""
        pool = self.pool
        if hold := pool.holds.get(request.id):
            loans |= hold.backfilled
        guaranteed = pool.branches[request.project].has_guarantee_for(size.charge)
        at_limit = any(branch.load + size.charge > limit for branch, limit in pool.branches[request.project].limited)
        for rights in rights_of(pool, request, size, loans):
            if not (rights.reaches or rights.own or pool.nodes.are_freeing or pool.branches[request.project].limited):
                continue
            if not (rights.own or at_limit or pool.nodes.are_freeing or self._has_prospects(rights, size)):
                continue
            likeness = (
                rights,
                size,
                request.avoid,
                request.often_preempted,
                guaranteed,
                closed,
                at_limit and request.project,
            )
            if likeness not in self._failed:
                if move := _Attempt(self, PreemptionPlan(pool, self.now, request, size, rights), closed).run():
                    return replace(move, loans=loans)
                self._failed.add(likeness)
        return None

    def _has_prospects(self, rights: Rights, size: Size) -> bool:
        """Whether any node could be cleared for a worker, going by GPUs alone."""
        if len(rights.reaches) != 1:
            return True
        nodes, needed = self.pool.nodes, size.per_worker.gpus
        supply = self._supply(rights.reaches[0])
        return any(name in nodes and needed <= gpus + nodes[name].later.gpus for name, (gpus, _) in supply.items())

    def most_gpus(self, *, to_guarantee: bool) -> int:
        """No move frees more than this by stopping borrowers."""
        if to_guarantee not in self._most_gpus:
            most = sum(stray.size.per_worker.gpus * stray.size.workers for stray in self.pool.strays.values())
            for project in self.pool.branches.values():
                over = project.load - (project.guaranteed if to_guarantee else project.share)
                if over > 0 and project.charges:
                    most += over - 1 + max(project.charges)
            self._most_gpus[to_guarantee] = most
        return self._most_gpus[to_guarantee]

    def note(self, victims: Iterable[Allocation]) -> None:
        """Their nodes may now have room to spare."""
        known, units_in = self.pool.nodes, self.pool.shapes.units_in
        names = dict.fromkeys(name for victim in victims for name in victim.nodes)
        nodes = [known[name] for name in names if name in known and units_in(known[name].later) > 0]
        for prospects in self._prospects.values():
            for node in nodes:
                heappush(prospects, (0, node.number, node))
        if nodes:
            self._failed.clear()

    def prospects(self, trial: PreemptionPlan) -> list[Prospect]:
        """A heap, which searches share as long as they differ only in who asks."""
        rights, size = trial.rights, trial.size
        key = rights.reaches, size.per_worker, trial.in_any_order
        if not rights.own and key in self._prospects:
            return self._prospects[key]
        supplies = [self._supply(reach) for reach in rights.reaches]
        if rights.own:
            supplies.append(_supply_of(self.pool.running[key] for key in rights.own if key in self.pool.running))
        prospects = list(self._rate(_merged(supplies), size.per_worker))
        heapify(prospects)
        if not rights.own:
            self._prospects[key] = prospects
        return prospects

    def _rate(self, supply: Supply, each: Resources) -> Iterator[Prospect]:
        nodes, needed, worth = self.pool.nodes, each.gpus, self.now + RESTART
        for name, (gpus, latest) in supply.items():
            if (node := nodes.get(name)) and (short := needed - node.later.gpus) <= gpus:
                yield max(short, 0) * (worth - latest), node.number, node

    def _supply(self, reach: Reach) -> Supply:
        if reach not in self._supplies:
            self._supplies[reach] = _supply_of(self.borrowers(reach))
        return self._supplies[reach]

    def borrowers(self, reach: Reach) -> list[Allocation]:
        found = list(self.pool.strays.values())
        departments = [reach.department]
        while departments:
            for branch in departments.pop().children:
                if branch.load > branch.guaranteed and branch.load > reach.floor(branch):
                    if branch.children:
                        departments.append(branch)
                    else:
                        found += branch.stoppable.values()
        return found


class _Attempt:
    """One search for a move, under one set of rights."""

    def __init__(self, planner: Planner, trial: PreemptionPlan, closed: frozenset[int]) -> None:
        self.planner, self.trial, self.closed = planner, trial, closed
        self.pool, self.per_worker, self.workers = trial.pool, trial.size.per_worker, trial.size.workers
        self.copies: dict[NodeState, int] = {}  # how many workers each node would take

    def run(self) -> Move | None:
        trial = self.trial
        self._recount(self.pool.nodes.with_room_for(self.per_worker, later=True))
        if not (self._clear_nodes() and self._clear_quota()) and not (trial.was_held_back and self._try_everything()):
            return None
        self._spare_victims()
        nodes: list[str] = []
        for node in sorted(self.copies, key=lambda node: (bool(node.hold), trial.room(node), node.number)):
            nodes += [node.name] * min(self.copies[node], self.workers - len(nodes))
        if launcher := trial.size.launcher:
            if not (host := self._clear_for(launcher, tuple(nodes))):
                return None
            nodes.append(host.name)
        own_victims = (each for each in trial.victims.values() if each.request.project == trial.request.project)
        if trial.size.charge - sum(each.size.charge for each in own_victims) > trial.rights.growth:
            return None
        own = trial.rights.own
        victims = sorted(trial.victims.values(), key=lambda each: (each.request.id in own, each.size.charge))
        return Move(tuple(nodes), victims)

    def _is_open(self, node: NodeState) -> bool:
        closed = node.hold is not None and node.hold.request.id in self.closed
        return node.exists and not closed and node.admits(self.trial.request)

    def _recount(self, nodes: Iterable[NodeState]) -> int:
        """Returns by how many workers the room has grown."""
        grown = 0
        for node in nodes:
            if self._is_open(node):
                copies = self.per_worker.copies_in(self.trial.room(node))
                grown += copies - self.copies.get(node, 0)
                self.copies[node] = copies
        return grown

    def _nodes_of(self, victims: Iterable[Allocation]) -> list[NodeState]:
        nodes = self.pool.nodes
        return [nodes[name] for name in dict.fromkeys(name for each in victims for name in each.nodes) if name in nodes]

    def _clear_nodes(self) -> bool:
        """Makes room for one worker after another, each time where that costs least."""
        trial, missing = self.trial, self.workers - sum(self.copies.values())
        if missing <= 0:
            return True
        shared = self.planner.prospects(trial)
        # A gang's victims change what other nodes cost, so it works on a copy.
        prospects = shared if self.workers == 1 else list(shared)
        if self.workers > 1 and missing > sum(self.per_worker.copies_in(node.offered) for *_, node in prospects):
            return False
        skipped = []
        while prospects and missing > 0:
            _, number, node = prospect = heappop(prospects)
            if not self._is_open(node):
                skipped.append(prospect)
            elif found := trial.cheapest_on(node, self.per_worker * (self.copies.get(node, 0) + 1)):
                cost, victims = found
                if prospects and cost > prospects[0][0]:
                    heappush(prospects, (cost, number, node))
                    continue
                for victim in victims:
                    trial.try_to_add(victim)
                missing -= self._recount(touched := self._nodes_of(victims))
                for other in touched:
                    heappush(prospects, (0, other.number, other))
        for prospect in skipped:
            heappush(prospects, prospect)
        return missing <= 0

    def _clear_for(self, launcher: Resources, workers: tuple[str, ...]) -> NodeState | None:
        """The node on which room for the launcher costs least, once the workers have theirs."""
        trial, options = self.trial, []
        for node in filter(self._is_open, self.pool.nodes.values()):
            if found := trial.cheapest_on(node, trial.size.on_node(workers, node.name) + launcher):
                options.append((found[0], node.name not in workers, node.number, node, found[1]))
        if not options:
            return None
        *_, host, victims = min(options)
        for victim in victims:
            trial.try_to_add(victim)
        return host

    def _clear_quota(self) -> bool:
        trial = self.trial
        for branch in sorted(trial.excess, key=lambda branch: -len(branch.chain)):
            if trial.excess[branch] > 0:
                for _, holding in trial.candidates(_stoppable_under(branch)):
                    if trial.excess[branch] > 0 and trial.try_to_add(holding):
                        self._recount(self._nodes_of([holding]))
                if trial.excess[branch] > 0:
                    return False
        return True

    def _works(self) -> bool:
        return sum(self.copies.values()) >= self.workers and all(over <= 0 for over in self.trial.excess.values())

    def _try_everything(self) -> bool:
        trial = self.trial
        if self.workers == 1 and not trial.excess:
            return False  # each node's search has tried every combination
        within_reach = {key: self.pool.running[key] for key in trial.rights.own if key in self.pool.running}
        for reach in trial.rights.reaches:
            within_reach |= {each.request.id: each for each in self.planner.borrowers(reach)}
        if len(within_reach) > _EXHAUSTIVE_UP_TO:
            return False
        for victim in reversed(list(trial.victims.values())):
            trial.undo(victim)
        candidates, nodes = trial.candidates(within_reach.values()), self._nodes_of(within_reach.values())

        def done() -> bool:
            self._recount(nodes)
            return self._works()

        kinds: list[object] = [(each.request.project, each.size, each.nodes) for _, each in candidates]
        found = trial.search(candidates, done, lambda index: True, kinds)
        for victim in found[1] if found else ():
            trial.try_to_add(victim)
        return done()

    def _spare_victims(self) -> None:
        trial, spare = self.trial, sum(self.copies.values()) - self.workers
        for victim in sorted(trial.victims.values(), key=lambda each: (-trial.cost(each), each.request.id)):
            trial.count(victim, -1)
            spare += self._recount(nodes := self._nodes_of([victim]))
            if spare < 0 or any(over > 0 for over in trial.excess.values()):
                trial.count(victim, 1)
                spare += self._recount(nodes)


def _supply_of(holdings: Iterable[Allocation]) -> Supply:
    supply: Supply = {}
    for holding in holdings:
        gpus, started_at = holding.size.per_worker[0], holding.started_at
        for name in holding.nodes[: holding.size.workers]:
            if known := supply.get(name):
                supply[name] = known[0] + gpus, started_at if started_at > known[1] else known[1]
            else:
                supply[name] = gpus, started_at
    return supply


def _merged(supplies: list[Supply]) -> Supply:
    """Work that is in two of them counts twice, which only makes a node look better than it is."""
    if len(supplies) == 1:
        return supplies[0]
    merged: Supply = {}
    for supply in supplies:
        both = {
            name: (merged[name][0] + supply[name][0], max(merged[name][1], supply[name][1]))
            for name in merged.keys() & supply.keys()
        }
        merged |= supply | both
    return merged


def _stoppable_under(branch: QuotaTreeNode) -> list[Allocation]:
    return [*branch.stoppable.values(), *(each for child in branch.children for each in _stoppable_under(child))]
