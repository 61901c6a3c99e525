from quotas.models import Cluster
from quotas.services.nodes import record_nodes
from quotas.specs.node_reports import NodeReport

GPU, TYPE = "nvidia.com/gpu", "node.kubernetes.io/instance-type"
SIZE = {"cpu": 64_000, "memory": 512 * 2**30}


def test_nodes_are_grouped_by_the_label_that_says_what_they_are(cast, settings):
    settings.LOCAL_BACKEND, taint = False, {"key": GPU, "value": "present", "effect": "NoSchedule"}
    nodes = [
        *(NodeReport(f"a{n}", {"gpu.nvidia.com/class": "A40", TYPE: "big"}, [taint], SIZE | {GPU: 8}) for n in (1, 2)),
        NodeReport(
            "b", {"nvidia.com/gpu.product": "NVIDIA-RTX-A6000"}, offered=SIZE | {GPU: 0, "nvidia.com/mig-1g.6gb": 4}
        ),
        NodeReport("c", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X"}, offered=SIZE | {"amd.com/gpu": 8}),
        NodeReport("d", {TYPE: "m5.xlarge"}, offered=SIZE),
        NodeReport("e", {}, offered=SIZE),
    ]
    record_nodes(Cluster.objects.get(), nodes)
    found = cast.admin.get("pool-suggestions/")["results"]
    assert [(each["pool"]["name"], each["nodes"], each["node"]["gpus"]) for each in found] == [
        ("Instinct_MI300X", 1, 8), ("A40-2", 2, 8), ("RTX-A6000-sliced", 1, 0.57), ("cpu-m5-xlarge", 1, 0)
    ]  # fmt: skip
    form = cast.admin.browser.get("/new/pool/?suggested=RTX-A6000-sliced").context["form"]
    assert form["selector"].value() == "nvidia.com/gpu.product=NVIDIA-RTX-A6000"
    cast.admin.browser.post("/pool-suggestions/", {"name": "A40-2"})
    assert cast.admin.browser.post("/pool-suggestions/", {"name": "A40-2"}).status_code == 404
    cast.admin.browser.post("/pool-suggestions/")
    assert {node["name"]: (node["pool"], node["condition"]) for node in cast.admin.get("nodes/")["results"]} == {
        "a1": ("A40-2", "ready"),
        "a2": ("A40-2", "ready"),
        "b": ("RTX-A6000-sliced", "ready"),
        "c": ("Instinct_MI300X", "ready"),
        "d": ("cpu-m5-xlarge", "ready"),
        "e": (None, "ready"),
    }
