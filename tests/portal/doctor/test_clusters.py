"""The doctor's checks of a cluster: its permissions, its pools and its storage classes."""

import json
import secrets
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from portal.doctor import clusters
from portal.doctor.permissions import DRA_VERBS, REQUIRED_VERBS
from portal.doctor.pools import check_pools
from quotas.models import Cluster, Pool
from quotas.specs.node_reports import NodeReport
from tests.support.cluster import GPU
from tests.support.portals import ROOT


def test_the_permissions_that_are_checked_are_those_that_are_granted():
    [role] = [each for each in YAML(typ="safe").load_all(ROOT / "deploy/rbac.yaml") if each["kind"] == "ClusterRole"]
    granted = {
        (rule["apiGroups"][0], resource, verb)
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    for_suggestions = {  # a cluster's notices name these, where they apply
        ("node.k8s.io", "runtimeclasses", "list"),
        ("karpenter.sh", "nodepools", "list"),
        ("compute.coreweave.com", "nodepools", "list"),
        ("", "configmaps", "get"),
    }
    for_nvl72 = {("resource.nvidia.com", "computedomains", "create")}  # a gang that needs it says so
    checked = {(*key, verb) for key, verbs in (REQUIRED_VERBS | DRA_VERBS).items() for verb in verbs.split()}
    assert checked | for_suggestions | for_nvl72 == granted


@pytest.fixture
def use(portal_kubeconfig, settings, tmp_path):
    """Has the portal use its kubeconfig with something changed."""

    def use(user=None, **server):
        config = json.loads(Path(portal_kubeconfig).read_text())
        config["users"][0]["user"] = user or config["users"][0]["user"]
        config["clusters"][0]["cluster"] |= server
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        settings.KUBECONFIG = str(tmp_path / "kubeconfig")

    return use


@pytest.mark.cluster
def test_missing_permissions_are_named_but_not_held_against_one_process(cast, cluster, use, examine):
    name, rbac = f"doctor-{secrets.token_hex(3)}", "/apis/rbac.authorization.k8s.io/v1"
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": sorted(set(verbs.split()) - {"watch"})}
        for (group, resource), verbs in REQUIRED_VERBS.items()
        if resource != "pods/exec"
    ]
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "turnwell"}]
    made = [
        ("/api/v1/namespaces/turnwell/serviceaccounts", name, {}),
        ("/api/v1/namespaces/turnwell/serviceaccounts", f"{name}-worker", {}),
        (f"{rbac}/clusterroles", name, {"rules": rules}),
        (f"{rbac}/clusterrolebindings", name, {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": subjects}),
    ]
    try:
        for path, called, body in made:
            cluster.api.call("POST", path, {"metadata": {"name": called}, **body})
        tokens = [
            cluster.kubectl("create", "token", each, "-n", "turnwell").strip() for each in (name, f"{name}-worker")
        ]
        use({"token": tokens[0]})
        lacks = "watch nodes; watch jobs; watch pods; watch events; get, create pods/exec"
        assert examine(clusters.check_cluster, None).saying(f":{name} may not: {lacks}.")[0] == "failure"
        use({"token": tokens[1]})
        found = examine(clusters.check_cluster, Cluster.objects.get())
        assert (found.saying("the account of one process")[0], found.troubles) == ("skipped", [])
    finally:
        for path, called, _ in made:
            cluster.api.delete(f"{path}/{called}")


@pytest.mark.cluster
def test_a_cluster_that_is_too_old_unguarded_or_shut(use, examine, monkeypatch):
    use()
    monkeypatch.setattr(clusters, "MIN_VERSION", (1, 99))
    assert examine(clusters.check_cluster, None).saying("It is Kubernetes v1.")[0] == "failure"
    use({"token": "hunter2"})
    assert examine(clusters.check_cluster, None).saying("does not accept the portal's credentials")[0] == "failure"
    use(**{"insecure-skip-tls-verify": True})
    assert "certificate-authority" in examine(clusters.check_cluster, None).saying("insecure-skip-tls-verify")[1]


@pytest.mark.cluster
def test_pools_are_held_against_the_clusters_own_nodes_and_classes(cast, cluster, use, examine):
    name = f"doctor-{secrets.token_hex(3)}"
    cast.admin.apply(pools=[{"name": "h100", "selector": {"test/pool": name}, "home": {"storage_class": name}}])
    node = {"metadata": {"name": name, "labels": {"test/pool": name}}, "status": {"allocatable": {"amd.com/gpu": "8"}}}
    use()
    cluster.api.call("POST", "/api/v1/nodes", node)
    try:
        found = examine(clusters.check_cluster, Cluster.objects.get())
    finally:
        cluster.api.delete(f"/api/v1/nodes/{name}")
    assert "amd.com/gpu" in found.saying(f"of which there is none on {name}")[1]
    assert found.saying(f"cannot use {name}: not ready")[0] == "failure"
    assert found.saying(f"storage class {name}, which does not exist")[0] == "failure"


def node(name, gpus=8, labels=None, **more):
    offered = {"cpu": 96_000, "memory": 2**39} | ({} if gpus is None else {GPU: gpus})
    return NodeReport(name, {"kind": "h100"} | (labels or {}), offered=offered, **more)


TAINT = [{"key": "reserved", "value": "", "effect": "NoSchedule"}]
TWO = [node("a"), node("b")]


@pytest.mark.parametrize(
    ("changes", "nodes", "expected"),
    [
        ({}, TWO, ("ok", "has 16 GPUs on 2 nodes")),
        ({}, [node("a", None)], ("ok", "has 96 CPUs")),
        ({"max_nodes": 2}, [], ("ok", "an autoscaler may add 2")),
        ({"max_nodes": 2}, [node("a")], ("ok", "has 8 GPUs")),
        ({"tolerations": [{"operator": "Exists"}]}, [node("a"), node("b", taints=TAINT)], ("ok", "has 16 GPUs")),
        ({}, [node("a", None, {"kind": "H100"})], ("failure", "Nodes have kind: H100.")),
        ({"selector": {}}, [], ("failure", "Give it a selector")),
        ({}, [node("a", 0)], ("failure", "device plugin")),
        ({}, [node("a", None, {"nvidia.com/gpu.present": "true"})], ("failure", "device plugin")),
        ({}, [*TWO, node("c", 0)], ("warning", "none on c")),
        ({}, [node("a", 16, taints=TAINT)], ("failure", "tolerations")),
        ({}, [node("a"), node("b", cordoned=True)], ("warning", "cannot use b: cordoned")),
        ({}, [node("a")], ("warning", "has 8 GPUs, but its departments are guaranteed 16")),
        ({}, [*TWO, node("c", labels={"kind": "new"})], ("warning", "No pool has the GPUs of c")),
    ],
)
def test_a_pool_against_its_nodes(cast, examine, changes, nodes, expected):
    Pool.objects.filter(name="h100").update(**{"selector": {"kind": "h100"}, "node_gpus": None} | changes)
    found = examine(check_pools, [Pool.objects.get(name="h100")], nodes)
    [finding] = found.troubles or found
    assert (finding.status, expected[1] in finding.detail + finding.fix) == (expected[0], True), finding


def test_of_two_pools_with_one_selector_the_younger_is_empty(cast, examine):
    Pool.objects.update(selector={"kind": "h100"})
    found = examine(check_pools, list(Pool.objects.order_by("pk")), TWO)
    assert found.saying("Pool a40 has no nodes") == (
        "failure",
        "Older pools have all that its selector matches. Narrow theirs.",
    )
    assert found.saying("also matches a, b, which the older pool h100 keeps")[0] == "warning"


def test_unhealthy_gpus_are_named_and_do_not_make_a_pool_too_small(cast):
    pool = Pool.objects.get(name="a40")
    pool.selector = {"pool": "a40"}
    node = NodeReport("n1", pool.selector, offered={GPU: 7, "cpu": 64_000, "memory": 2**39}, unhealthy={GPU: 1})
    assert [finding.detail for finding in check_pools([pool], [node])] == ["Pool a40 has unhealthy GPUs on n1."]
