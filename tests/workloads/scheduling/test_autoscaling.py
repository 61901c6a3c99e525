"""Pools that grow, against the real control plane. The test plays the autoscaler and the kubelet."""

from datetime import timedelta

import pytest
from django.db.models import F

from quotas.scheduler.work import NEW_NODE
from tests.support.cluster import GPU, IMAGE
from tests.support.waiting import eventually
from workloads.models import Attempt

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("on_kubernetes")]


@pytest.fixture(autouse=True)
def _scales_from_zero(cast, on_kubernetes):
    cast.admin.apply(pools=[{"name": "h100", "max_nodes": 2}], projects=[{"name": "llm", "approval": None}])


def unschedulable(cluster, workers, key, count=1):
    def look():
        workers.look_at_everything()
        conditions = [each for pod in cluster.pods(key) for each in pod["status"].get("conditions", [])]
        return sum(each.get("reason") == "Unschedulable" for each in conditions) == count and cluster.pods(key)

    return eventually(look, 60, every=0.2)


def test_work_waits_unpinned_for_a_node_and_runs_on_the_one_that_comes(cast, workers, cluster, pretend):
    key = cast.owner.submit(8, image=IMAGE, preemptible=False)
    [pod] = unschedulable(cluster, workers, key)
    assert "affinity" not in pod["spec"]
    assert pod["spec"]["nodeSelector"] == pretend.selector
    Attempt.objects.update(launched_at=F("launched_at") - timedelta(minutes=10))
    workers.until(key, "starting", "A node is being added to pool h100 for it.")
    assert "Pool h100 has no nodes" not in cast.admin.browser.get("/").text

    # It is ready before its GPUs are, and until then it must not count as a node that is there.
    node = pretend.add(**{GPU: "0"})
    eventually(lambda: node in cast.admin.names("nodes/"))
    other = cast.outsider.submit(8, project="ranking", image=IMAGE)
    workers.until(other, "starting", "A node is being added")
    third = workers.until(cast.outsider.submit(1, project="ranking", image=IMAGE), "queued", "0 GPUs are free")
    cast.outsider.act("cancel", third.key)
    cast.outsider.act("pause", other)
    eventually(lambda: workers.look_at_everything() or not cluster.pods(other), 60)

    cluster.api.call(
        "PATCH", f"/api/v1/nodes/{node}/status", {"status": {"allocatable": {GPU: "8"}, "capacity": {GPU: "8"}}}
    )
    pretend.run(pretend.bound_pod(key))
    assert workers.until(key, "running", f"Running on {node}.").attempts.get().nodes == [node]


def test_work_goes_back_to_the_queue_if_no_node_comes_and_asks_again_later(cast, workers, cluster):
    key = cast.owner.submit(8, image=IMAGE)
    unschedulable(cluster, workers, key)
    Attempt.objects.update(launched_at=F("launched_at") - timedelta(minutes=15))
    workers.until(key, "queued", "No node came when it last asked for one", 60)
    timeline = cast.owner.timeline(key)
    assert sum("No node was added to pool h100 within 15m." in message for message in timeline) == 1
    assert "It is back in the queue" in timeline[-1]
    assert (cast.owner.used("llm"), cluster.pods(key)) == (0, [])
    Attempt.objects.update(ended_at=F("ended_at") - timedelta(minutes=10))
    workers.sweep()
    assert workers.until(key, "starting").attempts.last().nodes == [NEW_NODE]


def test_a_gang_is_told_to_start_only_when_every_worker_has_its_new_node(cast, workers, cluster, pretend):
    key = cast.owner.submit(6, workers=2, image=IMAGE)
    volumes = unschedulable(cluster, workers, key, count=2)[0]["spec"]["volumes"]
    [volume] = [each for each in volumes if "configMap" in each]
    signal = f"/api/v1/namespaces/{Attempt.objects.get().namespace}/configmaps/{volume['configMap']['name']}"
    first = pretend.add()
    eventually(lambda: workers.look_at_everything() or first in Attempt.objects.get().nodes, 60)
    workers.until(key, "starting", "A node is being added")
    assert not cluster.api.find(signal)
    second = pretend.add()
    eventually(lambda: workers.look_at_everything() or cluster.api.find(signal), 60)
    assert sorted(Attempt.objects.get().nodes) == [first, second]
