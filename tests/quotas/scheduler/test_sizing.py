import pytest

from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.sizing import NodeShapes
from tests.support.pools import NODE
from turnwell.quantities import GIB


@pytest.mark.parametrize(
    ("wanted", "charge"),
    [
        (ResourceRequest(8, 90_000, 700 * GIB), 8),
        (ResourceRequest(1, 48_000), 4),
        (ResourceRequest(0, None, 383 * GIB), 3),
        (ResourceRequest(0), 0),
        (ResourceRequest(0, 11_000, workers=4), 3),
    ],
)
def test_cpu_and_memory_are_no_way_around_quota(wanted, charge):
    assert NodeShapes([NODE]).size(wanted).charge == charge


def test_defaults_are_the_gpus_part_of_a_node_less_a_margin():
    assert NodeShapes([NODE]).size(ResourceRequest(4)).per_worker.cpu == 43_200
    assert NodeShapes([NODE]).size(ResourceRequest(0)).per_worker == Resources(0, 1000, 2 * GIB)
    assert NodeShapes([Resources(16, 1000, 3 * GIB)]).size(ResourceRequest(0)).charge == 0


def test_in_a_pool_without_gpus_quota_counts_cpus():
    shapes = NodeShapes([Resources(0, 32_000, 128 * GIB)])
    assert shapes.unit == "CPU"
    assert [
        shapes.size(wanted).charge
        for wanted in (ResourceRequest(), ResourceRequest(0, 2500), ResourceRequest(0, 1000, 64 * GIB))
    ] == [
        1,
        3,
        16,
    ]
