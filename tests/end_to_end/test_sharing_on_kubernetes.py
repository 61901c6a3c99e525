"""Sharers and their reservation pod in real containers. The nodes have no device plugin, and no GPU."""

import pytest

from quotas.models import Node
from tests.portal.pooltest.test_on_kubernetes import REAL_SELECTOR
from tests.support.cluster import IMAGE
from tests.support.reservations import ReservationPods
from tests.support.waiting import eventually
from workloads.backends.kubernetes import reservation_manifests

pytestmark = [pytest.mark.cluster, pytest.mark.nodes]

PATIENCE = 600
QUARTER = {"gpus": 0.25, "cpu": "100m", "memory": "400Mi"}
DEVICE_FILE = {
    "initContainers": [{"name": "check-gpu", "volumeMounts": [{"name": "gpu", "mountPath": "/dev/nvidia0"}]}],
    "volumes": [{"name": "gpu", "emptyDir": {}}],
}


def test_a_sharer_fails_without_its_device_and_with_it_gets_the_reserved_id(
    cast, workers, pretend, on_kubernetes, settings, monkeypatch
):
    settings.HELPER_IMAGE = IMAGE
    as_the_plugin_would = ["env", "NVIDIA_VISIBLE_DEVICES=GPU-1234", *reservation_manifests.REPORT_GPU_COMMAND]
    monkeypatch.setattr(reservation_manifests, "REPORT_GPU_COMMAND", as_the_plugin_would)
    cast.admin.apply(pools=[{"name": "h100", "selector": REAL_SELECTOR, "gpu_sharing": True}])
    eventually(lambda: Node.objects.filter(pool__name="h100", ready=True).exists())
    fields = {"image": IMAGE, "resources": QUARTER, "command": ["env"]}

    workers.until(cast.owner.submit(**fields), "failed", "did not give it the shared GPU", PATIENCE)

    cast.admin.apply(pools=[{"name": "h100", "pod_patch": {"spec": DEVICE_FILE}}])
    key = cast.owner.submit(**fields)
    workers.until(key, "succeeded", seconds=PATIENCE)
    assert {"NVIDIA_VISIBLE_DEVICES=GPU-1234", "TURNWELL_GPU_PART=0.25"} <= set(cast.owner.log(key).splitlines())
    eventually(lambda: not ReservationPods(pretend, workers).pods(), PATIENCE, every=1)
