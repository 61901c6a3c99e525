"""Asking for a part of a GPU, for GPU memory, and for a gang within one domain."""

from tests.support.cast import SLEEP
from turnwell.quantities import GIB
from workloads.models import Workload
from workloads.specs.gpus import GpuRequest


def request(**resources):
    return {"project": "vision", "command": SLEEP, "resources": resources}


def asked_by(reply):
    return GpuRequest.of(Workload.objects.get(key=reply["id"]))


def test_a_presets_gpus_and_gpu_memory_are_overridden_one_by_one(cast):
    cast.admin.apply(
        pools=[{"name": "h100", "gpu_sharing": True, "gpu_memory": "80Gi"}],
        presets=[{"name": "quarter", "gpus": "1/4"}, {"name": "ten", "gpu_memory": "10Gi"}, {"name": "cpu"}],
    )
    expected = [
        ({"preset": "quarter"}, GpuRequest(1, 25)),
        ({"preset": "quarter", "gpu_memory": "8Gi"}, GpuRequest(1, 25, 8 * GIB)),
        ({"preset": "ten"}, GpuRequest(1, 100, 10 * GIB, is_sized_by_memory=True)),
        ({"preset": "ten", "gpus": 2}, GpuRequest(2, 100, 10 * GIB)),
        ({"preset": "ten", "gpus": 0}, GpuRequest()),
        ({"preset": "cpu", "gpu_memory": "8Gi"}, GpuRequest(1, 100, 8 * GIB, is_sized_by_memory=True)),
    ]
    for resources, asked in expected:
        assert asked_by(cast.owner.expect(201, "POST", "workloads/", request(**resources))) == asked
