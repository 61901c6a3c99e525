"""Parts of a GPU: who shares one, what that is charged, and who is stopped."""

import pytest

from quotas.scheduler.admission import PreemptionCause, schedule
from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.resources import ResourceRequest, Resources
from tests.support.pools import Bench
from turnwell.quantities import MIB

ONE_GPU = {"promised": 1, "limit": 1}


def sharing(tree, free=(8,), **rules):
    return Bench(tree, free, gpu_sharing=True, **rules)


def places(decisions):
    return [(start.nodes[0], start.gpu_index) for start in decisions.starts.values()]


def test_four_quarters_share_a_gpu_and_another_project_gets_its_own():
    bench = sharing({"llm": 4, "vision": 4})
    for _ in range(5):
        bench.ask("llm", 0.25)
    assert places(bench.decide()) == [("n1", 0)] * 4 + [("n1", 1)]
    bench.ask("vision", 0.25)
    assert places(bench.decide()) == [("n1", 2)]
    assert (bench.branch("llm").used, bench.pool.nodes["n1"].free.gpus) == (2, 5)


def test_a_part_gets_its_share_of_the_default_cpu_and_memory_and_is_counted_as_that_part():
    shapes = sharing({"llm": 4}).pool.shapes
    size = shapes.size(ResourceRequest(1, gpu_part=25))
    assert (size.per_worker, shapes.usage_of(size)) == (Resources(1, 2700, 22_118 * MIB), 0.25)
    assert shapes.usage_of(shapes.size(ResourceRequest(1, cpu=40_000, gpu_part=25))) == 3


@pytest.mark.parametrize(("part", "count", "gpus"), [(0.25, 9, 3), (0.6, 5, 5), (0.5, 1, 0)])
def test_queued_parts_are_demand_for_the_gpus_that_they_would_touch(part, count, gpus):
    bench = sharing({"llm": 4})
    if not gpus:
        bench.running("llm", 0.5, "n1", gpu_index=0)
    for _ in range(count):
        bench.ask("llm", part)
    assert bench.branch("llm").queued == gpus


def test_the_cpu_of_sharers_adds_up_against_quota():
    bench = sharing({"llm": ONE_GPU})
    first, second, third = (bench.ask("llm", 0.1, cpu=11_000) for _ in range(3))
    assert list(bench.decide().starts) == [first, second]
    assert "its sharers' CPU and memory would then count as a further GPU" in bench.reason(third)


def test_a_gpu_counts_against_the_guarantee_once_if_any_sharer_cannot_be_preempted():
    bench = sharing({"llm": 1})
    bench.running("llm", 0.25, "n1", gpu_index=0, preemptible=False)
    bench.running("llm", 0.5, "n1", gpu_index=1)
    _, last = (bench.ask("llm", 0.5, preemptible=False) for _ in range(2))
    assert places(bench.decide()) == [("n1", 0)]
    assert "would then count against the guarantee" in bench.reason(last)


def test_one_borrowed_gpu_is_cleared_for_four_quarters_and_comes_free_with_its_last_sharer():
    bench = sharing({"llm": 2, "vision": 0}, free=(2,))
    for _ in range(2):
        bench.running("vision", 0.5, "n1", gpu_index=0, age=1000)
    first, second = (bench.running("vision", 0.5, "n1", gpu_index=1) for _ in range(2))
    quarters = [bench.ask("llm", 0.25) for _ in range(4)]
    assert set(bench.decide().stops) == {first, second}
    assert bench.reason(quarters[3]).startswith("Room for 0.25 of a GPU is kept for it on n1.")
    bench.exit(first)
    assert not bench.decide().starts
    bench.exit(second)
    assert places(bench.decide()) == [("n1", 1)] * 4


def test_nobody_is_stopped_on_a_gpu_that_a_protected_sharer_would_keep():
    bench = sharing({"llm": 1, "vision": 0}, free=(1,), min_runtime=100)
    bench.running("vision", 0.5, "n1", gpu_index=0, age=1000)
    bench.running("vision", 0.25, "n1", gpu_index=0)
    bench.ask("llm", 1)
    assert not bench.decide().stops
    assert len(bench.decide(after=100).stops) == 2


def test_a_high_priority_stops_one_sharer_and_only_if_no_gpu_can_be_borrowed():
    bench = sharing({"llm": 1}, free=(2,))
    *_, newest = (bench.running("llm", 0.25, "n1", gpu_index=0, age=age) for age in (40, 30, 20, 10))
    bench.ask("llm", 0.9, priority=1)
    assert places(bench.decide()) == [("n1", 1)]
    bench.ask("llm", 0.25, priority=1)
    assert {key: stop.cause for key, stop in bench.decide().stops.items()} == {newest: PreemptionCause.PRIORITY}


