from dataclasses import replace

import pytest

from quotas.scheduler.admission import PreemptionCause
from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.obstacles import ObstacleCause, guarantee_obstacle
from quotas.scheduler.reasons import preemption_reason, waiting_reasons
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.work import NEW_NODE, SchedulingRequest
from tests.support.pools import NODE, Bench


def scattered(nodes=4, tree=None, rules=None, **options):
    """A 1-GPU job on every node, of a project that is within its guarantee. The one on n1 is the youngest."""
    pool = Bench(tree or {"a": 8 * nodes - 8, "b": 8}, free=[8] * nodes, **(rules or {}))
    return pool, [pool.running("b", 1, f"n{n}", age=10 * n, **options) for n in range(1, nodes + 1)]


def moves(pool, **options):
    """By victim, where it goes. That is nowhere if it is only stopped."""
    return {key: pool.pool.running[key].moves_to for key in pool.decide(**options).stops}


def obstacle(pool, key):
    found = guarantee_obstacle(pool.pool, pool.pool.queue[key], pool.now)
    return found and found.cause


def test_g2_the_job_that_loses_least_is_moved_and_both_run():
    pool, [youngest, *_] = scattered()
    key = pool.ask("a", 8)
    stops = pool.decide().stops
    assert {victim: stop.cause for victim, stop in stops.items()} == {youngest: PreemptionCause.MOVE}
    assert preemption_reason(pool.pool, pool.pool.running[youngest], stops[youngest]) == (
        "Moved: work within a guarantee needs its place on n1, and fits nowhere else. Room is kept for it on n2."
    )
    assert obstacle(pool, key) is ObstacleCause.VICTIMS_STOPPING
    pool.exit(youngest)
    assert {key: start.nodes for key, start in pool.decide().starts.items()} == {youngest: ("n2",), key: ("n1",)}


def test_room_and_quota_are_kept_for_moved_work_while_it_stops_and_through_a_restart():
    tree = {"a": 8, "b": {"promised": 2, "limit": 2}, "c": 0}
    pool, [moved, _] = scattered(2, tree)
    key = pool.ask("a", 8)
    pool.decide()
    restarted = Bench(tree)
    restarted.last_id = key
    for allocation in pool.pool.running.values():
        restarted.pool.add_allocation(replace(allocation))
    restarted.pool.enqueue(pool.pool.queue[key])
    restarted.pool.add_nomination(key, ("n1",))
    restarted.ask("b", 1), restarted.ask("c", 7)
    fits = restarted.ask("c", 6)
    assert list(restarted.decide().starts) == [fits]
    restarted.exit(moved)
    assert list(restarted.decide().starts) == [moved, key]


def test_a_destination_that_has_left_the_pool_keeps_nothing():
    pool, [moved, _] = scattered(2)
    allocation = pool.pool.release(moved)
    pool.pool.add_allocation(replace(allocation, stopping=True, moves_to=("gone",)))
    pool.pool.release(moved)
    assert (pool.pool.nodes.idle_gpus, pool.branch("b").load) == (15, 1)


@pytest.mark.parametrize(("guarantee", "options"), [(7, {}), (8, {"guest": True})])
def test_nothing_is_moved_for_work_without_a_guarantee_behind_it(guarantee, options):
    pool, _ = scattered(tree={"a": guarantee, "b": 8})
    key = pool.ask("a", 8, **options)
    assert (moves(pool), obstacle(pool, key)) == ({}, None)


def test_a_borrower_is_stopped_before_anything_is_moved():
    pool = Bench({"a": 8, "b": 8, "c": 0}, free=(8, 8, 8))
    pool.running("b", 1, "n1"), pool.running("b", 1, "n2")
    borrower = pool.running("c", 8, "n3", age=90_000)
    pool.ask("a", 8)
    assert moves(pool) == {borrower: ()}


def test_borrowers_are_stopped_to_make_room_for_the_moved_work_too():
    pool = Bench({"a": 8, "b": 8, "c": 0})
    moved, _ = pool.running("b", 1, "n1"), pool.running("b", 2, "n2")
    beside, young = pool.running("c", 7, "n1"), pool.running("c", 3, "n2")
    pool.running("c", 3, "n2", age=500)
    pool.ask("a", 8)
    assert moves(pool) == {beside: (), young: (), moved: ("n2",)}


