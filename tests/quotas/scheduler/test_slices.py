"""The pure scheduler in pools with MIG slices and replicas."""

import os
from collections import Counter
from dataclasses import replace

import pytest

from quotas.scheduler.admission import schedule
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.reasons import waiting_reasons
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.slices import DeviceKind, SliceLayout
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest
from tests.quotas.scheduler.test_promises import PROMISES
from tests.support.domains import LEVELS, random_domains
from tests.support.pools import NODE
from tests.support.worlds import WatchedPool, World
from turnwell.quantities import GIB

WHOLE = DeviceKind("gpu")
G1, G2, G3 = (DeviceKind(f"g{n}", f"{n}g.{gib}gb", n, 7, memory=gib * GIB) for n, gib in ((1, 10), (2, 20), (3, 40)))
REPLICA = DeviceKind("gpu", replicas=4, memory=20 * GIB)
BALANCED = {G1: 2, G2: 1, G3: 1}


def nodes_with(*devices):
    """Returns the layout, and each node's name and capacity."""
    by_name = {f"n{number}": counts for number, counts in enumerate(devices, start=1)}
    layout = SliceLayout("gpu", {name: {kind.resource: kind for kind in counts} for name, counts in by_name.items()})
    amounts = {name: {kind.resource: count for kind, count in counts.items()} for name, counts in by_name.items()}
    return layout, {name: layout.with_devices(NODE, name, amounts[name]) for name in by_name}


def pool_with(*devices, guarantees=(1,), **rules):
    layout, capacities = nodes_with(*devices)
    branches = {key: QuotaTreeNode(f"p{key}", None, gpus * layout.scale) for key, gpus in enumerate(guarantees)}
    nodes = [NodeState(name, capacity, capacity) for name, capacity in capacities.items()]
    return PoolState("mig", nodes, branches, SchedulingRules(slices=layout, **rules))


def part(hundredths, **fields):
    return ResourceRequest(1, gpu_part=hundredths, **fields)


def by_memory(gib):
    return ResourceRequest(1, gpu_memory=gib * GIB, is_sized_by_memory=True)


def ask(pool, wanted, project=0, **options):
    key = 1 + max([0, *pool.queue, *pool.running])
    pool.enqueue(SchedulingRequest(key, project, wanted, **options))
    return key


@pytest.mark.parametrize(
    ("devices", "wanted", "kind", "gpus"),
    [
        (BALANCED, part(14), G1, 0.14),
        (BALANCED, part(15), G2, 0.29),
        (BALANCED, part(10, gpu_memory=30 * GIB), G3, 0.43),
        (BALANCED, by_memory(10), G1, 0.14),
        (BALANCED, by_memory(11), G2, 0.29),
        (BALANCED, ResourceRequest(1), G3, 0.43),
        (BALANCED | {WHOLE: 1}, ResourceRequest(1), WHOLE, 1),
        (BALANCED | {WHOLE: 1}, part(50), WHOLE, 1),
        ({REPLICA: 32}, part(25), REPLICA, 0.25),
        ({REPLICA: 32}, ResourceRequest(1, workers=2), REPLICA, 0.5),
        ({REPLICA: 32}, part(25, cpu=48_000), REPLICA, 4),
    ],
)
def test_a_request_gets_the_smallest_slice_that_will_do_and_is_charged_its_part(devices, wanted, kind, gpus):
    pool = pool_with(devices)
    size = pool.shapes.size(wanted)
    assert pool.shapes.slices.counts_in(size.per_worker) == {kind: 1}
    assert pool.shapes.shown(size.charge) == gpus
    assert pool.shapes.slices.held_by(pool.shapes.slices.in_devices(size), ["n1"], kind.resource) == size
    assert not unschedulable_reason(pool, SchedulingRequest(1, 0, wanted))