def test_parts_do_not_keep_a_held_gpu_shared():
    bench = sharing({"llm": 1}, free=(1,), hold_after=10)
    first = bench.running("llm", 0.25, "n1", gpu_index=0)
    whole = bench.ask("llm", 1)
    bench.decide(after=10)
    bench.ask("llm", 0.25, preemptible=False)
    lent = bench.ask("llm", 0.25)
    assert list(bench.decide().starts) == [lent]
    bench.exit(first)
    assert bench.decide().stops[lent].cause is PreemptionCause.BACKFILL
    bench.exit(lent)
    assert list(bench.decide().starts) == [whole]


def test_people_take_turns_by_their_parts():
    bench = sharing({"llm": 1}, free=(1,))
    bench.running("llm", 0.5, "n1", gpu_index=0, person=1)
    for _ in range(2):
        bench.running("llm", 0.1, "n1", gpu_index=0, person=2)
    _, next_in_turn = (bench.ask("llm", 0.25, person=person) for person in (1, 2))
    assert queue_order(bench.pool)[0] == next_in_turn
    assert list(bench.decide().starts) == [next_in_turn]


def test_a_waiting_part_is_told_what_is_free_and_when_it_may_start():
    bench = sharing({"llm": 3}, free=(3,))
    for index, part in enumerate([0.8, 0.9, 0.4]):
        bench.running("llm", part, "n1", gpu_index=index)
    bench.running("llm", 0.5, "n1", gpu_index=2, time_left=500)
    key = bench.ask("llm", 0.25)
    assert not bench.decide().starts
    assert bench.reason(key).startswith("The 3 GPUs that llm shares have at most 0.2 free; this needs 0.25")
    assert estimate_starts(bench.pool, bench.now) == {key: 500}


def test_a_cycle_that_may_stop_nothing_only_starts_what_fits():
    bench = sharing({"llm": 2, "vision": 0}, free=(2,))
    bench.running("vision", 1, "n1")
    bench.running("llm", 0.5, "n1", gpu_index=0)
    _, fitting = bench.ask("llm", 0.75), bench.ask("llm", 0.5)
    decisions = schedule(bench.pool, may_stop=False)
    assert (list(decisions.starts), decisions.stops) == ([fitting], {})
    assert bench.decide().stops


def test_a_part_could_never_start_where_sharing_is_off():
    bench = Bench({"llm": 4})
    refusal = unschedulable_reason(bench.pool, bench.request("llm", 0.25))
    assert refusal.field == "resources.gpus"
    assert "does not share GPUs, so it cannot give 0.25 of one. Ask for 1" in refusal.reason


def test_a_gang_takes_room_on_another_node_to_spare_a_sharer():
    bench = sharing({"llm": 16, "guest": 0}, free=(8, 8))
    bench.running("llm", 2, "n1", cpu=76_000, preemptible=False)
    bench.running("llm", 1, "n2", cpu=86_000, preemptible=False)
    _, younger = (bench.running("guest", 0.5, "n1", cpu=10_000, gpu_index=0, age=age) for age in (20, 10))
    bench.ask("llm", 1, cpu=10_000, workers=2)
    assert list(bench.decide().stops) == [younger]


@pytest.mark.parametrize(
    ("quota", "free", "ending"),
    [
        (ONE_GPU, 8, "llm uses 1 of its limit of 1 h100 GPUs; a GPU counts as 1 even if only 0.6 of it is used."),
        (1, 1, "0 GPUs are free in h100."),
    ],
)
def test_a_waiting_part_is_not_told_that_it_needs_a_whole_gpu(quota, free, ending):
    bench = sharing({"llm": quota}, free=(free,))
    bench.running("llm", 0.5, "n1", gpu_index=0)
    assert f"this needs 0.6, so it waits for room there or for another GPU. {ending}" in bench.reason(
        bench.ask("llm", 0.6)
    )


def test_a_part_opens_a_gpu_where_joining_would_stop_one_more_sharer():
    bench = sharing({"llm": 8})
    bench.running("llm", 1, "n1", cpu=25_000, preemptible=False)
    bench.running("llm", 1, "n1", cpu=30_000, age=400)
    greedy = bench.running("llm", 0.1, "n1", cpu=30_000, gpu_index=0)
    bench.running("llm", 0.4, "n1", cpu=1000, gpu_index=0)
    bench.running("llm", 0.5, "n1", cpu=1000, gpu_index=0, age=10_000)
    bench.ask("llm", 0.4, cpu=30_000, priority=1)
    assert list(bench.decide().stops) == [greedy]


def test_a_part_borrows_room_on_a_shared_gpu_before_it_stops_anybody_for_a_free_one():
    bench = sharing({"llm": 2, "guest": 0})
    bench.running("llm", 0.25, "n1", cpu=20_000, gpu_index=0)
    bench.running("guest", 7, "n1", cpu=1000)
    bench.ask("llm", 0.25, cpu=20_000), bench.ask("guest", 8)
    decisions = bench.decide()
    assert (places(decisions), decisions.stops) == ([("n1", 0)], {})
