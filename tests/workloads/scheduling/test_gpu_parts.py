"""Parts of a GPU through the database. Every cycle reads its pool afresh here, as it would after a crash."""

import pytest

from quotas.models import Node, Pool
from quotas.scheduler.resources import Resources
from quotas.scheduler.work import FIRST_UNBOUND_GPU_INDEX, NEW_NODE
from tests.support.clock import in_hours
from workloads.models import Attempt, QueueEntry
from workloads.scheduling.cycle import run_scheduling_cycle
from workloads.scheduling.rows import resources_by_node
from workloads.scheduling.snapshot import PoolSnapshot

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _shares_gpus(cast):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}], projects=[{"name": "llm", "approval": None}])


def set_quota(cast, **quota):
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": quota}}])


def place_of(key):
    attempt = Attempt.objects.filter(workload__key=key, ended_at=None).first()
    return attempt and (attempt.nodes[0], attempt.gpu_index)


def snapshot():
    return PoolSnapshot(Pool.objects.get(name="h100"))


def test_parts_fill_one_gpu_at_the_limit_and_a_high_priority_stops_only_one(cast, workers, backend):
    set_quota(cast, guaranteed=1, limit=1)
    *quarters, fifth = (cast.owner.submit(0.25, priority="low") for _ in range(5))
    backend.settle(workers)
    assert set(Attempt.objects.values_list("gpus", "gpu_part", "gpu_index", "usage_gpus")) == {(1, 25, 0, 0.25)}
    assert snapshot().used == 1
    assert resources_by_node(Attempt.objects.all())["h100-1"][:2] == Resources(1, 10_800)[:2]
    assert cast.owner.workload(quarters[0])["reason"] == "Running on h100-1. It has 0.25 of a GPU."
    assert "The GPU that llm shares has 0 free; this needs 0.25" in cast.owner.workload(fifth)["reason"]

    urgent = cast.owner.submit(0.25)
    workers.schedule()
    [victim] = Attempt.objects.filter(outcome="preempted")
    assert QueueEntry.objects.get(workload__key=urgent).gpu_index == 0
    backend.settle(workers)
    assert (place_of(urgent), place_of(victim.workload.key), place_of(fifth)) == (("h100-1", 0), None, None)


def test_the_sharers_of_a_gpu_move_to_one_gpu_although_they_stop_at_different_times(cast, workers, backend):
    halves = [cast.owner.submit(0.5, project="vision", pool="h100") for _ in range(2)]
    filler = cast.owner.submit(7)
    backend.settle(workers)
    cast.outsider.submit(project="ranking", preemptible=False)
    backend.settle(workers)
    cast.owner.act("cancel", filler)
    backend.settle(workers)
    large = cast.owner.submit(8)
    workers.schedule()
    first, second = Attempt.objects.filter(outcome="preempted", moves_to_gpu=0).order_by("pk")
    backend.end(first, exit_code=143)
    workers.schedule()
    assert (place_of(first.workload.key), place_of(large)) == (("h100-2", 0), None)
    backend.end(second, exit_code=143)
    backend.settle(workers)
    assert [place_of(key) for key in (*halves, large)] == [("h100-2", 0), ("h100-2", 0), ("h100-1", None)]


def test_when_sharing_is_switched_off_sharers_stay_counted_and_waiting_parts_are_told(cast, workers, backend):
    set_quota(cast, guaranteed=1, limit=1)
    *_, waiting = (cast.owner.submit(0.5) for _ in range(3))
    backend.settle(workers)
    Pool.objects.filter(name="h100").update(gpu_sharing=False)
    backend.end(Attempt.objects.earliest("pk"))
    workers.deliver()
    assert (snapshot().used, place_of(waiting)) == (1, None)
    assert "does not share GPUs" in cast.owner.workload(waiting)["reason"]


def test_parts_that_cannot_be_preempted_share_the_gpu_that_is_not_on_loan(cast, workers, backend):
    set_quota(cast, guaranteed=1)
    loan = {"lender": "vision", "borrower": "llm", "pool": "h100", "gpus": 2, "ends_at": in_hours(1)}
    cast.admin.expect(201, "POST", "loans/", loan)
    keys = []
    for _ in range(3):
        keys.append(cast.owner.submit(0.5, preemptible=False))
        backend.settle(workers)
    assert list(map(place_of, keys)) == [("h100-1", 0), ("h100-1", 0), None]
    assert "would outlast a loan" in cast.owner.workload(keys[2])["reason"]


def test_parts_share_a_gpu_of_a_node_that_has_yet_to_come(cast, settings):
    pool = Pool.objects.get(name="h100")
    keys = [cast.owner.submit(0.25), cast.outsider.submit(0.25, project="ranking")]
    Pool.objects.filter(pk=pool.pk).update(max_nodes=2)
    node = pool.nodes.get(name="h100-1")
    Node.objects.filter(pool=pool).delete()
    settings.LOCAL_BACKEND = False
    run_scheduling_cycle(pool.pk)
    node.save(force_insert=True)  # It has come, but no pod is bound to it yet.
    keys.append(cast.owner.submit(0.25, image="busybox"))
    run_scheduling_cycle(pool.pk)
    own, other, joined = map(place_of, keys)
    assert {own, other} == {(NEW_NODE, FIRST_UNBOUND_GPU_INDEX), (NEW_NODE, FIRST_UNBOUND_GPU_INDEX + 1)}
    assert joined == own

    Attempt.objects.filter(workload__key=keys[0]).update(nodes=[node.name])
    state = snapshot().state
    assert (state.used, state.nodes[node.name].free.gpus) == (2, 6)
