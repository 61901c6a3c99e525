"""A pool's topology, from its settings to the nodes of a gang's pods."""

import pytest

from quotas.models import Node
from quotas.scheduler.topology import ZONE_LABEL
from quotas.scheduler.work import NEW_NODE
from tests.support.cluster import IMAGE
from tests.support.waiting import eventually
from workloads.backends.kubernetes.status import member_index
from workloads.models import Attempt

RACK = "example.com/rack"


def test_a_gang_gets_one_rack_of_the_first_pool_that_has_one_and_says_which(cast, workers, backend):
    pool = {"name": "racked", "nodes": 4, "node": {"gpus": 2}, "topology": ["block", RACK], "nodes_per_domain": [4, 2]}
    quota = {"racked": {"guaranteed": 8}}
    cast.admin.apply(
        pools=[pool],
        departments=[{"name": "research", "quota": quota}],
        projects=[{"name": "llm", "quota": quota, "approval": None}],
    )
    assert pool.items() <= (cast.admin.get("pools/racked/") | {"node": pool["node"]}).items()
    assert f"block\n{RACK}</textarea>" in cast.admin.browser.get("/pools/racked/edit/").text
    cast.owner.submit(2, pool="racked")
    workers.deliver()

    request = {"project": "llm", "command": "true", "resources": {"gpus": 2}, "within": RACK}
    refusal = cast.owner.expect(400, "POST", "workloads/", request | {"pool": "racked", "workers": 3})
    assert "The largest rack of racked holds 2 workers of this size, not 3." in str(refusal)
    key = cast.owner.submit(2, pool=["h100", "racked"], workers=2, within=RACK)
    backend.settle(workers)
    [attempt] = cast.owner.workload(key)["attempts"]
    assert attempt["nodes"] == ["racked-3", "racked-4"]
    assert attempt["domains"] == [
        {"level": "block", "names": ["block-1"], "unlabelled_nodes": 0},
        {"level": RACK, "names": ["block-1/rack-2"], "unlabelled_nodes": 0},
    ]
    assert "<small>rack: block-1/rack-2</small>" in cast.owner.browser.get(f"/workloads/{key}/").text


def test_a_level_can_be_named_as_pages_name_it_and_only_the_nearest_pool_says_why_not(cast):
    cast.admin.apply(pools=[{"name": "h100", "topology": [RACK], "nodes_per_domain": [1]}])
    request = {"project": "vision", "command": "true", "resources": {"gpus": 4}, "workers": 2}
    assert cast.owner.expect(201, "POST", "workloads/", request | {"within": "Rack"})["within"] == RACK
    for fields, reason in [
        ({"within": "rack", "workers": 3}, "The largest rack of h100 holds 2 workers"),
        ({"within": "other.example/rack"}, "Pool h100 has no level"),
        ({"within": RACK, "pool": "a40"}, "It could run as it is in h100."),
    ]:
        [given] = cast.owner.expect(400, "POST", "workloads/", request | fields)["errors"]["within"]
        assert reason in given


@pytest.mark.parametrize(
    "change", [{"topology": [], "nodes_per_domain": []}, {"nodes_per_domain": [1]}, {"gpu_memory": "16Gi"}]
)
def test_a_change_that_leaves_a_gang_no_domain_or_gpu_cancels_it(cast, change):
    cast.admin.apply(pools=[{"name": "h100", "topology": [RACK], "nodes_per_domain": [2], "gpu_memory": "80Gi"}])
    request = {"project": "llm", "pool": "h100", "command": "true", "workers": 2, "within": RACK}
    key = cast.owner.expect(201, "POST", "workloads/", request | {"resources": {"gpus": 5, "gpu_memory": "40GB"}})["id"]
    cast.admin.apply(pools=[{"name": "h100"} | change])
    assert "Cancelled, because it could never start" in cast.owner.workload(key)["reason"]


