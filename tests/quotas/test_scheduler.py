import copy
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quotas.scheduler.admission import schedule
from quotas.scheduler.limits import why_never
from quotas.scheduler.resources import Resources, Wanted
from quotas.scheduler.sizing import Shapes
from quotas.scheduler.state import Branch, NodeState, PoolState, Request
from turnwell.quantities import GIB

NODE = Resources(8, 96_000, 768 * GIB)
LLM, VISION = 1, 2


def pool(free=(8, 8), *, department_limit=None, limit=None, guaranteed=8):
    research = Branch("research", None, 16, department_limit)
    branches = {0: research, LLM: Branch("llm", research, guaranteed, limit), VISION: Branch("vision", research, 8)}
    nodes = [NodeState(f"n{n}", NODE, Resources(gpus, NODE.cpu, NODE.memory)) for n, gpus in enumerate(free, start=1)]
    return PoolState("h100", nodes, branches)


def ask(id, gpus, project=LLM, cpu=None, memory=None, workers=1, **options):
    return Request(id, project, Wanted(gpus, cpu, memory, workers), **options)


def test_the_fullest_node_that_fits_is_chosen():
    assert schedule(pool(free=(8, 1, 3, 5)), [ask(1, 2)]).starts[1].nodes == ("n3",)


def test_small_work_leaves_a_whole_node_free():
    decisions = schedule(pool(), [ask(1, 2), ask(2, 4), ask(3, 2), ask(4, 8, VISION)])
    assert decisions.waits == {}


def test_a_gang_starts_whole_or_not_at_all():
    assert schedule(pool(free=(8, 4)), [ask(1, 4, workers=3)]).starts[1].nodes == ("n2", "n1", "n1")
    decisions = schedule(pool(free=(7, 7)), [ask(1, 4, workers=3)])
    assert decisions.waits == {1: "h100 has room for 2 of its 3 workers, which start together."}


def test_inside_a_project_priority_comes_before_age():
    assert list(schedule(pool(free=(8,)), [ask(1, 8), ask(2, 8, priority=1), ask(3, 8, priority=1)]).starts) == [2]


def test_work_within_a_guarantee_goes_before_older_and_more_urgent_borrowing():
    assert list(schedule(pool(free=(8,), guaranteed=0), [ask(1, 8, priority=2), ask(2, 8, VISION)]).starts) == [2]


def test_what_does_not_fit_is_passed_over():
    assert list(schedule(pool(free=(4,)), [ask(1, 8), ask(2, 4)]).starts) == [2]


@pytest.mark.parametrize(
    ("state", "queue", "reason"),
    [
        (pool(limit=10), [ask(1, 6), ask(2, 8)], "llm uses 6 of its limit of 10 h100 GPUs; this needs 8."),
        (pool(department_limit=9), [ask(1, 6, VISION), ask(2, 4)], "research uses 6 of its limit of 9 h100 GPUs"),
        (pool(free=(6, 6)), [ask(2, 8)], "12 GPUs are free in h100, but no node has 8."),
        (pool(free=(1, 0)), [ask(2, 4)], "1 GPU is free in h100; this needs 4."),
        (pool(free=()), [ask(2, 4)], "Pool h100 has no nodes yet."),
        (pool(free=(8,)), [ask(2, 4, avoid=frozenset({"n1"}))], "It avoids 1 node"),
        (pool(free=(8,)), [ask(1, 1, cpu=60_000), ask(2, 1, cpu=60_000)], "No node in h100 has 1 GPU, 60 CPUs"),
        (pool(), [ask(1, 6, preemptible=False), ask(2, 4, preemptible=False)], "llm has 6 of its 8 guaranteed"),
        (pool(limit=8), [ask(1, 4), ask(2, 1, cpu=72_000)], "this counts as 6, for the CPU and memory it takes"),
    ],
)
def test_every_wait_has_a_reason_with_numbers(state, queue, reason):
    assert reason in schedule(state, queue).waits[2]


def test_work_that_is_charged_nothing_is_capped_for_each_project():
    decisions = schedule(pool(), [*(ask(n, 0, cpu=10_000) for n in range(10)), ask(10, 0, VISION, cpu=10_000)])
    assert list(decisions.waits) == [9]
    assert "llm holds 90 CPUs" in decisions.waits[9]