def test_a_projects_own_work_is_moved_whatever_its_priority():
    pool, [youngest, _] = scattered(2, {"b": 16}, priority=2)
    pool.ask("b", 8)
    assert moves(pool) == {youngest: ("n2",)}


def test_a_gang_gets_all_its_nodes_and_nothing_is_moved_onto_them():
    pool, keys = scattered(4)
    pool.ask("a", 8, workers=3)
    assert moves(pool) == dict.fromkeys(keys[:3], ("n4",))


def test_a_gang_is_moved_whole_with_its_launcher():
    pool = Bench({"a": 8, "b": 8})
    gang = SchedulingRequest(99, pool.keys["b"], ResourceRequest(3, workers=2, launcher=ResourceRequest()))
    pool.pool.enqueue(gang)
    pool.pool.start(gang, pool.pool.shapes.size(gang.wanted), ("n1", "n2", "n1"), 0)
    pool.ask("a", 8)
    assert moves(pool) == {99: ("n2", "n2", "n1")}  # the launcher fits beside 8 GPUs of the default size


@pytest.mark.parametrize("other_nodes", [0, 20])
def test_smaller_work_moves_on_to_make_room_for_larger(other_nodes):
    pool = Bench({"a": 8, "b": 8}, free=[8, 7, 3] + [0] * other_nodes)
    large, small = pool.running("b", 5, "n1"), pool.running("b", 3, "n2")
    pool.ask("a", 8)
    assert moves(pool) == {large: ("n2",), small: ("n3",)}


def test_work_whose_cpus_strand_gpus_is_moved_although_its_charge_was_rounded_down():
    pool = Bench({"a": 14, "b": 2})
    moved, _ = pool.running("b", 1, "n1", cpu=23_000), pool.running("b", 1, "n2", cpu=23_000, age=10)
    pool.ask("a", 7)
    assert moves(pool) == {moved: ("n2",)}


def test_nobody_is_stopped_unless_all_the_moved_work_has_a_place():
    pool = Bench({"a": 8, "b": 16, "c": 0}, free=(8, 8, 8))
    for node in "n1", "n2", "n3":
        pool.running("b", 5, node), pool.running("c", 1, node)
    key = pool.ask("a", 8)
    assert (moves(pool), obstacle(pool, key)) == ({}, ObstacleCause.NO_ROOM_TO_MOVE)
    assert pool.reason(key).endswith("may not be stopped, and no room was found to move it to.")


def test_work_is_moved_only_to_nodes_that_it_may_use():
    pool, [first, second, _] = scattered(3, avoid=frozenset({"n2"}))
    pool.ask("a", 8, avoid=frozenset({"n2", "n3"}))
    assert moves(pool) == {first: ("n3",)}
    assert not pool.pool.running[second].stopping


def test_work_is_not_moved_to_a_node_that_does_not_exist_yet():
    pool, _ = scattered(1, {"a": 8, "b": 8}, {"node": NODE, "max_nodes": 2})
    pool.ask("a", 8, avoid=frozenset({NEW_NODE}))
    assert not moves(pool)


@pytest.mark.parametrize(("holders_guarantee", "is_moved"), [(8, False), (0, True)])
def test_work_is_moved_onto_held_room_only_if_the_holder_would_borrow(holders_guarantee, is_moved):
    pool = Bench({"a": 8, "b": 8, "c": holders_guarantee}, free=(8, 8, 8))
    avoid = frozenset({"n3"})
    moved, _ = pool.running("b", 1, "n1", avoid=avoid), pool.running("b", 1, "n2", preemptible=False)
    pool.pool.add_hold(pool.ask("c", 8, avoid=frozenset({"n1", "n3"})), ("n2",))
    pool.ask("a", 8, avoid=avoid)
    assert moves(pool) == ({moved: ("n2",)} if is_moved else {})


@pytest.mark.parametrize(("earlier_moves", "rest"), [(1, 3600), (2, 7200), (5, 57_600)])
def test_moved_work_is_left_alone_for_twice_as_long_each_time(earlier_moves, rest):
    pool, [_, oldest] = scattered(2, moves=earlier_moves)
    key = pool.ask("a", 8)
    assert (moves(pool, after=rest - 21), obstacle(pool, key)) == ({}, ObstacleCause.MOVED_LATELY)
    assert moves(pool, after=1) == {oldest: ("n1",)}


def test_a_forecast_knows_when_moved_work_may_be_moved_again():
    pool, _ = scattered(2, moves=1, time_left=50_000)
    key = pool.ask("a", 8)
    pool.decide()
    assert estimate_starts(pool.pool, pool.now) == {key: 3580}


