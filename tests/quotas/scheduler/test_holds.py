import pytest

from quotas.scheduler.admission import PreemptionCause
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.simulation import SimulatedJob, Simulation
from quotas.scheduler.work import SchedulingRequest
from tests.support.pools import Bench


def held(tree=None, **blocker):
    """An 8-GPU request that holds the only node, half of which is still busy."""
    pool = Bench(tree or {"llm": 8}, free=(8,))
    blocker, holder = pool.running("llm", 4, "n1", **blocker), pool.ask("llm", 8)
    pool.decide(after=599)
    assert not pool.pool.holds
    pool.decide(after=1)
    assert pool.reason(holder).endswith("n1 is being held for it.")
    return pool, blocker, holder


def test_the_node_likeliest_to_come_free_is_held():
    pool = Bench({"llm": 24}, free=(8, 8, 8))
    pool.running("llm", 6, "n1", preemptible=False), pool.running("llm", 2, "n2", preemptible=False)
    timed, key = pool.running("llm", 7, "n3", time_left=5000), pool.ask("llm", 8)
    pool.decide(after=600)
    assert pool.pool.holds[key].nodes == ("n3",)
    pool.pool.drop_hold(key)
    pool.exit(timed)
    pool.running("llm", 7, "n3")
    pool.decide()
    assert pool.pool.holds[key].nodes == ("n2",)


def test_held_gpus_are_lent_to_preemptible_work_which_is_stopped_when_the_holder_can_start():
    pool, blocker, holder = held()
    loan = pool.ask("llm", 2)
    assert loan in pool.decide().starts
    pool.exit(blocker)
    assert {key: stop.cause for key, stop in pool.decide().stops.items()} == {loan: PreemptionCause.BACKFILL}
    pool.exit(loan)
    assert list(pool.decide().starts) == [holder]


def test_held_gpus_are_not_lent_to_work_that_fits_elsewhere():
    pool = Bench({"llm": 16})
    pool.running("llm", 6, "n1", time_left=5000, preemptible=False), pool.running("llm", 2, "n2", preemptible=False)
    key = pool.ask("llm", 8)
    pool.decide(after=600)
    small = pool.ask("llm", 2)
    assert pool.decide().starts[small].nodes == ("n2",)
    assert not pool.pool.holds[key].backfilled


def test_work_that_ends_soon_enough_backfills_even_from_behind_in_its_line():
    pool, _, holder = held(time_left=4200)
    long, short = (pool.ask("llm", 2, preemptible=False, time_left=limit) for limit in (3601, 3600))
    assert list(pool.decide().starts) == [short]
    assert pool.reason(long) == (
        "The room on n1 that it needs is held for larger work that has waited long. "
        "Work that is preemptible or limited to 1h may use it meanwhile."
    )
    assert not pool.pool.holds[holder].backfilled


def test_no_time_limit_is_short_enough_where_nobody_knows_when_the_holder_starts():
    pool, *_ = held()
    pool.ask("llm", 2, preemptible=False, time_left=1)
    assert not pool.decide().starts


@pytest.mark.parametrize("waited", [0, 100_000])
@pytest.mark.parametrize("preemptible", [True, False])
def test_a_holder_that_would_borrow_yields_to_guaranteed_work(waited, preemptible):
    pool, blocker, _ = held({"llm": 4, "vision": 4})
    key = pool.ask("vision", 2, preemptible=preemptible)
    assert key in pool.decide(after=waited).starts
    pool.exit(blocker)
    assert not pool.decide().stops


def test_a_holder_that_has_claimed_its_room_is_no_loan_of_the_next_hold():
    pool, blocker, holder = held()
    following, loan = pool.ask("llm", 8), pool.ask("llm", 2)
    pool.decide()
    pool.exit(blocker)
    assert list(pool.decide(after=600).stops) == [loan]
    assert list(pool.pool.holds) == [following]
    pool.exit(loan)
    decisions = pool.decide()
    assert (list(decisions.starts), decisions.stops) == ([holder], {})
    assert not pool.decide(after=600).stops


def test_one_gpu_with_more_than_its_part_of_the_cpus_is_large_too():
    pool = Bench({"llm": 8}, free=(8,))
    for _ in range(7):
        pool.running("llm", 1, "n1")
    key = pool.ask("llm", 1, cpu=23_000)
    pool.decide(after=600)
    assert list(pool.pool.holds) == [key]


def test_a_hold_passes_to_its_projects_more_urgent_work():
    pool, *_ = held(preemptible=False)
    urgent = pool.ask("llm", 8, priority=1)
    pool.decide(after=600)
    assert list(pool.pool.holds) == [urgent]


@pytest.mark.parametrize(
    ("quota", "nodes", "preemptible"),
    [(8, 1, True), (8, 1, False), ({"promised": 8, "limit": 8}, 4, True), (8, 4, False)],
    ids=["on a node", "unpreemptible, on a node", "under a limit", "unpreemptible, under a guarantee"],
)
def test_p5_room_accumulates_for_large_work_under_a_stream_of_small_work(quota, nodes, preemptible):
    pool, simulation = Bench({"llm": quota}, free=[8] * nodes).pool, Simulation()
    arrivals = sorted([(60 * minute, 1) for minute in range(1000)] + [(630, 8)])
    simulation.submit(
        SimulatedJob(SchedulingRequest(key, 0, ResourceRequest(gpus), preemptible=preemptible, since=at), [pool], 300)
        for key, (at, gpus) in enumerate(arrivals)
    )
    list(simulation.steps())
    [large] = [run for run in simulation.runs if run.charge == 8]
    assert 630 + 600 < large.start <= 630 + 600 + 300
    assert not simulation.jobs
