"""Gangs in a pool with blocks and racks. `test_promises.py` has the random histories."""

import random

import pytest

from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.fewest_domains import choose_nodes
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.obstacles import ObstacleCause, guarantee_obstacle
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.topology import ZONE_LABEL
from tests.support.domains import LEVELS, least_span, span
from tests.support.pools import NODE, Bench


class RackedBench(Bench):
    """`layout` has a word for each of the nodes n1, n2 and so on: its labels, with `/` between them."""

    def __init__(self, layout, tree=None, topology=LEVELS, **rules):
        super().__init__(tree or {"llm": 64, "other": 0}, free=())
        labels = [tuple(word.split("/")) for word in layout.split()]
        nodes = [NodeState(f"n{number}", NODE, NODE, domains=own) for number, own in enumerate(labels, start=1)]
        self.pool = PoolState("h100", nodes, self.pool.branches, SchedulingRules(topology=topology, **rules))

    def request(self, project, gpus, within="", launcher_cpu=None, **options):
        request = super().request(project, gpus, **options)
        launcher = ResourceRequest(cpu=launcher_cpu) if launcher_cpu else None
        return request._replace(wanted=request.wanted._replace(within=within, launcher=launcher))

    def fill(self, project, nodes, gpus=8, **options):
        return [self.running(project, gpus, node, **options) for node in nodes.split()]

    def start(self, workers, gpus=8, **options):
        key = self.ask("llm", gpus, workers=workers, **options)
        started = self.decide().starts.get(key)
        return started and " ".join(started.nodes)

    def refusal(self, workers, **options):
        refusal = unschedulable_reason(self.pool, self.request("llm", 8, workers=workers, **options))
        return refusal and (refusal.field, refusal.reason)


TWO_BLOCKS = "a/r1 a/r1 a/r2 a/r2 b/r1 b/r1 b/r2 b/r2"


@pytest.mark.parametrize(
    ("layout", "workers", "nodes"),
    [
        pytest.param("a/r1 a/r1 a/r1 a/r2 a/r2", 2, "n4 n5", id="the tightest rack"),
        pytest.param("a/r1 b/r1 b/r2 c/r1 c/r2 c/r3", 2, "n2 n3", id="one name in two blocks is two racks"),
        pytest.param("a/r1 a/r2 a/r3 b/r1 b/r1 c/r1", 3, "n1 n2 n3", id="the widest level first"),
        pytest.param("a/r1 a/r1 a/r1 a/r2 a/r2 a/r3 a/r3", 4, "n4 n5 n6 n7", id="the largest rack stays whole"),
        pytest.param("a/r10 a/r2 a/r10 a/r2", 4, "n2 n4 n1 n3", id="ranks in network order"),
        pytest.param("/ / a/r1 a/r2", 2, "n3 n4", id="nodes without labels are far apart"),
        pytest.param("/r1 a/r1 a/r2 /r1", 2, "n1 n4", id="a rack needs no block"),
    ],
)
def test_a_gang_is_kept_together(layout, workers, nodes):
    assert RackedBench(layout).start(workers) == nodes


def test_of_two_racks_with_the_same_room_the_one_in_use_is_taken():
    bench = RackedBench("a/r1 a/r1 a/r2 a/r2 a/r2")
    bench.fill("llm", "n3")
    assert bench.start(2) == "n4 n5"


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 3000), marks=pytest.mark.exhaustive)])
def test_no_choice_of_nodes_spans_fewer_domains(seeds):
    for seed in seeds:
        rng = random.Random(seed)
        layout = " ".join("/".join(rng.choices(["x", "y", "z", ""], [4, 4, 2, 1], k=3)) for _ in range(8))
        pool = RackedBench(layout, topology=("zone", *LEVELS)).pool
        slots = {node: rng.choice([0, 1, 1, 2, 4]) for node in pool.nodes.values()}
        workers = rng.randint(2, 10)
        chosen = choose_nodes(pool.topology, slots, workers)
        assert (chosen and span(chosen)) == least_span(slots, workers), seed
        assert not chosen or (len(chosen) == workers and all(chosen.count(node) <= slots[node] for node in chosen))


def test_with_within_a_gang_waits_for_one_domain_and_is_told_why_and_for_how_long():
    bench = RackedBench(TWO_BLOCKS)
    bench.fill("llm", "n1 n3 n5", preemptible=False)
    bench.running("llm", 8, "n7", preemptible=False, time_left=500)
    assert not bench.start(2, within="rack")
    key = bench.last_id
    assert bench.reason(key).startswith("32 GPUs are free in h100, but no rack has more than 8; this needs 16 in one.")
    assert guarantee_obstacle(bench.pool, bench.pool.queue[key], 0).cause is ObstacleCause.NOT_PREEMPTIBLE
    assert bench.start(2, within="block") == "n2 n4"
    assert estimate_starts(bench.pool, 0) == {key: 500}


def test_a_launcher_lies_within_the_domain_too():
    bench = RackedBench("a/r1 a/r1 a/r2 a/r2 a/r2 b/r1")
    assert bench.start(2, within="rack", launcher_cpu=40_000) == "n3 n4 n5"
    assert not bench.start(2, within="rack", launcher_cpu=40_000)
    assert bench.start(2, launcher_cpu=40_000) == "n1 n2 n5"