@pytest.mark.parametrize(
    ("devices", "wanted", "advice"),
    [
        (BALANCED, ResourceRequest(2), "only one. Ask for `gpus: 0.42` to get a 3g.40gb MIG slice (3/7 of a GPU)"),
        ({REPLICA: 32}, part(50), "replica (1/4 of a GPU), which is less than 0.5. Ask for 0.25 or less"),
        (BALANCED, by_memory(41), "None has more than 40Gi"),
        (BALANCED | {WHOLE: 2}, ResourceRequest(3), "at most 2 whole GPUs, not 3"),
        (BALANCED, part(14, cpu=100_000), "offer at most 96 CPUs"),
    ],
)
def test_what_no_slice_gives_is_refused_with_what_would_work(devices, wanted, advice):
    assert advice in unschedulable_reason(pool_with(devices), SchedulingRequest(1, 0, wanted)).reason


def test_only_the_holder_of_the_right_slice_is_preempted():
    pool = pool_with(BALANCED, guarantees=(1, 0))
    *_, large = (ask(pool, part(hundredths), project=1) for hundredths in (14, 14, 28, 42))
    assert len(schedule(pool).starts) == 4
    ask(pool, part(42))
    assert list(schedule(pool).stops) == [large]


def test_a_hold_for_a_large_slice_leaves_the_small_ones_free():
    pool = pool_with(BALANCED, guarantees=(1,), hold_after=10)
    ask(pool, part(42), preemptible=False)
    schedule(pool)
    holder = ask(pool, part(42))
    schedule(pool, 20)
    assert "No 3g.40gb MIG slice is free in mig" in waiting_reasons(pool, 20)[holder]
    assert list(pool.holds) == [holder]
    small = ask(pool, part(28, cpu=1000, memory=GIB), since=20)
    assert list(schedule(pool, 21).starts) == [small]
    assert not pool.holds[holder].backfilled


class SlicedWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        rng = self.random
        choices = [BALANCED, BALANCED | {WHOLE: 2}, {G1: 7}, {G3: 2, WHOLE: 1}, {REPLICA: 8}, {WHOLE: 4}]
        layout, capacities = nodes_with(BALANCED, *rng.choices(choices, k=rng.randint(0, 2)))
        self.nodes = [(name, capacity, capacity) for name, capacity in capacities.items()]
        self.has_topology = seed % 2 == 1
        self.domains = {name: random_domains(rng) if self.has_topology else () for name in capacities}
        self.tree, self.projects, self.has_extras = [], [], False
        self._grow(None, sum(capacity.gpus for capacity in capacities.values()), depth=0)
        self.rules = replace(SchedulingRules(slices=layout), hold_after=self.rules.hold_after)
        self.rules = replace(self.rules, topology=LEVELS if self.has_topology else ())
        self.pool = self.empty_pool(WatchedPool)
        self.pool.watch()

    def new_request(self):
        sizes = [part(14), part(14), part(25), part(28), part(42), part(14, cpu=30_000), by_memory(15)]
        sizes += [ResourceRequest(1), ResourceRequest(2), ResourceRequest(1, workers=2), ResourceRequest(0)]
        if self.has_topology:
            sizes += [ResourceRequest(1, workers=workers, within=level) for workers in (2, 3) for level in LEVELS]
        while True:
            request = super().new_request()._replace(wanted=self.random.choice(sizes))
            if not self.pool.shapes.refusal(request.wanted, "p"):
                return request._replace(preemptible=request.preemptible or not request.wanted.gpus)


@pytest.mark.slow
def test_the_promises_hold_and_no_device_is_given_twice():
    tested = Counter()
    for seed in range(int(os.environ.get("TURNWELL_TEST_SEEDS", 5))):
        for number, step in enumerate(SlicedWorld(seed).history()):
            try:
                for promise in PROMISES:
                    tested[promise.__name__] += sum(promise(step))
                assert all(min(room.amounts) >= 0 for room in step.after.left(step.after.running.values()).values())
                assert "turnwell/" not in " ".join(waiting_reasons(step.after.pool, step.now).values())
            except AssertionError as error:
                error.add_note(f"Seed {seed}, step {number}")
                raise
    assert tested["a_branch_within_its_guarantee_loses_nothing"] > 0
    assert tested["nothing_idles_while_work_that_fits_waits"] >= 20
