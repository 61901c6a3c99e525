"""A node whose GPUs come from DRA is a GPU node."""

from portal.pooltest.basic_checks import gpu_vendor
from quotas.models import Cluster, Node
from quotas.platforms.notices import find_notices
from quotas.selectors.pool_suggestions import suggest_pools
from quotas.services.nodes import record_nodes
from quotas.specs.cluster_facts import ClusterFacts
from quotas.specs.node_reports import HOSTNAME_LABEL
from tests.support.devices import (
    NVIDIA,
    NVIDIA_CLASSES,
    class_of,
    device,
    gpus,
    mig_device,
    node_with,
)
from turnwell.quantities import MIB

CLASSES = [*NVIDIA_CLASSES, class_of("every-device")]
PRESENT = {"nvidia.com/gpu.present": "true"}


def suggested(cast, settings, *nodes):
    settings.LOCAL_BACKEND = False
    record_nodes(Cluster.objects.get(), nodes)
    return {each.pool["name"]: each for each in suggest_pools(cast.admin.principal)}


def test_pools_are_suggested_with_the_class_of_their_gpus(cast, settings):
    found = suggested(
        cast,
        settings,
        node_with("a", gpus(8), PRESENT, classes=CLASSES),
        node_with("b", gpus(8), PRESENT, classes=CLASSES),
        node_with("c", [device("gpu-0", type="gpu", productName="NVIDIA L4")], {}),
        node_with("d", [mig_device("0"), mig_device("1", "3g.40gb", "40Gi")], {"accelerator": "mixed"}),
        node_with("e", gpus(8), {"accelerator": "plugin"}, **{"nvidia.com/gpu": 8}),
        node_with("f", [device("nic")], {"node.kubernetes.io/instance-type": "m5"}, "dra.net", CLASSES),
    )
    assert {name: (each.pool.get("device_class"), each.nodes, each.node.gpus) for name, each in found.items()} == {
        "H100-80GB-HBM3": (NVIDIA, 2, 8),
        "L4": (NVIDIA, 1, 1),
        "mixed-sliced": ("mig.nvidia.com", 1, 0.57),
        "plugin": (None, 1, 8),
        "cpu-m5": (None, 1, 0),
    }
    assert found["H100-80GB-HBM3"].pool["selector"] == PRESENT


def test_two_products_under_one_label_get_a_pool_each(cast, settings):
    small = node_with("a", [device("gpu-0", type="gpu", productName="NVIDIA L4")], PRESENT)
    found = suggested(cast, settings, small, node_with("b", gpus(8), PRESENT))
    assert {name: each.pool["selector"][HOSTNAME_LABEL] for name, each in found.items()} == {
        "L4": "a",
        "H100-80GB-HBM3": "b",
    }


def test_a_pool_has_its_devices_with_their_memory_and_no_plugin_is_missed(cast, settings):
    settings.LOCAL_BACKEND = False
    labels = PRESENT | {"nvidia.com/gpu.count": "8"}
    cast.admin.apply(pools=[{"name": "h100", "selector": PRESENT}])
    cluster = Cluster.objects.get()
    cluster.pools.filter(name="h100").update(device_class=NVIDIA)
    record_nodes(cluster, [node_with("a", [], labels, **{"nvidia.com/gpu": 8})])
    node = node_with("a", gpus(8), labels)
    record_nodes(cluster, [node])
    row = Node.objects.get()
    assert (row.capacity.gpus, row.unhealthy, row.gpu_memory) == (8, {}, 81559 * MIB)
    assert gpu_vendor(row.pool) == "nvidia"
    assert find_notices("", ClusterFacts(), [node], []) == []

    record_nodes(cluster, [node_with("a", [], labels)])  # as while the driver restarts
    assert Node.objects.get().unhealthy_gpus == 8