def test_work_that_the_same_cycle_has_started_is_placed_elsewhere_and_never_stopped():
    pool = Bench({"a": 16}, free=(8, 8))
    small = pool.ask("a", 1, priority=1)
    large = pool.ask("a", 8, avoid=frozenset({"n2"}))
    decisions = pool.decide()
    assert {key: start.nodes for key, start in decisions.starts.items()} == {small: ("n2",), large: ("n1",)}
    assert (decisions.stops, decisions.taken_back) == ({}, set())


@pytest.mark.parametrize(
    ("setting", "asked", "cause"),
    [
        ({"preemptible": False}, {}, ObstacleCause.NOT_PREEMPTIBLE),
        ({"rules": {"min_runtime": 300}}, {}, ObstacleCause.MIN_RUNTIME),
        ({}, {"avoid": frozenset({"n1", "n2"})}, ObstacleCause.NODES_AVOIDED),
        ({}, {"cpu": 97_000}, ObstacleCause.NODES_UNAVAILABLE),
        (
            {"tree": {"d": {"promised": 9, "limit": 9}, "d/a": 8, "d/b": 1}, "preemptible": False},
            {},
            ObstacleCause.QUOTA,
        ),
    ],
)
def test_a_guarantee_that_waits_has_a_cause_and_its_reason_says_it(setting, asked, cause):
    pool, _ = scattered(2, **setting)
    key = pool.ask("a", 8, **asked)
    assert not moves(pool)
    found = guarantee_obstacle(pool.pool, pool.pool.queue[key], pool.now)
    assert found.cause is cause
    assert found.sentence in pool.reason(key)


def test_a_hold_and_a_nomination_are_causes_too():
    pool = Bench({"a": 8, "b": 8, "c": 8}, free=(8, 8, 8))
    blocker, elsewhere = pool.running("c", 1, "n1", preemptible=False), frozenset({"n2", "n3"})
    holder, key = pool.ask("b", 8, avoid=elsewhere), pool.ask("a", 4, avoid=elsewhere, preemptible=False)
    pool.pool.add_hold(holder, ("n1",))
    assert obstacle(pool, key) is ObstacleCause.HOLD
    pool.pool.stop(pool.pool.running[blocker], 0)
    pool.pool.add_nomination(holder, ("n1",))
    assert obstacle(pool, key) is ObstacleCause.KEPT_FOR_OTHERS


def test_requests_are_explained_one_at_a_time_as_they_are_together():
    pool, _ = scattered(2)
    keys = [pool.ask("a", gpus, person=person) for gpus in (8, 8, 7) for person in (1, 2)]
    pool.decide()
    reasons = waiting_reasons(pool.pool)
    assert len(set(reasons.values())) > 2
    assert [waiting_reasons(pool.pool, only=[key, 999]) for key in keys] == [{key: reasons[key]} for key in keys]


@pytest.mark.parametrize(("waited", "cleared"), [(600, "n1"), (3600, "n2")], ids=["not yet firm", "firm"])
def test_moves_leave_the_node_of_a_firm_hold_alone_if_they_can(waited, cleared):
    pool, _ = scattered(3, {"a": 8, "b": 8, "c": 0})
    pool.pool.add_hold(pool.ask("c", 8, avoid=frozenset({"n2", "n3"})), ("n1",))
    pool.running("b", 1, "n2"), pool.running("b", 2, "n3")
    key = pool.ask("a", 8)
    pool.decide(after=waited)
    assert pool.pool.nominations[key].nodes == (cleared,)


@pytest.mark.parametrize("gpus", [1, 0.5])
def test_work_is_moved_beside_a_firm_hold_although_a_fresh_borrower_could_be_stopped_later(gpus):
    pool = Bench({"a": 1, "b": 15, "c": 0}, free=(8, 8, 1, 1), min_runtime=100, gpu_sharing=gpus < 1)
    pool.pool.add_hold(pool.ask("c", 8, avoid=frozenset({"n2", "n3", "n4"})), ("n1",))
    pool.now = 3600
    pool.running("b", 7, "n1", preemptible=False), pool.running("b", 7, "n2", preemptible=False)
    pool.running("c", 1, "n2")
    moved = pool.running("b", 1, "n3", age=100)
    pool.ask("a", gpus, avoid=frozenset({"n4"}))
    assert moves(pool) == {moved: ("n4",)}