def test_levels_that_cannot_be_meant_are_refused_or_warned_of(cast):
    for fields, message in [
        ({"topology": ["rack", "rack"]}, "rack is there twice."),
        ({"topology": "block, rack", "nodes_per_domain": [2, 4]}, "Give the widest level first"),
        ({"topology": "block rack", "nodes_per_domain": [2]}, "has 2 levels. Give one count for each"),
    ]:
        assert message in str(cast.admin.expect(400, "PATCH", "pools/h100/", fields))
    assert "No node of pool h100 has the label rack" in str(
        cast.admin.apply(pools=[{"name": "h100", "topology": "rack"}])
    )


def bound_nodes(cluster, workers, key, count):
    """By rank."""

    def look():
        workers.look_at_everything()
        nodes = {member_index(pod): pod["spec"]["nodeName"] for pod in cluster.pods(key) if "nodeName" in pod["spec"]}
        return len(nodes) >= count and [nodes[rank] for rank in sorted(nodes)]

    return eventually(look, 60, every=0.1)


def add_nodes(pretend, level, domains):
    names = [pretend.add(labels={level: domain}) for domain in domains]
    eventually(lambda: Node.objects.filter(name__in=names, taints=[], ready=True).count() == len(names))
    return names


@pytest.mark.cluster
def test_ranks_are_bound_in_network_order(cast, workers, cluster, pretend, on_kubernetes):
    cast.admin.apply(pools=[{"name": "h100", "topology": [RACK]}], projects=[{"name": "llm", "approval": None}])
    first, second = add_nodes(pretend, RACK, ["10", "2"])
    key = cast.owner.submit(4, workers=3, framework="torch", image=IMAGE)
    nodes = bound_nodes(cluster, workers, key, 3)
    assert (nodes[0], nodes[-1], nodes) == (second, first, Attempt.objects.get().nodes)


@pytest.mark.cluster
@pytest.mark.parametrize("existing", ["", pytest.param("a", marks=pytest.mark.exhaustive)])
def test_the_cluster_keeps_a_gang_that_waits_for_nodes_in_one_zone(
    cast, workers, cluster, pretend, on_kubernetes, existing
):
    pool = {"name": "h100", "max_nodes": 3, "topology": [ZONE_LABEL]}
    cast.admin.apply(pools=[pool], projects=[{"name": "llm", "approval": None}])
    in_zone = add_nodes(pretend, ZONE_LABEL, existing)
    key = cast.owner.submit(5, workers=2, within=ZONE_LABEL, image=IMAGE)
    workers.until(key, "starting", "A node is being added")
    in_zone = in_zone or add_nodes(pretend, ZONE_LABEL, "a")
    assert bound_nodes(cluster, workers, key, 1) == in_zone
    add_nodes(pretend, ZONE_LABEL, "b")
    in_zone += add_nodes(pretend, ZONE_LABEL, "a")
    assert sorted(bound_nodes(cluster, workers, key, 2)) == in_zone
    eventually(lambda: workers.look_at_everything() or NEW_NODE not in Attempt.objects.get().nodes)
    assert Attempt.objects.get().spans == ["zone: a"]


@pytest.mark.cluster
@pytest.mark.exhaustive
def test_without_within_a_gang_asks_for_new_nodes_in_one_zone_but_takes_any(
    cast, workers, cluster, pretend, on_kubernetes
):
    pool = {"name": "h100", "max_nodes": 2, "topology": [ZONE_LABEL]}
    cast.admin.apply(pools=[pool], projects=[{"name": "llm", "approval": None}])
    key = cast.owner.submit(5, workers=2, image=IMAGE)
    workers.until(key, "starting", "A node is being added")
    nodes = add_nodes(pretend, ZONE_LABEL, "ab")
    assert sorted(bound_nodes(cluster, workers, key, 2)) == nodes
    [preference] = cluster.pods(key)[0]["spec"]["affinity"]["podAffinity"][
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    assert preference["podAffinityTerm"]["topologyKey"] == ZONE_LABEL
