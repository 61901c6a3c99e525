"""Moves and teammates' turns through the portal, where each must outlast the cycle that decided it."""

import pytest
from django.utils import timezone

from tests.support.cast import SLEEP
from tests.support.clock import in_hours
from workloads.models import Attempt, QueueEntry, Workload
from workloads.scheduling import snapshot_cache


@pytest.fixture(params=["small", "large"], autouse=True)
def size(request, cast):
    if request.param == "large":
        request.getfixturevalue("large_pools")
    cast.admin.apply(projects=[{"name": "llm", "approval": None}])


def scatter(cast, workers, backend, **fields):
    """Leaves one of vision's GPUs in use on each node, well within its guarantee."""
    first = cast.owner.submit(project="vision", **{"pool": "h100", **fields})
    backend.settle(workers)
    filler = cast.owner.submit(7)
    backend.settle(workers)
    second = cast.owner.submit(project="vision", pool="h100", preemptible=False)
    backend.settle(workers)
    backend.end(Attempt.objects.get(workload__key=filler))
    assert [nodes_of(key) for key in (first, second)] == [[["h100-1"]], [["h100-2"]]]
    return first


def nodes_of(key):
    return list(Attempt.objects.filter(workload__key=key).values_list("nodes", flat=True))


def test_the_room_of_a_moved_workload_is_kept_through_a_restart_of_the_scheduler(cast, workers, backend):
    moved = scatter(cast, workers, backend)
    body = {"project": "llm", "command": SLEEP, "resources": {"gpus": 8}}
    forecast = cast.owner.expect(200, "POST", "workloads/dry-run/", body)
    assert forecast["reason"] == "It would wait only for 1 workload to be moved, and then start on h100-1."
    claimant = cast.owner.submit(8)
    workers.deliver()
    attempt = Attempt.objects.get(workload__key=moved)
    assert (attempt.outcome, attempt.moves_to) == ("preempted", ["h100-2"])

    snapshot_cache._cache.clear()
    rival = cast.outsider.submit(7, project="ranking")
    workers.deliver()
    assert cast.outsider.workload(rival)["state"] == "queued"
    backend.end(attempt, exit_code=143)
    assert QueueEntry.objects.get(workload__key=moved).nodes == ["h100-2"]
    snapshot_cache._cache.clear()
    backend.settle(workers)
    assert [nodes_of(key) for key in (moved, claimant, rival)] == [[["h100-1"], ["h100-2"]], [["h100-1"]], []]
    assert Workload.objects.values_list("moves", "preemptions").get(key=moved) == (1, 0)


def test_a_workload_is_moved_inside_the_pool_that_it_runs_in_though_it_prefers_another(cast, workers, backend):
    blocker = cast.owner.submit(8, project="vision", pool="a40", preemptible=False)
    moved = scatter(cast, workers, backend, pool=["a40", "h100"])
    claimant = cast.owner.submit(8)
    workers.deliver()
    backend.end(Attempt.objects.get(workload__key=blocker))
    backend.settle(workers)
    assert [nodes_of(key) for key in (moved, claimant)] == [[["h100-1"], ["h100-2"]], [["h100-1"]]]


def test_nothing_is_moved_to_a_node_on_which_it_may_not_start(cast, workers, backend):
    staying = scatter(cast, workers, backend)
    cast.admin.expect(201, "POST", "maintenance/", {"nodes": ["h100-2"], "starts_at": in_hours(2)})
    claimant = cast.owner.submit(8)
    backend.settle(workers)
    assert [nodes_of(key) for key in (staying, claimant)] == [[["h100-1"]], []]


@pytest.mark.parametrize(
    "rule", [{"budget": {"gpu_hours": 0, "when_spent": "wait"}}, {"policy": {"gpus_per_person": 1}}]
)
def test_work_that_could_not_start_again_is_not_moved(cast, workers, backend, rule):
    staying = scatter(cast, workers, backend)
    cast.admin.apply(projects=[{"name": "vision", **rule}])
    claimant = cast.owner.submit(8)
    backend.settle(workers)
    assert [nodes_of(key) for key in (staying, claimant)] == [[["h100-1"]], []]


def test_a_moved_workload_takes_its_room_even_on_a_node_where_it_has_just_failed(cast, workers, backend):
    moved = scatter(cast, workers, backend)
    Workload.objects.filter(key=moved).update(failed_on=["h100-2"], retry_at=timezone.now())
    claimant = cast.owner.submit(8)
    backend.settle(workers)
    assert [nodes_of(key) for key in (moved, claimant)] == [[["h100-1"], ["h100-2"]], [["h100-1"]]]


def test_a_workload_that_two_pools_have_nominated_at_once_starts_in_one(cast, workers, backend):
    key = cast.owner.submit(project="vision", pool=["h100", "a40"])
    for pool in "h100", "a40":
        entry = QueueEntry.objects.filter(pool__name=pool)
        entry.update(is_open=True, leads=True, reservation_kind="claim", nodes=[f"{pool}-1"])
    backend.settle(workers)
    assert nodes_of(key) == [["h100-1"]]


def test_teammates_take_turns_where_only_one_workload_runs_at_a_time(cast, workers, backend):
    cast.admin.apply(projects=[{"name": "llm", "quota": {"h100": {"limit": 8}}}])
    for caller, count in (cast.owner, 4), (cast.teammate, 2), (cast.lead, 1):
        for _ in range(count):
            caller.submit(8)
    people = []
    for _ in range(7):
        backend.settle(workers)
        attempt = Attempt.objects.get(ended_at=None)
        people.append(attempt.requester.name.partition("@")[0])
        backend.end(attempt)
    assert people == ["owner", "teammate", "lead", "owner", "teammate", "owner", "owner"]
