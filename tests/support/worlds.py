"""Random trees, nodes and histories for the scheduler, with books of their own to check it against."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product
from math import inf

from quotas.scheduler.admission import schedule
from quotas.scheduler.borrowing import decay_recent_borrowing
from quotas.scheduler.extras import DISK, as_extras
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import MANY_PREEMPTIONS, Allocation, Nomination, SchedulingRequest
from tests.support.domains import LEVELS, allowed_sets, random_domains
from tests.support.pools import NODE
from tests.support.sharers import gpu_of, hundredths, in_groups, with_sizes
from turnwell.quantities import GIB

SMALL_NODE = Resources(4, 32_000, 200 * GIB)
EFA = "vpc.amazonaws.com/efa"


class Books:
    """What runs and what is claimed at one moment. Everything is added up afresh, from those alone."""

    def __init__(self, pool):
        self.pool = pool
        self.running = {key: replace(holding) for key, holding in pool.running.items()}
        self.staying = [holding for holding in self.running.values() if not holding.stopping]
        self.nominations = dict(pool.nominations)
        self.waiting = [request for key, request in pool.queue.items() if key not in pool.nominations]
        self.moving = [
            Nomination(holding.request, holding.size, holding.moves_to, gpu_index=holding.moves_to_gpu)
            for holding in self.running.values()
            if holding.moves_to
        ]
        self.last_started = dict(pool.last_started)
        self.holds = {key: replace(hold, backfilled=set(hold.backfilled)) for key, hold in pool.holds.items()}

    def chain(self, work):
        branch, chain = self.pool.branches[work.project], []
        while branch:
            chain.append(branch)
            branch = branch.parent
        return chain

    def charged(self, work):
        totals = Counter()
        by_project = Counter()
        for each, size in with_sizes(self.pool, work):
            by_project[each.request.project] += size.charge
        for project, charge in by_project.items():
            for branch in self.pool.branches[project].chain:
                totals[branch] += charge
        return totals

    def left(self, work):
        free = {name: node.offered for name, node in self.pool.nodes.items()}
        for each, size in with_sizes(self.pool, work):
            for name in each.nodes:
                free[name] -= size.per_worker
        return free

    def settled(self, without=()):
        work = [*self.staying, *self.moving, *self.nominations.values()]
        return [each for each in work if each.request.id not in without]

    def unheld(self):
        return self.pool.nodes.keys() - {name for hold in self.holds.values() for name in hold.nodes}

    def turn(self, request):
        own = [work for work in self.settled() if work.request.project == request.project]
        sizes = [work.size for work in own if work.request.person == request.person]
        held = sum(size.gpu_part if size.charge == 1 else 100 * size.charge for size in sizes)
        return held, self.last_started.get((request.project, request.person), -inf), request.id

    def spare(self):
        """By node, what is left beside default work on all its GPUs and uncharged work that cannot be preempted."""
        spare = self.left(work for work in self.settled() if not work.size.charge and not work.request.preemptible)
        for name, node in self.pool.nodes.items():
            spare[name] -= self.pool.shapes.size(ResourceRequest(node.offered.gpus)).per_worker
        return spare

    def packs(self, requests, beside, on):
        """Whether these requests fit together beside that work, by trying every placement."""
        names = self.pool.nodes.keys()
        confined = [
            [request._replace(avoid=request.avoid | (names - allowed)) for allowed in allowed_sets(self.pool, request)]
            for request in requests
        ]
        return any(self._packs(choice, beside, on) for choice in product(*confined))

    def _packs(self, requests, beside, on):
        names = sorted(name for name in on if self.pool.nodes[name].usable)
        workers = [
            (self.pool.shapes.size(request.wanted).per_worker, request.avoid)
            for request in requests
            for _ in range(request.wanted.workers)
        ]
        workers.sort(key=lambda worker: worker[0], reverse=True)

        @cache
        def place(index, rooms):
            if index == len(workers):
                return True
            needed, avoid = workers[index]
            return any(
                place(index + 1, (*rooms[:at], room - needed, *rooms[at + 1 :]))
                for at, room in enumerate(rooms)
                if needed.fits_in(room) and names[at] not in avoid
            )

        left = self.left(beside)
        return place(0, tuple(left[name] for name in names))

    def is_within_limits(self, request, work):
        used, charge = self.charged(work), self.pool.shapes.size(request.wanted).charge
        return not charge or all(one.limit is None or used[one] + charge <= one.limit for one in self.chain(request))

    def fits(self, request, *moments, on=None):
        """Whether there is room and quota for it beside each of these lists of work."""
        if not self.pool.shapes.size(request.wanted).is_part:
            return self.fits_alone(request, *moments, on=on)
        may_open = self.is_allowed_alone(request) and self.fits_alone(request, *moments, on=on)
        return may_open or self.joins(request, *moments, on=on)

    def joins(self, request, *moments, on=None, at_no_charge=False):
        """Whether a part fits on a GPU that its project shares at each of these moments."""
        size = self.pool.shapes.size(request.wanted)
        shared = set.intersection(*({gpu_of(one) for one in work} for work in moments)) - {None}
        fixed = [one for one in (*self.running.values(), *self.nominations.values()) if not one.request.preemptible]
        fixed = [one for one in fixed if one.request.id != request.id]

        def fits_beside(sharer, work):
            after = [*work, sharer]
            used, project = self.charged(after), self.chain(request)[0]
            return (
                hundredths(one for one in after if gpu_of(one) == gpu_of(sharer)) <= 100
                and size.per_worker._replace(gpus=0).fits_in(self.left(work)[sharer.nodes[0]])
                and all(one.limit is None or used[one] <= one.limit for one in self.chain(request))
                and not (at_no_charge and used[project] > self.charged(work)[project])
            )

        for project, name, index in shared:
            is_open = self.pool.nodes[name].usable and name not in request.avoid and (on is None or name in on)
            sharer = Nomination(request, size, (name,), gpu_index=index)
            if project == request.project and is_open and all(fits_beside(sharer, work) for work in moments):
                used = self.charged([*fixed, sharer])
                if request.preemptible or all(used[one] <= one.guaranteed for one in self.chain(request)):
                    return True
        return False

    def fits_alone(self, request, *moments, on=None):
        size, rooms = self.pool.shapes.size(request.wanted), [self.left(work) for work in moments]
        nodes = [name for name, node in self.pool.nodes.items() if node.usable and name not in request.avoid]
        nodes = [name for name in nodes if on is None or name in on]
        copies = {name: min(size.per_worker.copies_in(room[name]) for room in rooms) for name in nodes}
        most = max(
            (sum(copies.get(name, 0) for name in names) for names in allowed_sets(self.pool, request)), default=0
        )
        return most >= size.workers and all(self.is_within_limits(request, work) for work in moments)

    def is_allowed(self, request):
        """For a part, that depends on its GPU, so `fits` checks it."""
        return self.pool.shapes.size(request.wanted).is_part or self.is_allowed_alone(request)

    def is_allowed_alone(self, request):
        size, work = self.pool.shapes.size(request.wanted), [*self.running.values(), *self.nominations.values()]
        if not size.charge:
            own = [each for each in work if each.request.project == request.project and not each.size.charge]
            total = sum((each.size.per_worker * each.size.workers for each in own), size.per_worker * size.workers)
            return total.without_extras.fits_in(self.pool.uncharged_cap)
        fixed = self.charged(each for each in work if not each.request.preemptible)
        return request.preemptible or all(fixed[each] + size.charge <= each.guaranteed for each in self.chain(request))

    def apart(self, one, other):
        """The branches above `one`, up to where its path parts from that of `other`."""
        return [branch for branch in self.chain(one) if branch not in self.chain(other)]

    def borrower_sets(self, claimant, now):
        """Every set of work that could be stopped for it, one borrower after another. Sharers go together."""

        def is_borrower(victim, load):
            apart = self.apart(victim.request, claimant)
            return apart and all(load[branch] > branch.guaranteed for branch in apart)

        loads = self.charged(self.settled())
        candidates = [
            each
            for each in self.staying
            if each.request.preemptible
            and each.size.charge
            and now - each.started_at >= self.pool.rules.min_runtime
            and is_borrower(each, loads)
        ]
        groups = []
        for group in in_groups(candidates)[: 6 if self.pool.rules.gpu_sharing else 9]:
            keys = {each.request.id for each in group}
            relief = loads - self.charged(self.settled(without=keys)) if gpu_of(group[0]) else self.charged(group)
            groups.append((group[0], keys, relief))
        for count in range(len(groups) + 1):
            for victims in combinations(groups, count):
                load = Counter(loads)
                for first, _, relief in sorted(victims, key=lambda group: max(group[2].values(), default=0)):
                    if not is_borrower(first, load):
                        break
                    load.subtract(relief)
                else:
                    yield {key for _, keys, _ in victims for key in keys}


@dataclass
class Plan:
    """One preemption. `victims` has the books from just before each, and `destinations` those that are moved."""

    claimant: SchedulingRequest
    nodes: tuple
    victims: dict
    destinations: dict
    joins: bool  # the claimant is a part, and gets room on a GPU that its project shares already

    @property
    def books(self):
        return next(iter(self.victims.values()))

    def has_put_back(self, request):
        """Whether that is one of the victims, back in the queue with no mark against it."""
        return request.id in self.victims and self.books.running[request.id].request is request


class WatchedPool(PoolState):
    """Notes each plan, and the books before each start.

    A victim that the same pass had started is released instead of stopped, and nominated if it is placed elsewhere.
    """

    def watch(self):
        self.plans, self.victims, self.starts = [], {}, []
        self.nominated = set(self.nominations)

    def start(self, request, *rest):
        if request.id not in self.nominated:
            self.starts.append((request, Books(self)))
        return super().start(request, *rest)

    def stop(self, holding, now):
        self.victims[holding.request.id] = Books(self)
        super().stop(holding, now)

    def release(self, request_id):
        self.victims[request_id] = Books(self)
        return super().release(request_id)

    def add_destination(self, holding, nodes, *rest):
        self.plans[-1].destinations[holding.request.id] = nodes, *rest
        super().add_destination(holding, nodes, *rest)

    def add_nomination(self, request_id, nodes, holds=(), gpu_index=None):
        request = self.queue[request_id]
        if self.victims:
            self.plans.append(Plan(request, nodes, self.victims, {}, joins=gpu_index is not None))
            self.victims = {}
        elif self.plans and self.plans[-1].has_put_back(request):
            self.plans[-1].destinations.setdefault(request_id, (nodes, gpu_index))
        self.nominated.add(request_id)
        super().add_nomination(request_id, nodes, holds, gpu_index)


@dataclass
class Step:
    now: float
    before: Books
    after: Books
    decisions: object
    plans: list
    starts: list  # of requests that were not nominated, each with the books from just before
    waiting: list
    replayed: object  # the decisions on a state that was built afresh, in another order


def shares_gpus(seed):
    return seed % 5 == 2 or seed % 16 == 1


class World:
    def __init__(self, seed, half_life=0):
        self.random = rng = random.Random(seed)
        self.nodes, self.preemptions = [], Counter()
        self.has_topology = seed % 8 == 1
        for number in range(rng.randint(3, 5) if self.has_topology else rng.randint(1, 2 if shares_gpus(seed) else 4)):
            size = rng.choice([NODE, NODE, SMALL_NODE])
            foreign = Resources(rng.choice([0, 0, 0, 0, 1]), rng.choice([0, 0, 2000]))
            self.nodes.append((f"n{number}", size, size - foreign, number == 0 or rng.random() > 0.1))
        self.tree, self.projects = [], []
        self._grow(None, sum(size.gpus for _, size, *_ in self.nodes) + rng.choice([-4, 0, 0, 0, 6]), depth=0)
        self.rules = SchedulingRules(min_runtime=rng.choice([0, 0, 0, 50]), hold_after=rng.choice([40, 150, inf]))
        self.rules = replace(self.rules, half_life=half_life)
        self.domains = {name: random_domains(rng) if self.has_topology else () for name, *_ in self.nodes}
        self.rules = replace(self.rules, topology=LEVELS if self.has_topology else ())
        self.rules = replace(self.rules, gpu_sharing=shares_gpus(seed))
        self.has_extras = seed % 3 == 0
        if self.has_extras:
            self._add_extras()
        self.pool, self.now, self.last_id = self.empty_pool(WatchedPool), 0, 0
        self.pool.watch()

    def _add_extras(self):
        """Gives the nodes disks and a fabric's devices, of which some are taken or unhealthy, as are some GPUs."""
        rng = self.random
        for index, (name, capacity, offered, usable) in enumerate(self.nodes):
            extras = Resources(extras=as_extras({DISK: rng.choice([100, 100, 400]) * GIB, EFA: rng.choice([2, 4])}))
            foreign = Resources(extras=as_extras({DISK: rng.choice([0, 0, 30]) * GIB}))
            unhealthy = Resources(rng.choice([0, 0, 0, 1]), extras=as_extras({EFA: rng.choice([0, 0, 0, 1])}))
            self.nodes[index] = name, capacity + extras, offered + extras - foreign - unhealthy, usable, unhealthy
        self.rules = replace(self.rules, fabric=((EFA, rng.choice([1, 2])),))

    def _grow(self, parent, guarantee, depth):
        rng = self.random
        count = rng.randint(1 if depth else 2, 3)
        cuts = sorted(rng.randint(0, guarantee) for _ in range(count))
        if rng.random() < 0.7:
            cuts[-1] = guarantee
        for part in (high - low for low, high in zip([0, *cuts], cuts, strict=False)):
            key, limit = len(self.tree), rng.choice([None, None, None, part + rng.randint(0, 8)])
            self.tree.append((parent, part, limit, rng.choice([1, 1, 1, 0, 2.5]), rng.choice([0, 0, 0, 1])))
            if depth < 2 and rng.random() < 0.35:
                self._grow(key, part, depth + 1)
            else:
                self.projects.append(key)

    def empty_pool(self, kind=PoolState):
        branches = {}
        for key, (parent, *quota) in enumerate(self.tree):
            branches[key] = QuotaTreeNode(f"b{key}", branches.get(parent), *quota)
        return kind("p", [NodeState(*node, domains=self.domains[node[0]]) for node in self.nodes], branches, self.rules)

    def rebuilt(self):
        """As after a restart: from what the database would hold, in no particular order."""

        def shuffled(items):
            return random.Random(self.now).sample(list(items.values()), len(items))

        pool = self.empty_pool()
        for key, branch in pool.branches.items():
            branch.recent_borrowing = self.pool.branches[key].recent_borrowing
        for holding in shuffled(self.pool.running):
            pool.add_allocation(replace(holding))
        for request in shuffled(self.pool.queue):
            pool.enqueue(request)
        for claim in shuffled(self.pool.nominations):
            pool.add_nomination(claim.request.id, claim.nodes, claim.backfilled_holds, claim.gpu_index)
        for hold in shuffled(self.pool.holds):
            pool.add_hold(hold.request.id, hold.nodes, hold.backfilled, hold.granted_at)
        pool.last_started = dict(self.pool.last_started)
        return pool

    def new_request(self):
        rng = self.random
        self.last_id += 1
        gpus = rng.choice([0, 0, 1, 1, 1, 2, 2, 3, 4, 4, 5, 8])
        wanted = ResourceRequest(
            gpus,
            rng.choice([None] * 6 + [23_000, 30_000] if gpus else [None, 3000, 7000, 11_000, 11_000, 30_000]),
            rng.choice([None] * 9 + [90 * GIB]),
            rng.choice([1] * 6 + [2, 3]),
            disk=rng.choice([None, None, 10 * GIB, 40 * GIB, 90 * GIB]) if self.has_extras else None,
        )
        if self.has_topology and rng.random() < 0.4:
            wanted = wanted._replace(workers=rng.choice([2, 2, 3, 4]), within=rng.choice(["", *LEVELS]))
        if self.rules.gpu_sharing and rng.random() < 0.65:
            cpu = rng.choice([None] * 6 + [9000, 14_000, 30_000])
            wanted = ResourceRequest(1, cpu, disk=wanted.disk, gpu_part=rng.choice([10, 25, 25, 25, 40, 50, 50, 75]))
        return SchedulingRequest(
            self.last_id,
            rng.choice(self.projects),
            wanted,
            priority=rng.choice([1, 1, 1, 1, 0, 2]),
            preemptible=rng.random() < 0.85,
            avoid=frozenset(rng.choice([()] * 15 + [["n1"]])),
            time_left=rng.choice([inf, inf, 30, 200]),
            since=self.now,
            guest=rng.random() < 0.05,
            person=rng.choice([1, 1, 2, 3]),
        )

    def arrive(self):
        request = self.new_request()
        if unschedulable_reason(self.pool, request):
            return
        self.pool.enqueue(request)
        if self.random.random() < 0.2:  # more of the same, from that person and from a teammate
            for person in request.person, request.person % 3 + 1:
                self.last_id += 1
                self.pool.enqueue(request._replace(id=self.last_id, person=person))

    def scatter(self):
        """Leaves small work all over the nodes and within its guarantees, as when the work around it has ended."""
        pool = self.pool
        pool.update_guarantees()
        for _ in range(4 * len(pool.nodes)):
            request = self.new_request()._replace(preemptible=True, time_left=inf, guest=False)
            size = pool.shapes.size(request.wanted)
            nodes = tuple(self.random.choices(list(pool.nodes), k=size.workers))
            books = Books(pool)
            fits = all(books.fits_alone(request, books.staying, on=[name]) for name in nodes)
            is_guaranteed = pool.branches[request.project].has_guarantee_for(size.charge)
            if fits and books.is_allowed(request) and size.charge <= 4 and is_guaranteed:
                index = pool.shared_gpus.index_for(request.project, nodes[0]) if size.is_part else None
                pool.add_allocation(Allocation(request, size, nodes, self.now - 100, gpu_index=index))

    def could_run(self, request):
        books = Books(pool := self.empty_pool())
        pool.update_guarantees()
        return books.fits(request, []) and books.is_allowed(request)

    def let_exit(self, odds):
        for key, holding in list(self.pool.running.items()):
            if holding.stopping and self.random.random() < odds:
                request = self.pool.release(key).request._replace(since=self.now)
                if holding.moves_to:
                    self.pool.enqueue(request._replace(moves=request.moves + 1))
                    self.pool.add_nomination(key, holding.moves_to, (), holding.moves_to_gpu)
                    continue
                self.preemptions[key] += 1
                often = request.often_preempted or self.preemptions[key] >= MANY_PREEMPTIONS
                self.pool.enqueue(request._replace(often_preempted=often))

    def decide(self):
        pool, before, replayed = self.pool, Books(self.pool), schedule(self.rebuilt(), self.now)
        pool.watch()
        decisions = schedule(pool, self.now)
        pool.update_shares()
        after = Books(pool)
        return Step(self.now, before, after, decisions, pool.plans, pool.starts, after.waiting, replayed)

    def history(self, length=30):
        rng, pool = self.random, self.pool
        if rng.random() < 0.6:
            self.scatter()
        for _ in range(length):
            self.now += (seconds := rng.choice([0, 1, 10, 30] * 8 + [3600]))
            if self.rules.half_life:
                decay_recent_borrowing(pool, seconds)
            self.let_exit(0.6)
            for key, holding in list(pool.running.items()):
                if not holding.stopping and (rng.random() < 0.05 or holding.ends_by <= self.now):
                    pool.release(key)
            if pool.queue and rng.random() < 0.1:
                pool.dequeue(rng.choice(sorted(pool.queue)))
            for _ in range(rng.choice([0, 1, 1, 2, 4])):
                self.arrive()
            yield self.decide()
