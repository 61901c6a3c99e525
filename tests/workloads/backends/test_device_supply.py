"""What DRA's slices, classes and claims come to on a node."""

import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from quotas.specs.node_reports import NodeReport, class_resource
from tests.support.devices import NVIDIA, claim_on, class_of, device, gpus, mig_device, nvidia_class, slice_of
from turnwell.quantities import MIB
from workloads.backends.kubernetes import device_supply
from workloads.backends.kubernetes.api import ApiNotFound
from workloads.backends.kubernetes.device_objects import (
    allocated_claim,
    device_class,
    device_class_problem,
    resource_slice,
)
from workloads.backends.kubernetes.nodes import ForeignPod, with_foreign_pods
from workloads.backends.kubernetes.status import worker_status
from workloads.backends.kubernetes.watch import Watch
from workloads.backends.protocol import Denied, FailureReason

GPU = class_resource(NVIDIA)
MIG = class_resource("mig.nvidia.com")
MIG_1G, MIG_3G = (class_resource("mig.nvidia.com", profile) for profile in ("1g.10gb", "3g.40gb"))
CLASSES = [nvidia_class(NVIDIA), nvidia_class("mig.nvidia.com", "mig")]


def report(slices, claims=(), pods=(), classes=CLASSES):
    supply = device_supply.DeviceSupply()
    allocated = filter(None, map(allocated_claim, claims))
    supply.update(list(map(device_class, classes)), map(resource_slice, slices), allocated)
    [node] = with_foreign_pods(supply.add_to_nodes([NodeReport("a")]), supply.add_to_pods(pods, 0))
    return node


def test_each_class_counts_its_own_devices_over_all_of_a_nodes_slices():
    others = [mig_device("mig-0"), mig_device("mig-1"), device("vfio-0", type="vfio")]
    channel = slice_of("a", [device("channel-0", type="channel")], driver="compute-domain.nvidia.com")
    node = report([slice_of("a", gpus(2)), slice_of("a", gpus(1, 2) + others), channel, slice_of("b", gpus(8))])
    assert node.offered == {GPU: 3, MIG: 2}
    kind = {"driver": NVIDIA, "product": "NVIDIA H100 80GB HBM3"}
    assert node.device_classes == {
        NVIDIA: kind | {"memory": 81559 * MIB, "profile": ""},
        "mig.nvidia.com": kind | {"memory": 9984 * MIB, "profile": "1g.10gb"},
    }


def test_only_the_newest_generation_of_a_pool_counts():
    assert report([slice_of("a", gpus(2), generation=2), slice_of("a", gpus(8))]).offered == {GPU: 2}


def test_unlike_devices_have_the_least_memory_and_no_one_product():
    cards = [device("x", "16288Mi", family="Arc", model="A770"), device("y", "8Gi", family="Arc", model="A750")]
    intel = class_of("gpu.intel.com", 'device.driver == "gpu.intel.com"')
    one, both = (report([slice_of("a", each, driver="gpu.intel.com")], classes=[intel]) for each in (cards[:1], cards))
    assert one.device_classes["gpu.intel.com"]["product"] == "Arc A770"
    assert both.device_classes["gpu.intel.com"].items() >= {"product": "", "memory": 8192 * MIB}.items()


def test_a_tainted_device_is_unhealthy_and_is_not_also_taken():
    devices = gpus(3)
    devices[0]["taints"] = [{"key": "gpu.nvidia.com/xid", "effect": "NoSchedule"}]
    devices[1]["taints"] = [{"key": "note", "effect": "None"}]
    node = report([slice_of("a", devices)], [claim_on("a", "gpu-0")])
    assert (node.offered, node.unhealthy, node.devices, node.foreign) == ({GPU: 2}, {GPU: 1}, {GPU: 3}, {})


def test_a_device_is_taken_once_however_many_use_it_and_not_by_admin_access():
    claims = [
        claim_on("a", "gpu-0", "gpu-1", pods=["second", "first"]),
        claim_on("a", "gpu-1", name="sharing-by-capacity"),
        claim_on("a", "gpu-2", name="monitor", adminAccess=True),
        {"metadata": {"namespace": "other", "name": "pending"}},
    ]
    pods = [ForeignPod("a", {"cpu": 1000}, False, "other", name) for name in ("first", "second")]
    node = report([slice_of("a", gpus(4))], claims, pods)
    assert node.foreign == {"cpu": 2000, GPU: 2}
    assert node.foreign_pods == [{"namespace": "other", "name": "first", "requests": {"cpu": 1000, GPU: 2}}]


def test_the_claim_of_a_pod_that_would_be_preempted_still_takes_its_device():
    pod = ForeignPod("a", {"cpu": 1000}, False, "other", "placeholder", priority=-10)
    assert report([slice_of("a", gpus(2))], [claim_on("a", "gpu-0", pods=["placeholder"])], [pod]).foreign == {GPU: 1}


def test_devices_that_are_cut_from_one_gpu_are_counted_by_what_fits():
    def consuming(each, *parts):
        counters = {f"memory-slice-{part}": {"value": "1"} for part in parts}
        return each | {"consumesCounters": [{"counterSet": "gpu-0", "counters": counters}]}

    counters = [{"name": "gpu-0", "counters": {f"memory-slice-{part}": {"value": "1"} for part in (0, 1)}}]
    cuts = [
        consuming(mig_device("1g-0"), 0),
        consuming(mig_device("1g-1"), 1),
        consuming(mig_device("2g", "2g.20gb"), 0, 1),
    ]
    slices = [slice_of("a", [], sharedCounters=counters), slice_of("a", [consuming(gpus(1)[0], 0, 1), *cuts])]
    node = report(slices, [claim_on("a", "1g-0")])
    assert (node.offered, node.foreign) == ({GPU: 1, MIG_1G: 2}, {GPU: 1, MIG_1G: 1})


