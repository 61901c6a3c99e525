"""A launcher is admitted with its workers, or not at all."""

from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.resources import ResourceRequest
from tests.support.pools import Bench


def gang(bench, project, gpus, cpu, workers, launcher_cpu):
    wanted = ResourceRequest(gpus, cpu * 1000, None, workers, ResourceRequest(0, launcher_cpu * 1000))
    return bench.request(project, gpus)._replace(wanted=wanted)


def test_a_launcher_goes_beside_a_worker_takes_room_there_and_gives_it_back():
    bench = Bench({"llm": 16})
    bench.pool.enqueue(request := gang(bench, "llm", 8, 90, 2, 4))
    holding = bench.decide().starts[request.id]
    assert (holding.nodes, holding.size.charge) == (("n1", "n2", "n1"), 16)
    assert [node.free.cpu for node in bench.pool.nodes.values()] == [2000, 6000]
    bench.exit(request.id)
    assert all(node.free == node.offered for node in bench.pool.nodes.values())


def test_workers_do_not_start_while_their_launcher_has_no_room():
    bench = Bench({"llm": 16, "other": 0})
    blockers = [bench.running("other", 0, node, cpu=4000, preemptible=False) for node in ("n1", "n2")]
    bench.pool.enqueue(request := gang(bench, "llm", 8, 90, 2, 4))
    assert not bench.decide().starts
    assert "but not for its launcher" in bench.reason(request.id)
    bench.exit(blockers[1])
    assert bench.decide().starts[request.id].nodes[-1] == "n2"


def test_workers_make_way_for_a_launcher_that_fits_on_one_node_only():
    bench = Bench({"llm": 16}, free=(4, 8))
    bench.running("llm", 1, "n2", cpu=60_000)
    bench.pool.enqueue(request := gang(bench, "llm", 4, 30, 1, 70))
    assert bench.decide().starts[request.id].nodes == ("n2", "n1")


def test_preemption_clears_room_for_the_launcher_too():
    bench = Bench({"llm": 16, "other": 0}, free=(8,))
    victims = {bench.running("other", 2, "n1", cpu=40_000) for _ in range(2)}
    bench.pool.enqueue(request := gang(bench, "llm", 4, 10, 1, 50))
    assert set(bench.decide().stops) == victims
    bench.exit(*victims)
    assert bench.decide().starts[request.id].nodes == ("n1", "n1")


def test_a_launcher_that_could_never_fit_is_refused():
    bench = Bench({"llm": 16})
    assert unschedulable_reason(bench.pool, gang(bench, "llm", 8, 96, 2, 1)).field == "launcher.resources"
    assert unschedulable_reason(bench.pool, gang(bench, "llm", 8, 96, 1, 1)) is None