@pytest.mark.parametrize(
    ("wanted", "charge"),
    [
        (Wanted(8, 90_000, 700 * GIB), 8),
        (Wanted(1, 48_000), 4),
        (Wanted(0, None, 383 * GIB), 3),
        (Wanted(0), 0),
        (Wanted(0, 11_000, workers=4), 3),
    ],
)
def test_cpu_and_memory_are_no_way_around_quota(wanted, charge):
    assert Shapes([NODE]).size(wanted).charge == charge


def test_defaults_are_the_gpus_part_of_a_node_less_a_margin():
    assert Shapes([NODE]).size(Wanted(4)).each.cpu == 43_200
    assert Shapes([NODE]).size(Wanted(0)).each == Resources(0, 1000, 2 * GIB)
    assert Shapes([Resources(16, 1000, 3 * GIB)]).size(Wanted(0)).charge == 0


def test_in_a_pool_without_gpus_quota_counts_cpus():
    shapes = Shapes([Resources(0, 32_000, 128 * GIB)])
    assert shapes.unit == "CPU"
    assert [shapes.size(wanted).charge for wanted in (Wanted(), Wanted(0, 2500), Wanted(0, 1000, 64 * GIB))] == [
        1,
        3,
        16,
    ]


@st.composite
def histories(draw):
    branches = {}
    for key in range(draw(st.integers(1, 6))):
        guaranteed = draw(st.integers(0, 12))
        limit = draw(st.none() | st.integers(guaranteed, 24))
        branches[key] = Branch(f"b{key}", draw(st.sampled_from([None, *branches.values()])), guaranteed, limit)
    sizes = st.sampled_from([NODE, Resources(4, 32_000, 200 * GIB)])
    nodes = [
        NodeState(f"n{n}", size, size, draw(st.integers(0, 5)) > 0)
        for n, size in enumerate(draw(st.lists(sizes, max_size=5)))
    ]
    projects = [
        key for key, branch in branches.items() if all(other.parent is not branch for other in branches.values())
    ]
    wanted = st.builds(Wanted, st.integers(0, 8), st.sampled_from([None, 500, 30_000]), st.none(), st.integers(1, 3))
    asks = draw(st.lists(st.tuples(st.sampled_from(projects), wanted, st.integers(0, 2), st.booleans()), max_size=25))
    return PoolState("p", nodes, branches), [Request(n, *fields) for n, fields in enumerate(asks)]


def totals(state, holdings, only_unpreemptible=False):
    used = Counter()
    for holding in holdings:
        if not (only_unpreemptible and holding.preemptible):
            used.update(dict.fromkeys(state.branches[holding.project].upwards(), holding.size.charge))
    return used


@given(histories(), st.randoms(use_true_random=False))
def test_no_pass_overfills_a_node_or_passes_a_limit(history, random):
    state, queue = history
    running = []
    for _ in range(4):
        decisions = schedule(state, queue)
        assert decisions.starts.keys() ^ decisions.waits.keys() == {request.id for request in queue}
        assert all(len(decisions.starts[r.id].nodes) == r.wanted.workers for r in queue if r.id in decisions.starts)
        running += decisions.starts.values()
        queue = [request for request in queue if request.id in decisions.waits]
        for node in state.nodes.values():
            held = sum((each.size.each * each.nodes.count(node.name) for each in running), Resources())
            assert held.fits_in(node.capacity if node.usable else Resources())
        assert all(b.limit is None or used <= b.limit for b, used in totals(state, running).items())
        assert all(used <= b.guaranteed for b, used in totals(state, running, only_unpreemptible=True).items())
        assert schedule(state, queue).starts == {}, "something was left waiting that fits"
        for holding in random.sample(running, len(running) // 2):
            running.remove(holding)
            state.release(holding)


@given(histories(), st.randoms(use_true_random=False))
def test_the_same_input_gives_the_same_decisions(history, random):
    state, queue = history
    assert schedule(copy.deepcopy(state), random.sample(queue, len(queue))) == schedule(state, queue)


@given(histories())
def test_what_is_refused_as_impossible_could_not_start_in_an_empty_pool(history):
    state, queue = history
    for request in queue:
        if why_never(state, request):
            assert not schedule(copy.deepcopy(state), [request]).starts