def test_a_class_that_mixes_profiles_counts_each_apart_and_leaves_out_whole_gpus():
    devices = [*gpus(1), mig_device("0"), mig_device("1"), mig_device("2", "3g.40gb", "40Gi")]
    node = report([slice_of("a", devices)], [claim_on("a", "2")], classes=[class_of("mig.nvidia.com")])
    assert (node.offered, node.foreign) == ({MIG_1G: 2, MIG_3G: 1}, {MIG_3G: 1})


@pytest.mark.parametrize(
    ("claim", "conditions", "age", "said"),
    [
        ({"resourceClaimName": "shared"}, [], 60, "it waits for its GPU's claim, shared, which may be deleted"),
        ({"resourceClaimName": "shared"}, [], 0, ""),
        ({"resourceClaimTemplateName": "own"}, [], 60, ""),
        (
            {"resourceClaimTemplateName": "own"},
            [{"type": "PodScheduled", "status": "False", "message": "0/2 nodes: 1 cannot allocate all claims."}],
            0,
            "its claim waits for devices that other claims still hold, or that the DRA driver has withdrawn",
        ),
    ],
)
def test_a_pod_that_waits_for_its_claim_says_why(claim, conditions, age, said):
    pod = {
        "metadata": {"creationTimestamp": (datetime.now(UTC) - timedelta(seconds=age)).isoformat()},
        "spec": {"resourceClaims": [{"name": "gpu", **claim}]},
        "status": {"phase": "Pending", "conditions": conditions},
    }
    worker = worker_status(pod, lambda _: [])
    assert (worker.message, worker.failure_reason) == (said, FailureReason.MISPLACED if said else None)


def test_a_change_has_only_its_own_pool_counted_again(monkeypatch):
    classes = list(map(device_class, CLASSES))
    slices = [resource_slice(slice_of(node, gpus(8))) for node in "abc"]
    supply, counted = device_supply.DeviceSupply(classes, slices), []
    monkeypatch.setattr(device_supply, "_count_pool", lambda _, own, __: counted.append(own[0].pool.name) or [])
    supply.update(classes, slices, [allocated_claim(claim_on("b", "gpu-0"))])
    assert counted == ["b"]


def test_a_fabrics_claim_for_one_of_our_pods_is_not_somebody_elses():
    digest_of = Watch(None, "own", threading.Event()).claims.digest_of
    assert digest_of(claim_on("a", "nic-0", pods=["tw-own-llm-1-0-abcde"])) is None
    assert digest_of(claim_on("a", "nic-0", pods=["tw-another-llm-1-0-abcde"]))


ATTRIBUTES = "device.attributes['gpu.nvidia.com']"


@pytest.mark.parametrize(
    ("expression", "selects"),
    [
        (f"{ATTRIBUTES}.productName.lowerAscii().matches('^.*h100.*$')", True),
        (f"{ATTRIBUTES}.productName in ['NVIDIA A40', 'a && b || !c']", False),
        ("device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0", True),
        ('device.capacity["gpu.nvidia.com"].memory.isGreaterThan(quantity("80Gi"))', False),
        (f"{ATTRIBUTES}.driverVersion.isLessThan(semver('580.100.0'))", True),
        (f"!has({ATTRIBUTES}.profile) == true // whole GPUs\n  && device.driver != 'gpu.amd.com'", True),
        ("!('type' in device.attributes['gpu.amd.com'])", True),
        (f"{ATTRIBUTES}.profile != '1g.10gb'", False),
        (f"{ATTRIBUTES}.profile == '1g.10gb' || {ATTRIBUTES}.type == 'gpu'", True),
        (f"cel.bind(gpu, {ATTRIBUTES}, gpu.type == 'gpu')", None),
        ("device.driver == 'gpu.nvidia.com' ? true : false", None),
    ],
)
def test_selectors_are_read_as_cel_or_said_to_be_unreadable(expression, selects):
    item = class_of("custom", expression)
    assert bool(report([slice_of("a", gpus(1))], classes=[item]).offered) == bool(selects)
    problem = device_class_problem(SimpleNamespace(iter_items=lambda _: [item]), "custom")
    assert "CEL that Turnwell cannot read" in problem[0] if selects is None else problem is None


@pytest.mark.parametrize(
    ("error", "said"), [(ApiNotFound, "does not serve DRA"), (Denied, "does not let the portal list DeviceClasses")]
)
def test_a_cluster_without_dra_or_an_old_role_is_watched_all_the_same(error, said):
    def refuse(*_, **__):
        stopping.set()
        raise error("no")

    stopping, heard = threading.Event(), []
    api = SimpleNamespace(pages=refuse, iter_items=refuse)
    watch = Watch(api, "own", stopping)
    watch.nodes.digests["1"] = NodeReport("a", offered={"nvidia.com/gpu": 8})
    watch.classes.digests["2"] = device_class(CLASSES[0])
    watch.slices.digests["3"] = resource_slice(slice_of("a", gpus(8)))
    watch.claims.run()
    watch.report_nodes(SimpleNamespace(on_nodes_changed=heard.extend))
    assert watch.claims.error == ""
    assert heard[0].offered == {"nvidia.com/gpu": 8}
    assert said in device_class_problem(api, NVIDIA)[0]
