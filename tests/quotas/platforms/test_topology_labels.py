"""The levels that are suggested for a pool's nodes."""

import pytest

from quotas.models import Pool
from quotas.platforms.notices import find_notices
from quotas.platforms.pool_settings import pool_settings
from quotas.scheduler.topology import ZONE_LABEL
from quotas.specs.cluster_facts import ClusterFacts
from quotas.specs.node_reports import NodeReport

AWS = [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3)]
GCP = [f"cloud.google.com/gce-topology-{name}" for name in ("block", "subblock", "host")]
COREWEAVE = [f"ib.coreweave.cloud/{name}" for name in ("fabric", "superpod", "leafgroup")]
TOPOGRAPH = [f"fabric.topograph.run/tier-{tier}" for tier in (10, 2, 0)]
CLIQUE = "nvidia.com/gpu.clique"


def two_nodes(keys):
    """They differ in these labels, and are otherwise in one zone."""
    return [
        NodeReport(name, labels={"pool": "a", ZONE_LABEL: "z"} | dict.fromkeys(sorted(keys), name)) for name in "ab"
    ]


@pytest.mark.parametrize(
    "levels",
    [
        AWS,
        [ZONE_LABEL, *AWS],
        [*GCP[:2], CLIQUE, GCP[2]],
        [*COREWEAVE, "ds.coreweave.com/nvlink.domain"],
        TOPOGRAPH,
        [CLIQUE],
        [ZONE_LABEL, "example.com/block", "rack"],
        None,
    ],
)
def test_a_pool_is_suggested_with_the_levels_that_its_nodes_show_the_widest_first(levels):
    settings = pool_settings("", ClusterFacts(), two_nodes(levels or ()))
    assert {setting.name: setting.value for setting in settings}.get("topology") == levels


def test_an_existing_pool_gets_a_hint_until_it_has_a_topology():
    def fixes(**fields):
        pools = [Pool(name="h100", selector={"pool": "a"}, **fields)]
        return [notice.fix for notice in find_notices("", ClusterFacts(), two_nodes(["rack"]), pools)]

    assert set(fixes()) - set(fixes(topology=["rack"])) == {"Give the pool topology: [rack]."}
