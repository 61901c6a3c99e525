"""Parts of a GPU under the device plugin, against the real control plane. The test plays the kubelet."""

import pytest

from quotas.models import Node
from tests.support.cluster import GPU, IMAGE
from tests.support.reservations import ReservationPods, gpu_of
from tests.support.waiting import eventually
from workloads import tasks
from workloads.backends.kubernetes.backend import KubernetesBackend
from workloads.backends.kubernetes.names import object_path
from workloads.backends.kubernetes.nodes import pod_requests
from workloads.models import Attempt, UnknownJob
from workloads.periodic.garbage_collection import collect_garbage
from workloads.specs.states import Outcome

pytestmark = pytest.mark.cluster


class Crash(BaseException):
    pass


def crash(*_, **__):
    raise Crash


@pytest.fixture
def reservations(cast, workers, pretend, on_kubernetes):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}])
    return ReservationPods(pretend, workers)


@pytest.fixture
def node(pretend, reservations):
    name = pretend.add(**{GPU: "2"})
    eventually(lambda: Node.objects.filter(name=name, taints=[], ready=True).exists())
    return name


def quarters(cast, count):
    return [cast.owner.submit(0.25, image=IMAGE) for _ in range(count)]


def finish(workers, pretend, key, pod):
    pretend.end(pod, 0, "Completed")
    workers.until(key, "succeeded")


def test_four_quarters_share_a_reservation_pod_which_goes_with_the_last_also_after_a_crash(
    cast, workers, pretend, reservations, node, monkeypatch
):
    keys = quarters(cast, 5)
    pods = reservations.run(*keys)
    assert len({gpu_of(pod) for pod in pods[:4]}) == 1
    assert gpu_of(pods[4]) != gpu_of(pods[0])
    assert [pod_requests(pod)[GPU] for pod in pods] == [0] * 5
    assert [pod_requests(pod)[GPU] for pod in reservations.live()] == [1, 1]
    collect_garbage()
    workers.deliver()
    assert not UnknownJob.objects.exists()
    assert not Node.objects.get(name=node).foreign

    for key, pod in zip(keys[:3], pods, strict=False):
        finish(workers, pretend, key, pod)
    assert len(reservations.live()) == 2
    finish(workers, pretend, keys[4], pods[4])
    assert [f"GPU-{pod['metadata']['uid']}" for pod in reservations.live()] == [gpu_of(pods[3])]

    with monkeypatch.context() as dying:
        dying.setattr(KubernetesBackend, "release_gpu", crash)
        pretend.end(pods[3], 0, "Completed")
        with pytest.raises(Crash):
            tasks.reconcile_attempt(Attempt.objects.get(ended_at=None).pk)
    workers.until(keys[3], "succeeded")
    assert reservations.jobs() == reservations.live() == []
    assert {pod["metadata"]["deletionGracePeriodSeconds"] for pod in reservations.pods()} == {1}


@pytest.mark.exhaustive
def test_whole_gpus_wait_for_a_reservation_pod_that_is_still_leaving(cast, workers, pretend, reservations, node):
    [sharer] = quarters(cast, 1)
    [pod] = reservations.run(sharer)
    whole = cast.owner.submit(2, image=IMAGE)
    finish(workers, pretend, sharer, pod)
    workers.until(whole, "starting", f"Insufficient {GPU}")
    reservations.let_go()
    pretend.run(pretend.bound_pod(whole))
    assert workers.until(whole, "running").attempts.count() == 1


@pytest.mark.exhaustive
def test_a_crash_between_the_reservation_and_its_sharer_leaves_nothing(cast, workers, reservations, node, monkeypatch):
    [key] = quarters(cast, 1)
    with monkeypatch.context() as dying:
        dying.setattr("workloads.backends.kubernetes.manifests.dependents", crash)
        with pytest.raises(Crash):
            workers.deliver()
    assert len(reservations.jobs()) == 1
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    assert reservations.jobs() == []


@pytest.mark.exhaustive
def test_the_sweep_releases_a_leftover_unless_an_unknown_job_uses_it(cast, workers, pretend, reservations, node):
    [key] = quarters(cast, 1)
    [pod] = reservations.run(key)
    # As after a restore, the portal knows nothing of this attempt.
    Attempt.objects.update(key="other-1", shared_gpu="", check_at=None)
    collect_garbage()
    workers.deliver()
    assert len(reservations.live()) == 1
    assert sorted(UnknownJob.objects.values_list("gpus", flat=True)) == [0, 1]
    pretend.end(pod, 0, "Completed")
    collect_garbage()
    workers.deliver()
    assert reservations.jobs() == reservations.live() == []


@pytest.mark.exhaustive
def test_sharers_are_requeued_when_their_reservation_pod_is_evicted(cast, workers, pretend, reservations, node):
    def grace_left(pod):
        return pretend.api.find(object_path("pods", pod))["metadata"]["deletionGracePeriodSeconds"]

    keys = quarters(cast, 2)
    pods = reservations.run(*keys)
    [evicted] = reservations.live()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted["metadata"]["name"]}}
    pretend.api.call("POST", f"{object_path('pods', evicted)}/eviction", eviction)
    # Only the watcher's report brings this about.
    eventually(lambda: workers.deliver() or Attempt.objects.filter(outcome=Outcome.EVICTED).count() == 2)
    assert "the pod that reserves its shared GPU has been stopped" in cast.owner.workload(keys[0])["reason"]

    pretend.end(pods[0], 143, "Error")  # the first returns while the second is still stopping
    [again] = reservations.run(keys[0])
    assert gpu_of(again) != gpu_of(pods[0])
    assert grace_left(evicted) > 300
    pretend.end(pods[1], 143, "Error")
    assert gpu_of(reservations.run(keys[1])[0]) == gpu_of(again)
    assert grace_left(evicted) == 1


@pytest.mark.exhaustive
def test_a_reservation_pod_that_cannot_name_its_gpu_fails_its_sharer(cast, workers, reservations, node):
    [key] = quarters(cast, 1)
    reservations.report(reservations.bound(), "its container was given no GPU driver", exit_code=1)
    workers.until(key, "failed", "reserves its shared GPU has not started: its container was given no GPU driver")
    assert reservations.jobs() == []


@pytest.mark.exhaustive
def test_a_part_gets_a_new_node_and_not_one_that_has_a_gpu_but_no_room(cast, workers, pretend, reservations):
    small = pretend.add(cpu="2")
    eventually(lambda: Node.objects.filter(name=small, taints=[], ready=True).exists())
    cast.admin.apply(pools=[{"name": "h100", "max_nodes": 2}])
    resources = {"gpus": 0.25, "cpu": 4, "memory": "4Gi"}
    keys = [cast.owner.submit(image=IMAGE, resources=resources) for _ in range(2)]
    workers.until(keys[0], "starting")
    [placeholder] = eventually(lambda: [pod for pod in reservations.live() if pod["status"].get("conditions")])
    assert "Insufficient cpu" in placeholder["status"]["conditions"][0]["message"]

    added = pretend.add()
    pods = reservations.run(*keys)
    [reservation] = reservations.live()
    assert {pod["spec"]["nodeName"] for pod in (*pods, reservation)} == {added}
    assert pod_requests(reservation)["cpu"] == 0
    assert len({gpu_of(pod) for pod in pods}) == 1
    assert [attempt.nodes for attempt in Attempt.objects.all()] == [[added], [added]]
