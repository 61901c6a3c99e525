import random

import pytest

from quotas.scheduler.admission import schedule
from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import NEW_NODE, Allocation, SchedulingRequest
from tests.support.pools import NODE, Bench
from tests.support.worlds import World


def bench(free=(8, 8), *, department_limit=None, limit=None, guaranteed=8, **rules):
    tree = {
        "research": {"promised": 16, "limit": department_limit},
        "research/llm": {"promised": guaranteed, "limit": limit},
        "research/vision": 8,
    }
    return Bench(tree, free, **rules)


def test_the_fullest_node_that_fits_is_chosen():
    pool = bench(free=(8, 1, 3, 5))
    key = pool.ask("llm", 2)
    assert pool.decide().starts[key].nodes == ("n3",)


def test_small_work_leaves_a_whole_node_free():
    pool = bench()
    keys = [pool.ask("llm", gpus) for gpus in (2, 4, 2)] + [pool.ask("vision", 8)]
    assert sorted(pool.decide().starts) == keys


def test_a_gang_starts_whole_or_not_at_all():
    roomy, tight = bench(free=(8, 4)), bench(free=(7, 7))
    key = roomy.ask("llm", 4, workers=3)
    assert roomy.decide().starts[key].nodes == ("n2", "n1", "n1")
    key = tight.ask("llm", 4, workers=3)
    assert not tight.decide().starts
    assert tight.reason(key) == "h100 has room for 2 of its 3 workers, which start together."


def test_inside_a_project_priority_comes_before_age():
    pool = bench(free=(8,))
    keys = [pool.ask("llm", 8, priority=priority) for priority in (0, 1, 1)]
    assert list(pool.decide().starts) == [keys[1]]
    assert queue_order(pool.pool) == [keys[2], keys[0]]


def test_work_within_a_guarantee_goes_before_older_and_more_urgent_borrowing():
    pool = Bench({"llm": 0, "vision": 8}, free=(8,))
    pool.ask("llm", 8, priority=2)
    key = pool.ask("vision", 8)
    assert list(pool.decide().starts) == [key]


def test_idle_gpus_are_borrowed_in_proportion_to_weight_at_every_level():
    pool = Bench({"a": {"weight": 3}, "a/one": 0, "a/two": {"weight": 2}, "b": 0, "b/three": 0})
    for project in "one", "two", "three":
        for _ in range(16):
            pool.ask(project, 1)
    assert not pool.decide().stops
    assert [pool.branch(name).used for name in ("one", "two", "three")] == [4, 8, 4]


def test_a_share_is_no_cap():
    pool = Bench({"llm": {"weight": 0}, "vision": 16})
    key = pool.ask("llm", 8, workers=2)
    assert key in pool.decide().starts
    assert pool.branch("llm").share == 0


def test_what_does_not_fit_is_passed_over():
    pool = bench(free=(4,))
    pool.ask("llm", 8)
    key = pool.ask("llm", 4)
    assert list(pool.decide().starts) == [key]


def test_work_that_prefers_another_pool_takes_only_what_nobody_here_wants():
    pool = Bench({"llm": 8, "vision": 0}, free=(8,))
    guest, local = pool.ask("llm", 8, guest=True), pool.ask("vision", 8)
    assert list(pool.decide().starts) == [local]
    assert not pool.decide(after=10_000).stops
    assert (pool.branch("llm").demand, pool.pool.holds) == (0, {})
    pool.exit(local)
    assert guest in pool.decide().starts


@pytest.mark.parametrize(
    ("options", "first", "second", "reason"),
    [
        ({"limit": 10}, ("llm", 6, {}), (8, {}), "llm uses 6 of its limit of 10 h100 GPUs; this needs 8."),
        ({"department_limit": 9}, ("vision", 6, {}), (4, {}), "research uses 6 of its limit of 9 h100 GPUs"),
        ({"free": (6, 6)}, None, (8, {}), "12 GPUs are free in h100, but no node has 8."),
        ({"free": (1, 0)}, None, (4, {}), "1 GPU is free in h100; this needs 4."),
        ({"free": ()}, None, (4, {}), "Pool h100 has no nodes yet."),
        ({"free": (8,)}, None, (4, {"avoid": frozenset({"n1"})}), "It may not use 1 of"),
        ({"free": (8,)}, ("llm", 1, {"cpu": 60_000}), (1, {"cpu": 60_000}), "No node in h100 has 1 GPU, 60 CPUs"),
        ({}, ("llm", 6, {"preemptible": False}), (4, {"preemptible": False}), "llm has 6 of its 8 guaranteed"),
        ({"free": (8,)}, None, (8, {"preemptible": False}), "The pool is short of GPUs, so that is down from 8."),
        ({"limit": 8}, ("llm", 4, {}), (1, {"cpu": 72_000}), "this counts as 6, for the CPU and memory it takes"),
        ({"free": (8,)}, ("llm", 8, {}), (1, {}), "llm uses 8, and 1 more would pass its share of 8, so"),
    ],
)
def test_every_wait_has_a_reason_with_numbers(options, first, second, reason):
    pool = bench(**options)
    if first:
        pool.ask(*first[:2], **first[2])
        assert pool.decide().starts
    key = pool.ask("llm", second[0], **second[1])
    pool.decide()
    assert reason in pool.reason(key)