def test_what_no_domain_could_hold_is_refused_with_what_would_work():
    bench = RackedBench(TWO_BLOCKS)
    assert bench.refusal(2, within="rack") is None
    assert bench.refusal(3, within="rack") == (
        "within",
        "The largest rack of h100 holds 2 workers of this size, not 3. "
        "Ask for 2 or fewer, use `within: block`, or leave `within` out.",
    )
    assert "holds 1 worker of this size beside the launcher" in bench.refusal(2, within="rack", launcher_cpu=40_000)[1]
    assert bench.refusal(1, within="row")[1] == "Pool h100 has no level 'row'. Name one of its levels: block, rack."
    assert "Pool h100 has no topology" in RackedBench("a a", topology=()).refusal(2, within="rack")[1]
    assert "No node of h100 has the label rack." in RackedBench("a/ a/").refusal(2, within="rack")[1]


def test_an_autoscaler_adds_nodes_within_a_zone_but_not_within_a_rack():
    bench = RackedBench("a/r1 b/r1 b/r1", topology=(ZONE_LABEL, "rack"), node=NODE, max_nodes=5)
    assert "An autoscaler cannot choose a new node's rack" in bench.refusal(3, within="rack")[1]
    assert "The largest zone of h100 holds 4 workers" in bench.refusal(5, within=ZONE_LABEL)[1]
    assert bench.start(3, within=ZONE_LABEL) == "n2 n3 (new node)0"
    assert not bench.start(2, within="rack")


@pytest.mark.parametrize("within", ["", "rack"])
def test_victims_are_taken_from_one_rack_though_cheaper_ones_are_scattered(within):
    bench = RackedBench(TWO_BLOCKS)
    bench.fill("other", "n1 n3 n5 n7", age=10)
    bench.fill("other", "n2 n4 n8", age=5000)
    bench.fill("other", "n6", age=4000)
    key = bench.ask("llm", 8, workers=2, within=within)
    assert len(bench.decide().stops) == 2
    assert set(bench.pool.nominations[key].nodes) == {"n5", "n6"}


@pytest.mark.parametrize(("within", "victims"), [("", 0), ("rack", 1)])
def test_only_within_stops_work_for_the_sake_of_fewer_domains(within, victims):
    bench = RackedBench("a/r1 a/r1 a/r2 a/r2")
    bench.fill("other", "n1 n3")
    bench.ask("llm", 8, workers=2, within=within)
    assert len(bench.decide().stops) == victims


def test_a_gang_that_is_moved_stays_within_one_rack():
    bench = RackedBench("a/r1 a/r2 a/r3 a/r4 a/r4", {"llm": 8, "other": 32})
    gang = bench.running("other", 2, "n1", "n1", within="rack")
    bench.fill("other", "n2 n3 n4 n5", gpus=6, preemptible=False)
    bench.ask("llm", 8)
    bench.decide()
    assert bench.pool.running[gang].moves_to == ("n4", "n5")


@pytest.mark.parametrize("within", ["", "rack"])
def test_work_is_moved_out_of_one_rack_for_a_gang(within):
    bench = RackedBench(TWO_BLOCKS, {"llm": 16, "other": 48})
    bench.fill("other", "n1 n3 n5 n7", gpus=1, age=10)
    bench.fill("other", "n2 n4 n8", gpus=1, age=5000)
    bench.fill("other", "n6", gpus=1, age=4000)
    key = bench.ask("llm", 8, workers=2, within=within)
    assert len(bench.decide().stops) == 2
    assert span(map(bench.pool.nodes.get, bench.pool.nominations[key].nodes)) == (1, 1)


@pytest.mark.parametrize(("within", "held"), [("", ("n3", "n6")), ("rack", ("n5", "n6"))])
def test_a_hold_stays_in_one_rack_at_the_cost_of_a_longer_wait_only_with_within(within, held):
    bench = RackedBench(TWO_BLOCKS)
    bench.fill("llm", "n1 n2 n4 n5 n7 n8", preemptible=False)
    bench.running("other", 2, "n3", preemptible=False)
    key = bench.ask("llm", 8, workers=2, within=within)
    bench.decide(after=600)
    assert bench.pool.holds[key].nodes == held


def test_of_equally_busy_nodes_a_hold_takes_neighbours():
    bench = RackedBench("a/r1 b/r1 a/r2 b/r1")
    bench.fill("llm", "n1 n2 n3 n4", preemptible=False)
    key = bench.ask("llm", 8, workers=2)
    bench.decide(after=600)
    assert bench.pool.holds[key].nodes == ("n2", "n4")


def test_a_nomination_and_a_hold_give_up_nodes_whose_labels_have_changed():
    bench = RackedBench("a/r1 a/r2 a/r3 a/r3")
    key = bench.ask("llm", 8, workers=2, within="rack")
    bench.pool.add_nomination(key, ("n1", "n2"))
    assert bench.decide().starts[key].nodes == ("n3", "n4")
    key = bench.ask("llm", 8, workers=2, within="rack")
    bench.pool.add_hold(key, ("n1", "n2"))
    assert not bench.decide().starts
    assert bench.pool.holds[key].nodes == ("n3", "n4")


@pytest.mark.parametrize(
    ("layout", "taken", "workers", "nodes"),
    [
        ("a/r1 a/r1 a/r1", (7, 7, 0), 2, "n3 n3"),
        ("a/r1 a/r1 a/r1", (7, 0, 6), 2, "n3 n3"),
        ("a/r1 a/r1 a/r2", (7, 7, 0), 2, "n3 n3"),
        ("a/r1 a/r1 a/r1 a/r1", (7, 6, 4, 5), 6, "n2 n2 n3 n3 n3 n3"),
    ],
)
def test_a_gang_takes_the_fewest_nodes_of_a_rack_and_of_those_the_fullest(layout, taken, workers, nodes):
    bench = RackedBench(layout)
    for number, gpus in enumerate(taken, start=1):
        bench.running("llm", gpus, f"n{number}")
    assert bench.start(workers, gpus=1) == nodes
