"""The watcher against an API server that misbehaves. Nothing here looks at an attempt unless the watcher says so."""

import pytest

from quotas.models import Cluster, Node
from tests.support.cluster import stamp
from tests.support.mock_api import MockApi, kubeconfig_for
from tests.support.waiting import eventually, free_port
from workloads.backends.kubernetes import watch as watching
from workloads.periodic.watcher import Watcher


@pytest.fixture
def watch(cast, settings, monkeypatch, tmp_path):
    monkeypatch.setattr(watching, "SILENCE_SECONDS", 2)
    settings.LOCAL_BACKEND = False
    cast.admin.apply(pools=[{"name": "h100", "selector": {"gpu": "h100"}}])
    watcher = Watcher()

    def start(port):
        settings.KUBECONFIG = kubeconfig_for(tmp_path / "kubeconfig", port)
        watcher.start()
        watcher.wait_for_first_contact(30)

    yield start
    watcher.stop()


@pytest.fixture
def api():
    api = MockApi()
    for name in "n1", "n2", "n3":
        status = {
            "allocatable": {"cpu": "96", "memory": "768Gi", "nvidia.com/gpu": "8"},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        api.add("nodes", {"metadata": {"name": name, "labels": {"gpu": "h100"}}, "status": status})
    yield api
    api.close()


@pytest.mark.parametrize("faults", [["silent", "410"], ["silent", "end"], ["410"]])
@pytest.mark.slow
def test_k6_an_ending_is_recorded_after_silence_or_410(cast, workers, watch, api, faults):
    watch(api.server_port)
    assert Node.objects.count() == 3
    key = cast.owner.submit(image="any")
    workers.deliver()
    [job] = api.objects["jobs"]

    if faults[0] == "silent":
        api.mode = "silent"
        eventually(lambda: len(api.silenced) == 3)
    terminated = {"exitCode": 0, "startedAt": stamp(), "finishedAt": stamp()}
    status = {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": {"terminated": terminated}}]}
    api.add("pods", {"metadata": {**job["metadata"], "name": "pod"}, "spec": {}, "status": status})
    if faults[0] == "silent":
        eventually(lambda: "does not answer in time" in cast.owner.browser.get(f"/workloads/{key}/").text)
    api.mode = faults[-1]

    eventually(lambda: workers.deliver() or cast.owner.workload(key)["state"] == "succeeded")
    assert bool(api.expired) == (faults[-1] == "410")
    assert Cluster.objects.get().unavailable_reason == ""


def test_a_cluster_that_was_never_reached_loses_no_request(cast, workers, watch):
    watch(free_port())
    key = cast.owner.submit(image="any")
    workers.until(key, "queued", "Cluster default cannot be reached: its API server takes no connection.")
    assert "takes no connection" in cast.owner.browser.get(f"/workloads/{key}/").text
