import pytest

from quotas.scheduler.admission import PreemptionCause, schedule
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.reasons import preemption_reason
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest
from tests.support.pools import NODE, Bench
from turnwell.quantities import GIB


def causes(pool, **options):
    return {key: stop.cause for key, stop in pool.decide(**options).stops.items()}


@pytest.mark.parametrize("taken", [{"cpu": 11_000}, {"memory": 90 * GIB}])
@pytest.mark.parametrize("project", ["free", "owner"])
def test_g1_it_is_moved_where_it_fits_elsewhere_and_otherwise_stopped(project, taken):
    pool = Bench({"owner": 16, "free": 0})
    first, second = (pool.running(project, 0, f"n{n}", age=n, priority=2, **taken) for n in (1, 2))
    one = pool.ask("owner", 8)
    assert causes(pool) == {first: PreemptionCause.MOVE}
    pool.exit(first)
    assert list(pool.decide().starts) == [first, one]

    other = pool.ask("owner", 8)
    stops = pool.decide().stops
    assert {key: stop.cause for key, stop in stops.items()} == dict.fromkeys([first, second], PreemptionCause.UNCHARGED)
    assert "it is charged nothing" in preemption_reason(pool.pool, pool.pool.running[first], stops[first])
    pool.exit(first, second)
    decisions = pool.decide()
    assert (list(decisions.starts), decisions.stops) == ([other], {})


def test_it_gives_way_only_after_the_minimum_runtime():
    pool = Bench({"owner": 8, "free": 0}, free=(8,), min_runtime=300)
    key = pool.running("free", 0, "n1", cpu=11_000)
    pool.ask("owner", 8)
    assert not causes(pool, after=299)
    assert causes(pool, after=1) == {key: PreemptionCause.UNCHARGED}


def test_it_gives_way_before_a_borrower_is_stopped_but_not_to_one():
    pool = Bench({"owner": 8, "free": 0, "other": 0})
    key, _ = pool.running("free", 0, "n1", cpu=11_000, age=9000), pool.running("other", 8, "n2")
    pool.ask("other", 8)
    assert not causes(pool)
    pool.ask("owner", 8)
    assert causes(pool) == {key: PreemptionCause.UNCHARGED}


def test_it_is_not_started_ahead_of_guaranteed_work():
    pool = Bench({"owner": 8, "free": 0}, free=(8,))
    pool.ask("free", 0, cpu=11_000)
    key = pool.ask("owner", 8)
    decisions = pool.decide()
    assert (list(decisions.starts), decisions.taken_back) == ([key], set())


def test_if_it_cannot_be_preempted_it_takes_only_what_no_gpu_will_need():
    pool = Bench({"owner": 16, "free": 0})
    keys = [pool.ask("free", 0, cpu=4000, preemptible=False) for _ in range(5)]
    starts = pool.decide().starts
    assert [starts[key].nodes for key in keys[:4]] == [("n1",), ("n1",), ("n2",), ("n2",)]
    assert pool.reason(keys[4]) == (
        "Work without GPUs that cannot be preempted may take only the CPU and memory that no GPU needs. No node of "
        "h100 that it may use has 4 CPUs and 2Gi of memory to spare. Work that is preemptible could start now."
    )
    gang = pool.ask("owner", 8, workers=2)
    assert list(pool.decide().starts) == [gang]


def test_room_that_frugal_gpu_work_leaves_is_not_spare():
    pool = Bench({"owner": 8, "free": 0}, free=(8,))
    pool.running("owner", 8, "n1", cpu=1000), pool.running("free", 0, "n1", cpu=8000, preemptible=False)
    pool.ask("free", 0, cpu=8000, preemptible=False)
    assert not pool.decide().starts


def test_nor_is_the_room_that_a_rounded_down_charge_has_used_up():
    pool = Bench({"owner": 8, "free": 0}, free=(8,))
    greedy = pool.running("owner", 1, "n1", cpu=19_000)
    key = pool.ask("free", 0, cpu=4000, preemptible=False)
    assert not pool.decide().starts
    pool.exit(greedy)
    assert list(pool.decide().starts) == [key]


def test_preempting_its_own_projects_work_gains_it_no_more_than_is_spare():
    pool = Bench({"free": 0}, free=(8,), uncharged_cpu=200_000)
    pool.running("free", 0, "n1", cpu=8000, preemptible=False), pool.running("free", 8, "n1")
    pool.ask("free", 0, cpu=8000, preemptible=False, priority=1)
    assert not causes(pool)


def pool_of(*sizes):
    nodes = [NodeState(f"n{number}", size, size) for number, size in enumerate(sizes, start=1)]
    return PoolState("p", nodes, {0: QuotaTreeNode("free")})


def pinned(key=1, **wanted):
    return SchedulingRequest(key, 0, ResourceRequest(**wanted), preemptible=False)


@pytest.mark.parametrize(
    ("wanted", "advice"),
    [
        ({"cpu": 9700}, "at most 9.6 CPUs and 76.8Gi of memory; this needs 9.7 CPUs"),
        ({"memory": 80 * GIB}, "Make it preemptible, ask for that or less, or ask for a GPU."),
        ({"cpu": 5000, "workers": 2}, "holds 1 workers of this size, not 2."),
    ],
)
def test_it_is_refused_if_it_would_strand_a_gpu_on_any_node(wanted, advice):
    assert advice in unschedulable_reason(pool_of(NODE), pinned(**wanted)).reason
    assert not unschedulable_reason(pool_of(NODE), pinned(**wanted)._replace(preemptible=True))

    pool = pool_of(NODE, NODE._replace(gpus=0))
    assert not unschedulable_reason(pool, pinned(**wanted))
    pool.enqueue(pinned(**wanted))
    assert set(schedule(pool).starts[1].nodes) == {"n2"}


def test_where_nodes_have_nothing_to_spare_default_work_still_starts_and_keeps_to_one_node():
    pool = pool_of(*[Resources(1, 4000, 16 * GIB)] * 2)
    assert "at most 1 CPU and 2Gi of memory" in unschedulable_reason(pool, pinned(cpu=2000)).reason
    for key in range(3):
        assert not unschedulable_reason(pool, pinned(key))
        pool.enqueue(pinned(key))
    assert [start.nodes for start in schedule(pool).starts.values()] == [("n1",)] * 3


def test_room_that_is_kept_for_work_that_gives_way_is_spare():
    pool = Bench({"owner": 8, "free": 0}, free=(8, 8))
    moving = pool.pool.running[pool.running("owner", 0, "n1", cpu=7000)]
    pool.pool.stop(moving, pool.now)
    pool.pool.add_destination(moving, ("n2",))
    key = pool.ask("free", 0, cpu=4000, preemptible=False, avoid=frozenset({"n1"}))
    assert list(pool.decide().starts) == [key]
