"""Random trees, nodes and histories for the scheduler, with books of their own to check it against."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations
from math import inf

from quotas.scheduler.admission import schedule
from quotas.scheduler.borrowing import decay_recent_borrowing
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import MANY_PREEMPTIONS, SchedulingRequest
from tests.support.pools import NODE
from turnwell.quantities import GIB

SMALL_NODE = Resources(4, 32_000, 200 * GIB)


class Books:
    """What runs and what is claimed at one moment. Everything is added up afresh, from those alone."""

    def __init__(self, pool):
        self.pool = pool
        self.running = {key: replace(holding) for key, holding in pool.running.items()}
        self.staying = [holding for holding in self.running.values() if not holding.stopping]
        self.nominations = dict(pool.nominations)
        self.holds = {key: replace(hold, backfilled=set(hold.backfilled)) for key, hold in pool.holds.items()}

    def chain(self, work):
        branch, chain = self.pool.branches[work.project], []
        while branch:
            chain.append(branch)
            branch = branch.parent
        return chain

    def charged(self, work):
        totals = Counter()
        for each in work:
            totals.update(dict.fromkeys(self.chain(each.request), each.size.charge))
        return totals

    def left(self, work):
        free = {name: node.offered for name, node in self.pool.nodes.items()}
        for each in work:
            for name in each.nodes:
                free[name] -= each.size.per_worker
        return free

    def settled(self, without=()):
        return [each for each in [*self.staying, *self.nominations.values()] if each.request.id not in without]

    def fits(self, request, *moments, on=None):
        """Whether there is room and quota for it beside each of these lists of work."""
        size, rooms = self.pool.shapes.size(request.wanted), [self.left(work) for work in moments]
        nodes = [name for name, node in self.pool.nodes.items() if node.usable and name not in request.avoid]
        copies = (
            min(size.per_worker.copies_in(room[name]) for room in rooms) for name in nodes if on is None or name in on
        )
        return sum(copies) >= size.workers and all(
            branch.limit is None or not size.charge or used[branch] + size.charge <= branch.limit
            for used in map(self.charged, moments)
            for branch in self.chain(request)
        )

    def is_allowed(self, request):
        size, work = self.pool.shapes.size(request.wanted), [*self.running.values(), *self.nominations.values()]
        if not size.charge:
            own = [each for each in work if each.request.project == request.project and not each.size.charge]
            total = sum((each.size.per_worker * each.size.workers for each in own), size.per_worker * size.workers)
            return total.fits_in(self.pool.uncharged_cap)
        fixed = self.charged(each for each in work if not each.request.preemptible)
        return request.preemptible or all(fixed[each] + size.charge <= each.guaranteed for each in self.chain(request))

    def apart(self, one, other):
        """The branches above `one`, up to where its path parts from that of `other`."""
        return [branch for branch in self.chain(one) if branch not in self.chain(other)]

    def borrower_sets(self, claimant, now):
        """Every set of work that could be stopped for it, one borrower after another."""

        def is_borrower(victim, load):
            apart = self.apart(victim.request, claimant)
            return apart and all(load[branch] > branch.guaranteed for branch in apart)

        loads = self.charged(self.settled())
        candidates = [
            each
            for each in self.staying
            if each.request.preemptible
            and now - each.started_at >= self.pool.rules.min_runtime
            and is_borrower(each, loads)
        ]
        for count in range(len(candidates[:9]) + 1):
            for victims in combinations(candidates[:9], count):
                load = Counter(loads)
                for victim in sorted(victims, key=lambda each: each.size.charge):
                    if not is_borrower(victim, load):
                        break
                    load.subtract(self.charged([victim]))
                else:
                    yield {victim.request.id for victim in victims}


class WatchedPool(PoolState):
    """Notes each move: its claimant, and its victims with the books just before each.

    A victim that the same pass had started is released instead of stopped.
    """

    def watch(self):
        self.moves, self.victims = [], {}

    def stop(self, holding, now):
        self.victims[holding.request.id] = Books(self)
        super().stop(holding, now)

    def release(self, request_id):
        self.victims[request_id] = Books(self)
        return super().release(request_id)

    def add_nomination(self, request_id, *rest):
        if self.victims:
            self.moves.append((self.queue[request_id], self.victims))
            self.victims = {}
        super().add_nomination(request_id, *rest)


@dataclass
class Step:
    now: float
    before: Books
    after: Books
    decisions: object
    moves: list
    waiting: list
    replayed: object  # the decisions on a state that was built afresh, in another order


class World:
    def __init__(self, seed, half_life=0):
        self.random = rng = random.Random(seed)
        self.nodes, self.preemptions = [], Counter()
        for number in range(rng.randint(1, 4)):
            size = rng.choice([NODE, NODE, SMALL_NODE])
            foreign = Resources(rng.choice([0, 0, 0, 0, 1]), rng.choice([0, 0, 2000]))
            self.nodes.append((f"n{number}", size, size - foreign, number == 0 or rng.random() > 0.1))
        self.tree, self.projects = [], []
        self._grow(None, sum(size.gpus for _, size, *_ in self.nodes) + rng.choice([-4, 0, 0, 0, 6]), depth=0)
        self.rules = SchedulingRules(min_runtime=rng.choice([0, 0, 0, 50]), hold_after=rng.choice([40, 150, inf]))
        self.rules = replace(self.rules, half_life=half_life)
        self.pool, self.now, self.last_id = self.empty_pool(), 0, 0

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

    def empty_pool(self):
        branches = {}
        for key, (parent, *quota) in enumerate(self.tree):
            branches[key] = QuotaTreeNode(f"b{key}", branches.get(parent), *quota)
        pool = WatchedPool("p", [NodeState(*node) for node in self.nodes], branches, self.rules)
        pool.watch()
        return pool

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
            pool.add_nomination(claim.request.id, claim.nodes, claim.backfilled_holds)
        for hold in shuffled(self.pool.holds):
            pool.add_hold(hold.request.id, hold.nodes, hold.backfilled)
        return pool

    def arrive(self):
        rng = self.random
        self.last_id += 1
        wanted = ResourceRequest(
            rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 4, 8]),
            rng.choice([None] * 7 + [30_000]),
            None,
            rng.choice([1] * 6 + [2, 3]),
        )
        request = SchedulingRequest(
            self.last_id,
            rng.choice(self.projects),
            wanted,
            priority=rng.choice([1, 1, 1, 1, 0, 2]),
            preemptible=rng.random() < 0.85,
            avoid=frozenset(rng.choice([()] * 15 + [["n1"]])),
            time_left=rng.choice([inf, inf, 30, 200]),
            since=self.now,
            guest=rng.random() < 0.05,
        )
        if not unschedulable_reason(self.pool, request):
            self.pool.enqueue(request)

    def could_run(self, request):
        books = Books(pool := self.empty_pool())
        pool.update_guarantees()
        return books.fits(request, []) and books.is_allowed(request)

    def let_exit(self, odds):
        for key, holding in list(self.pool.running.items()):
            if holding.stopping and self.random.random() < odds:
                self.preemptions[key] += 1
                often = holding.request.often_preempted or self.preemptions[key] >= MANY_PREEMPTIONS
                self.pool.enqueue(self.pool.release(key).request._replace(since=self.now, often_preempted=often))

    def decide(self):
        pool, before, replayed = self.pool, Books(self.pool), schedule(self.rebuilt(), self.now)
        pool.watch()
        decisions = schedule(pool, self.now)
        pool.update_shares()
        waiting = [request for key, request in pool.queue.items() if key not in pool.nominations]
        return Step(self.now, before, Books(pool), decisions, pool.moves, waiting, replayed)

    def history(self, length=30):
        rng, pool = self.random, self.pool
        for _ in range(length):
            self.now += (seconds := rng.choice([0, 1, 10, 30]))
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