def test_work_that_is_charged_nothing_is_capped_for_each_project():
    pool = bench()
    keys = [pool.ask("llm", 0, cpu=10_000) for _ in range(10)]
    pool.ask("vision", 0, cpu=10_000)
    pool.decide()
    assert list(pool.pool.queue) == keys[-1:]
    assert "llm holds 90 CPUs" in pool.reason(keys[-1])


def test_what_is_refused_as_impossible_could_not_start_in_an_empty_pool():
    refused = 0
    for seed in range(300):
        world, rng = World(seed), random.Random(seed)
        wanted = ResourceRequest(rng.randint(0, 9), rng.choice([None, 500, 40_000]), None, rng.randint(1, 3))
        request = SchedulingRequest(1, rng.choice(world.projects), wanted, preemptible=rng.random() < 0.5)
        if unschedulable_reason(world.pool, request):
            refused += 1
            world.pool.enqueue(request)
            assert not schedule(world.pool).starts
    assert refused > 50


def test_a_pool_that_autoscales_admits_up_to_its_maximum_and_prefers_nodes_that_exist():
    pool = Bench({"llm": 24}, free=(8,), node=NODE, max_nodes=3)
    keys = [pool.ask("llm", 8, preemptible=False) for _ in range(3)] + [pool.ask("llm", 8)]
    starts = pool.decide().starts
    assert [starts[key].nodes[0].startswith(NEW_NODE) for key in keys[:3]] == [False, True, True]
    assert keys[3] not in starts


def test_a_node_is_added_rather_than_a_borrower_stopped_unless_none_came_before():
    pool = Bench({"llm": 16, "vision": 0}, free=(8,), node=NODE, max_nodes=2)
    borrower = pool.running("vision", 8, "n1")
    pool.ask("llm", 8)
    assert not pool.decide().stops
    pool.exit(pool.last_id)
    pool.ask("llm", 8, avoid=frozenset({NEW_NODE}))
    assert list(pool.decide().stops) == [borrower]


def test_the_place_in_line_is_the_order_in_which_work_then_starts():
    pool = Bench({"llm": 4, "vision": 0, "other": 4}, free=(8,))
    blocker = pool.running("other", 8, "n1", preemptible=False)
    for project in "vision", "vision", "llm", "llm", "llm", "llm":
        pool.ask(project, 2 if project == "llm" else 1)
    pool.exit(blocker)
    line = queue_order(pool.pool)
    assert line[:2] == [4, 5]
    assert list(pool.decide().starts) == line[:5]


def test_a_start_is_estimated_only_as_far_as_time_limits_reach():
    pool = Bench({"llm": 8}, free=(8,))
    pool.running("llm", 8, "n1", age=400, time_left=1000)
    first, second, _ = pool.ask("llm", 8, time_left=500), pool.ask("llm", 8), pool.ask("llm", 8)
    pool.decide()
    assert estimate_starts(pool.pool, pool.now) == {first: 600, second: 1100}


@pytest.mark.parametrize("gpus", [8, 0])
@pytest.mark.parametrize("usable", [True, False])
def test_a_changed_offer_leaves_the_state_as_if_it_was_built_with_it(gpus, usable):
    node = NODE._replace(gpus=gpus)
    reduced = node._replace(cpu=500 + 10_800 * gpus)

    def build(offered):
        pool = PoolState("p", [NodeState("n1", node, offered, usable)], {0: QuotaTreeNode("llm", promised=50)})
        request = SchedulingRequest(1, 0, ResourceRequest(gpus // 8, cpu=400))
        pool.add_allocation(Allocation(request, pool.shapes.size(request.wanted), ("n1",)))
        return pool

    def facts(pool):
        pool.update_shares()
        project, n1 = pool.branches[0], pool.nodes["n1"]
        hosts = [host.name for host in pool.nodes.with_room_for(Resources(cpu=90_000))]
        return pool.capacity, project.guaranteed, project.share, pool.has_spare_room, n1.room, n1.free_later, hosts

    pool = build(node)
    before = facts(pool)
    pool.change_offer("n1", reduced)
    assert facts(pool) == facts(build(reduced)) != before
    pool.change_offer("n1", node)
    assert facts(pool) == before
