import random

import pytest

from quotas.scheduler.mix import WorkMix
from quotas.scheduler.resources import ResourceRequest
from tests.support.pools import Bench
from turnwell.quantities import GIB


def start(bench, gpus, cpu=None, memory=None, part=100):
    """Returns the allocation, or None for work that does not fit, which is taken out of the queue again."""
    request = bench.request("llm", gpus)._replace(wanted=ResourceRequest(gpus, cpu, memory, gpu_part=part))
    bench.pool.enqueue(request)
    allocation = bench.decide().starts.get(request.id)
    if not allocation:
        bench.pool.dequeue(request.id)
    return allocation


@pytest.mark.parametrize("needs", [{"cpu": 20_000}, {"memory": 160 * GIB}], ids=["cpu", "memory"])
def test_work_does_not_take_the_cpu_or_memory_that_another_gpu_of_the_node_needs(needs):
    bench = Bench({"llm": 16})
    for node, count in ("n1", 6), ("n2", 2):
        for _ in range(count):
            bench.running("llm", 1, node, cpu=12_000, memory=96 * GIB)
    assert start(bench, 1, **needs).nodes == ("n2",)


def test_a_free_node_is_kept_for_large_work_that_the_pool_has_not_seen_yet():
    bench = Bench({"llm": 16})
    assert {start(bench, 1, cpu=cpu).nodes for cpu in (20_000, 4_000, 20_000, 20_000, 12_000)} == {("n1",)}
    assert start(bench, 8).nodes == ("n2",)


def test_a_part_leaves_a_gap_that_the_mix_can_fill():
    bench = Bench({"llm": 8}, free=(8,), gpu_sharing=True)
    for _ in range(4):
        start(bench, 1, part=50)
    roomy = start(bench, 1, part=30)
    tight = start(bench, 1, part=75)
    assert start(bench, 1, part=20).gpu_index == roomy.gpu_index != tight.gpu_index


def test_work_of_the_default_size_goes_to_the_fullest_node_without_being_measured():
    bench = Bench({"llm": 16}, free=(8, 4))
    allocations = [start(bench, gpus) for gpus in (1, 2, 0)]
    assert {allocation.nodes for allocation in allocations} == {("n2",)}
    assert bench.pool.mix.measure() is None


def test_the_mix_forgets_work_that_has_ended():
    bench = Bench({"llm": 16})
    heavy = start(bench, 1, cpu=20_000)
    start(bench, 1)
    assert bench.pool.mix.measure()
    bench.exit(heavy.request.id)
    assert bench.pool.mix.measure() is None


def test_a_random_mix_fills_a_pool_further_than_the_fullest_node_first_does(monkeypatch):
    def allocated():
        chance = random.Random(1)
        bench = Bench({"llm": 160}, free=(8,) * 20, gpu_sharing=True, min_runtime=60)
        total = 0
        for _ in range(300):
            part = chance.choice([20, 30, 40, 60, 75, 100, 100, 100])
            cpu, memory = part * chance.choice([30, 100, 220]), part * chance.choice([200, 800, 1700]) * 2**20
            total += part if start(bench, 1, cpu, memory, part) else 0
        return total

    by_mix = allocated()
    monkeypatch.setattr(WorkMix, "measure", lambda *_: None)
    assert by_mix > allocated()
