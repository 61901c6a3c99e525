"""MIG slices and replicas, from a node's labels to the pod, the figures and the charge."""

from datetime import timedelta

import pytest
from django.utils import timezone

from portal.doctor.pools import check_pools
from portal.simulator.history import JOB_COLUMNS, batches_of_jobs, present_nodes, present_site
from quotas.models import Cluster, Node, Pool
from quotas.platforms.slice_labels import slices_of
from quotas.services.enqueueing import request_cycles
from quotas.services.nodes import record_contact, record_nodes
from tenants.models import Scope
from tests.support import slices
from tests.support.cluster import GPU, IMAGE
from tests.support.devices import NVIDIA, device, gpus, mig_device, node_with
from tests.support.memory_backend import MemoryBackend
from tests.support.slices import A100, MIG_1G, MIG_2G, MIG_3G, described, mixed, node, on_gke, time_sliced
from tests.support.waiting import eventually
from turnwell.quantities import GIB
from workloads.accounting.ledger import TimeSpan
from workloads.backends.kubernetes.nodes import node_report
from workloads.lifecycle.dispatch import plan_of
from workloads.models import Attempt

pytestmark = pytest.mark.slow


def report_of(platform_node, name="n1", pool="h100"):
    amounts = {resource: amount for resource, amount in platform_node.allocatable.items() if amount is not None}
    status = {"allocatable": amounts, "capacity": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
    return node_report({"metadata": {"name": name, "labels": platform_node.labels | {"pool": pool}}, "status": status})


def record(*reports):
    record_nodes(Cluster.objects.get(), reports)


def figures(cast):
    usage = next(row for row in cast.admin.get("usage/")["results"] if row["pool"] == "h100")
    return usage["capacity"], usage["used"], usage["free"]


def submit(cast, resources, status=201, **fields):
    body = {"project": "vision", "pool": "h100", "image": IMAGE, "resources": resources, **fields}
    return cast.owner.expect(status, "POST", "workloads/", body)


@pytest.fixture
def backend(cast, settings, monkeypatch):
    settings.LOCAL_BACKEND = False
    cast.admin.apply(pools=[{"name": name, "selector": {"pool": name}} for name in ("h100", "a40")])
    record_contact(Cluster.objects.get())
    return MemoryBackend(monkeypatch.setattr)


@pytest.mark.parametrize(
    ("platform_node", "expected"),
    [
        (slices.WHOLE, {}),
        (slices.SINGLE, {GPU: ("1g.10gb MIG slice (1/7 of a GPU)", 10)}),
        (time_sliced(4), {GPU: ("time-sliced replica (1/4 of a GPU)", 20)}),
        (time_sliced(2, strategy="mps"), {GPU: ("CUDA MPS replica (1/2 of a GPU)", 40)}),
        (slices.RENAMED, {f"{GPU}.shared": ("time-sliced replica (1/4 of a GPU)", 20)}),
        (mixed(whole=1, g3=2), {MIG_3G: ("3g.40gb MIG slice (3/7 of a GPU)", 40)}),
        (
            node(described(GPU, "NVIDIA-A30-MIG-2g.12gb-SHARED", 2, replicas=2), {GPU: 4}),
            {GPU: ("2g.12gb time-sliced replica (1/4 of a GPU)", 6)},
        ),
        (node(described(GPU, f"{A100}-MIG-INVALID", 0, replicas=0), {GPU: 8}), {}),
        (on_gke(7, gpu_partition_size="1g.5gb"), {GPU: ("1g.5gb MIG slice (1/7 of a GPU)", 5)}),
        (
            on_gke(12, gpu_sharing_strategy="time-sharing", max_shared_clients_per_gpu="3"),
            {GPU: ("time-sliced replica (1/3 of a GPU)", 0)},
        ),
    ],
)
def test_slices_are_read_from_labels_and_resources(platform_node, expected):
    found = slices_of(report_of(platform_node))
    assert {resource: (str(kind), kind.memory // GIB) for resource, kind in found.items()} == expected


def test_sliced_nodes_are_suggested_apart_from_whole_ones(cast, backend):
    nodes = slices.WHOLE, slices.SINGLE, time_sliced(4), mixed(g1=4, g2=2, g3=2)
    record(*(report_of(one, f"n{number}", pool="none") for number, one in enumerate(nodes)))
    suggestions = cast.admin.get("pool-suggestions/")["results"]
    assert sorted(row["node"]["gpus"] for row in suggestions) == [2, 8, 8, 8]
    cast.admin.apply(pools=[row["pool"] for row in suggestions])
    listed = sorted(cast.admin.get("nodes/")["results"], key=lambda row: row["name"])
    assert len({row["pool"] for row in listed} - {None}) == 4
    assert [row["capacity"]["gpus"] for row in listed] == [8, 8, 8, 2]
    assert listed[1]["slices"] == [{"name": "1g.10gb MIG slice", "resource": GPU, "count": 56, "gpus": 0.14}]


def test_a_slice_is_charged_its_part_and_named_on_the_pages(cast, workers, backend):
    record(report_of(mixed(whole=2, g1=2, g2=1, g3=1)))
    keys = [submit(cast, one)["id"] for one in ({"gpus": 0.25}, {"gpu_memory": "10GB"}, {"gpus": 1}, {"gpus": 0.2})]
    backend.settle(workers)
    attempts = [Attempt.objects.get(workload__key=key) for key in keys[:3]]
    assert [plan_of(attempt).gpu_resource for attempt in attempts] == [MIG_2G, MIG_1G, GPU]
    assert [(attempt.gpus, attempt.gpu_part, attempt.used_gpus) for attempt in attempts] == [
        (1, 100, 2 / 7),
        (1, 100, 1 / 7),
        (1, 100, 1),
    ]
    assert figures(cast) == (3, 1.43, 1.57)
    assert cast.owner.used("vision") == 1.43
    assert "No 2g.20gb MIG slice is free in h100" in cast.owner.workload(keys[3])["reason"]
    assert "2g.20gb MIG slice (2/7 of a GPU)" in cast.owner.workload(keys[0])["reason"]
    assert "2g.20gb MIG slice (2/7 of a GPU)" in cast.owner.browser.get(f"/workloads/{keys[0]}/").text
    [mapped] = cast.admin.get("pools/h100/map/")["results"]
    assert {(part["use"], part["amount"], part["slices"]) for part in mapped["parts"]} == {
        ("work", 0.29, "1 x 2g.20gb MIG slice"),
        ("work", 0.14, "1 x 1g.10gb MIG slice"),
        ("work", 1, None),
        ("free", 0.14, "1 x 1g.10gb MIG slice"),
        ("free", 0.43, "1 x 3g.40gb MIG slice"),
        ("free", 1, None),
    }
    for caller, path in (cast.admin, "/"), (cast.owner, "/"), (cast.admin, "/pools/h100/"):
        assert caller.browser.get(path).status_code == 200


def test_a_whole_gpu_is_a_slice_only_where_no_pool_has_a_whole_one(cast, workers, backend):
    record(report_of(time_sliced(4)), report_of(slices.WHOLE, "n2", pool="a40"))
    assert submit(cast, {"gpus": 1}, pool=None)["pools"] == ["a40"]
    named = submit(cast, {"gpus": 1})
    assert "time-sliced replica (1/4 of a GPU)" in " ".join(named["warnings"])
    backend.settle(workers)
    assert figures(cast) == (8, 0.25, 7.75)
    assert "a worker can use only one" in submit(cast, {"gpus": 2}, status=400)["detail"]


def test_a_limit_is_in_real_gpus(cast, workers, backend):
    record(report_of(time_sliced(2)))
    cast.admin.apply(projects=[{"name": "vision", "quota": {"h100": {"guaranteed": 1, "limit": 1}}}])
    *_, third = (submit(cast, {"gpus": 0.5})["id"] for _ in range(3))
    backend.settle(workers)
    assert "uses 1 of its limit of 1 h100 GPUs; this needs 0.5" in cast.owner.workload(third)["reason"]


def test_replicas_that_an_earlier_release_admitted_count_as_replicas(cast, workers, backend):
    record(report_of(time_sliced(4)))
    submit(cast, {"gpus": 1})
    backend.settle(workers)
    Attempt.objects.update(gpus=3, charge=3, usage_gpus=None, gpu_resource="", gpu_slice="")
    assert figures(cast) == (8, 0.75, 7.25)


def test_other_peoples_slices_take_their_part(cast, backend):
    report = report_of(mixed(g1=4, g2=2, g3=2))
    report.foreign[MIG_3G] = 1
    record(report)
    assert figures(cast) == (2, 0, 1.57)


def test_a_changed_layout_loses_and_doubles_nothing(cast, workers, backend):
    def restarting(labels):
        return node(labels, dict.fromkeys([GPU, MIG_1G, MIG_3G], 0))

    record(report_of(mixed(whole=2, g1=14)))
    steps = [
        restarting(mixed(whole=2, g1=14).labels),
        mixed(whole=3, g1=7),
        node(described(GPU, f"{A100}-SHARED", 4, replicas=4), {GPU: 16}),
        node({}, {GPU: 16}),  # feature discovery restarts
        node(described(GPU, A100, 4), {GPU: 16}),  # and is ahead of the plugin
        node(described(GPU, A100, 4), {GPU: 4}),
    ]
    for step in steps:
        record(report_of(step))
        assert figures(cast)[0] == 4, step
    assert (Node.objects.get().unhealthy, Node.objects.get().slices) == ({}, None)


def test_an_autoscaled_pool_knows_its_slices_without_a_node(cast, workers, backend):
    size = {"gpus": 32, "cpu": 96, "memory": "768Gi"}
    cast.admin.apply(pools=[{"name": "h100", "max_nodes": 2, "node": size}])
    record(report_of(time_sliced(4)))
    record()
    submit(cast, {"gpus": 0.25})
    workers.schedule()
    assert Attempt.objects.get().used_gpus == 0.25


def test_gpu_sharing_is_refused_on_slices_and_leaves_out_nodes_that_are_sliced_later(cast, backend):
    record(report_of(time_sliced(4)))
    refusal = cast.admin.expect(400, "POST", "site/", {"pools": [{"name": "h100", "gpu_sharing": True}]})
    assert "cannot go with MIG slices or time-slicing" in refusal["detail"]
    Pool.objects.filter(name="h100").update(gpu_sharing=True)
    record(report_of(time_sliced(4)), report_of(slices.WHOLE, "n2"))
    assert figures(cast)[0] == 8


def test_gpu_memory_picks_the_slice_or_the_node_that_has_it(cast, workers, backend):
    small = node(described(GPU, "NVIDIA-A100-SXM4-40GB", 2, memory=40960), {GPU: 2})
    record(report_of(mixed(g1=2, g3=1)), report_of(small, "n2"), report_of(slices.WHOLE, "n3"))
    for memory in "8Gi", "30Gi", "60Gi":
        submit(cast, {"gpu_memory": memory})
    backend.settle(workers)
    placed = list(Attempt.objects.order_by("workload").values_list("nodes", "gpu_resource"))
    assert placed == [(["n1"], MIG_1G), (["n1"], MIG_3G), (["n3"], GPU)]
    assert "80Gi" in submit(cast, {"gpu_memory": "90Gi"}, status=400)["detail"]


def test_gpu_memory_under_dra_goes_by_the_devices(cast, workers, backend):
    Pool.objects.filter(name="h100").update(device_class=NVIDIA, gpu_sharing=True)
    small = [device("gpu-0", "23034Mi", type="gpu", productName="NVIDIA L4")]
    record(node_with("l4", small, {"pool": "h100"}), node_with("h100", gpus(1), {"pool": "h100"}))
    submit(cast, {"gpu_memory": "30Gi"})
    backend.settle(workers)
    assert list(Attempt.objects.values_list("nodes", "gpu_part")) == [(["h100"], 38)]


@pytest.mark.parametrize("second", [mig_device("1"), mig_device("1", "3g.40gb", "40Gi")])
def test_dra_slices_stay_slices_while_their_driver_restarts(cast, workers, backend, second):
    Pool.objects.filter(name="h100").update(device_class="mig.nvidia.com")
    record(node_with("a", [mig_device("0"), second], {"pool": "h100"}))
    submit(cast, {"gpu_memory": "10Gi"})
    backend.settle(workers)
    capacity = Node.objects.get().capacity.gpus
    record(node_with("a", [], {"pool": "h100"}))
    assert (Node.objects.get().unhealthy_gpus, cast.owner.used("vision")) == (capacity, 0.14)


def test_slices_in_use_stay_taken_when_their_node_changes_pools(cast, workers, backend):
    layout = mixed(whole=1, g1=1, g3=1)
    record(report_of(layout))
    for part in 0.4, 1:
        submit(cast, {"gpus": part})
    backend.settle(workers)
    record(report_of(layout, pool="a40"))
    keys = [submit(cast, {"gpus": part}, pool="a40")["id"] for part in (0.1, 0.4, 1)]
    backend.settle(workers)
    assert [cast.owner.workload(key)["state"] for key in keys] == ["running", "queued", "queued"]
    for attempt in Attempt.objects.filter(pool__name="h100"):
        backend.end(attempt)
    request_cycles([Pool.objects.get(name="a40").pk])  # as the sweep does
    backend.settle(workers)
    assert {cast.owner.workload(key)["state"] for key in keys} == {"running"}


def test_gkes_mps_is_said_to_need_host_ipc_until_the_pool_has_it(cast, backend):
    mps = on_gke(4, gpu_sharing_strategy="mps", max_shared_clients_per_gpu="4")
    record(report_of(mps, pool="none"))
    [suggestion] = cast.admin.get("pool-suggestions/")["results"]
    assert "hostIPC: true" in suggestion["reasons"]["selector"]
    record(report_of(mps), report_of(time_sliced(2, strategy="mps"), "n2", pool="a40"))

    def warnings():
        answer = cast.admin.apply(pools=[{"name": "h100"}])
        return [warning.partition(".")[0] for warning in answer["warnings"] if "hostIPC" in warning]

    assert warnings() == ["Pool h100 has MPS replicas"]
    Pool.objects.filter(name="h100").update(pod_patch={"spec": {"hostIPC": True}})
    assert warnings() == []


def test_doctor_counts_real_gpus(cast, backend):
    reports = [report_of(mixed(g1=56)), report_of(time_sliced(4), "n2")]
    findings = check_pools([Pool.objects.get(name="h100")], reports)
    assert [finding.detail for finding in findings] == ["Pool h100 has 16 GPUs on 2 nodes."]


def test_a_replay_gets_real_gpus_and_each_slice_as_a_part(cast, workers, backend):
    record(report_of(slices.SINGLE))
    submit(cast, {"gpus": 1})
    backend.settle(workers)
    entry = next(pool for pool in present_site()["pools"] if pool["name"] == "h100")
    assert (entry["node"]["gpus"], entry["gpu_sharing"], present_nodes()[1][2]) == (8, True, 8)
    now = timezone.now()
    [[job]] = batches_of_jobs(TimeSpan(now - timedelta(hours=1), now))
    assert job[JOB_COLUMNS.index("gpus")] == 0.14


def test_a_slice_in_a_projects_namespace_is_charged_to_it(cast, backend):
    Scope.objects.filter(name="vision").update(namespace="vision")
    report = report_of(mixed(g1=4, g2=2, g3=2))
    report.foreign[MIG_3G] = 1
    report.foreign_pods.append({"namespace": "vision", "name": "notebook", "requests": {MIG_3G: 1}})
    record(report)
    assert cast.owner.used("vision") == 0.43
    assert [pod["gpus"] for pod in cast.admin.get("unmanaged-pods/")["results"]] == [0.43]


def test_a_persons_limit_counts_slices_as_parts(cast, workers, backend):
    record(report_of(time_sliced(4)))
    cast.admin.apply(projects=[{"name": "vision", "policy": {"gpus_per_person": 1}}])
    for _ in range(5):
        submit(cast, {"gpus": 0.25})
    backend.settle(workers)
    assert cast.owner.used("vision") == 1


@pytest.mark.cluster
def test_kubernetes_binds_each_pod_to_one_slice_of_the_right_resource(cast, workers, pretend, on_kubernetes):
    mig = mixed(g1=2, g3=1).add_to(pretend)
    mps = node(described(GPU, A100, 1, replicas=4, strategy="mps"), {f"{GPU}.shared": 4}).add_to(pretend)
    eventually(lambda: Node.objects.filter(ready=True, taints=[], pool__name="h100").count() == 2)
    for part, resource, node_name in (0.1, MIG_1G, mig), (0.4, MIG_3G, mig), (0.25, f"{GPU}.shared", mps):
        key = cast.owner.submit(part, image=IMAGE, pool="h100")
        workers.until(key, "starting")
        spec = pretend.bound_pod(key)["spec"]
        limits = spec["containers"][0]["resources"]["limits"]
        assert {name: amount for name, amount in limits.items() if "/" in name} == {resource: "1"}
        assert spec["nodeName"] == node_name
        assert any(volume["name"] == "shm" for volume in spec["volumes"]) == (node_name == mig)
