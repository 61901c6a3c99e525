"""GPUs under DRA, against the real control plane and its scheduler. The nodes and their ResourceSlices are made up."""

import secrets
from collections import defaultdict
from dataclasses import replace
from unittest.mock import patch

import pytest
from django.urls import reverse
from django.utils import timezone

from portal.doctor.clusters import check_cluster
from portal.pooltest.runner import sweep_pool_tests
from quotas.models import Cluster, Node, Pool
from quotas.specs.node_reports import class_resource
from tenants.models import Scope
from tests.support.cluster import GPU, IMAGE
from tests.support.devices import gpus, mig_device, nvidia_class, slice_of
from tests.support.waiting import eventually
from workloads.backends.kubernetes.gpu_claims import claim_names, claim_spec
from workloads.backends.kubernetes.names import DEVICE_CLASSES_PATH, RESOURCE_SLICES_PATH, collection_path, object_path
from workloads.backends.kubernetes.shared_claims import SharedClaims
from workloads.backends.kubernetes.status import is_being_deleted
from workloads.backends.kubernetes.unknown_attempts import list_unknown_attempts
from workloads.backends.plans import shared_gpu_key
from workloads.lifecycle.dispatch import installation_key, namespace_of, plan_of
from workloads.models import Attempt
from workloads.periodic.garbage_collection import collect_garbage

pytestmark = pytest.mark.cluster


class Driver:
    """Plays a DRA driver, and the kubelets of its nodes. Its class has its name."""

    def __init__(self, cluster, pretend, workers):
        self.cluster, self.api, self.pretend, self.workers = cluster, cluster.api, pretend, workers
        self.name = f"gpu.{secrets.token_hex(4)}.test"
        self.resource = class_resource(self.name)
        self.api.create(DEVICE_CLASSES_PATH, nvidia_class(self.name, driver=self.name))

    def add_node(self, count):
        node = self.pretend.add(**{GPU: None})
        published = slice_of(node, [*gpus(count), mig_device("mig-0")], driver=self.name)
        self.api.create(RESOURCE_SLICES_PATH, published | {"metadata": {"name": node}})
        offers = Node.objects.filter(name=node, ready=True, taints=[]).values_list("offered", flat=True)
        eventually(lambda: (offers.first() or {}).get(self.resource) == count)
        return node

    def close(self):
        self.api.delete(f"{DEVICE_CLASSES_PATH}/{self.name}")
        for node in self.pretend.names:
            self.api.delete(f"{RESOURCE_SLICES_PATH}/{node}")

    def bound_pods(self, key, count=1):
        def look():
            self.workers.look_at_everything()
            pods = [pod for pod in self.cluster.pods(key) if pod["spec"].get("nodeName")]
            assert len(pods) == count, self.workers.until(key).reason
            return pods

        return eventually(look, 60)

    def claims(self, namespace):
        return self.api.items(collection_path("resourceclaims", namespace))

    def devices_of(self, pod):
        [claim] = [
            claim
            for claim in self.claims(pod["metadata"]["namespace"])
            if claim["metadata"]["name"] in claim_names(pod)
        ]
        return {(each["pool"], each["device"]) for each in claim["status"]["allocation"]["devices"]["results"]}

    def limit_devices(self, namespace, count):
        quota = {"metadata": {"name": "devices"}, "spec": {"hard": {self.resource: str(count)}}}
        quota = self.api.create(collection_path("resourcequotas", namespace), quota)
        eventually(lambda: self.api.call("GET", object_path("resourcequotas", quota))["status"].get("used"))

    def finish(self, key, pod):
        self.pretend.end(pod, 0, "Completed")
        self.workers.until(key, "succeeded")


@pytest.fixture
def driver(cast, cluster, pretend, workers, on_kubernetes):
    driver = Driver(cluster, pretend, workers)
    cast.admin.apply(pools=[{"name": "h100", "device_class": driver.name}])
    yield driver
    driver.close()


def make_namespace(api, name):
    labels = {"turnwell/installation": installation_key()}  # so that it is deleted with the test's other namespaces
    api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    api.create(collection_path("serviceaccounts", name), {"metadata": {"name": "default"}})
    return name


def test_whole_gpus_are_claimed_for_each_pod_beside_another_partys_claim(cast, cluster, pretend, workers, driver):
    node = driver.add_node(3)
    namespace = make_namespace(cluster.api, f"others-{installation_key()}")
    claim = {"metadata": {"name": "theirs"}, "spec": claim_spec(driver.name, 1)}
    cluster.api.create(collection_path("resourceclaims", namespace), claim)
    spec = {
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "theirs"}],
        "containers": [{"name": "main", "image": IMAGE, "resources": {"claims": [{"name": "gpu"}]}}],
    }
    theirs = [
        cluster.api.create(collection_path("pods", namespace), {"metadata": {"name": name}, "spec": spec})
        for name in ("first", "second")
    ]
    eventually(lambda: Node.objects.get(name=node).foreign == {driver.resource: 1})
    assert cast.admin.get(f"nodes/{node}/")["capacity"]["gpus"] == 3

    key = cast.owner.submit(2, image=IMAGE)
    [pod] = driver.bound_pods(key)
    main = pod["spec"]["containers"][0]["resources"]
    assert (main["claims"], GPU in main["limits"]) == ([{"name": "gpu"}], False)
    assert len(driver.devices_of(pod) | driver.devices_of(theirs[0])) == 3
    waiting = cast.owner.submit(1, image=IMAGE)
    workers.until(waiting, "queued")

    # Were the attempt unknown, as after a restore, its GPUs would still count.
    [unknown] = list_unknown_attempts(cluster.api, installation_key(), [Attempt.objects.get().key])
    assert unknown.load[node][driver.resource] == 2

    Scope.objects.filter(name="ranking").update(namespace=namespace)
    assert [each["gpus"] for each in cast.outsider.get("unmanaged-pods/")["results"]] == [1]
    assert cast.admin.used("ranking") == 1

    for each in theirs:
        pretend.let_go(each)
    assert len(driver.devices_of(*driver.bound_pods(waiting))) == 1


@pytest.mark.exhaustive
def test_a_device_class_is_checked_when_it_is_saved_and_by_the_doctor(cast, cluster, driver):
    assert cast.admin.get("pools/h100/")["device_class"] == driver.name
    refusal = cast.admin.expect(400, "PATCH", "pools/h100/", {"device_class": "gpu.nowhere.test"})
    assert "Cluster default has no DeviceClass gpu.nowhere.test. It has " in refusal["detail"]

    def findings(device_class):
        Pool.objects.filter(name="h100").update(device_class=device_class)
        return " ".join(f"{each.detail} {each.fix}" for each in check_cluster(Cluster.objects.get()))

    driver.add_node(16)
    assert "Pool h100 has 16 GPUs on 1 node." in findings(driver.name)
    assert f"Their GPUs come from DRA. Set its device_class to {driver.name}." in findings("")
    assert "Pool h100 gets no GPUs, since the cluster has no DeviceClass gone.test." in findings("gone.test")


@pytest.mark.exhaustive
def test_each_claim_in_a_class_that_mixes_profiles_gets_the_slice_that_is_charged(cast, cluster, pretend, driver):
    selectors = nvidia_class(driver.name, "mig", driver.name)["spec"]
    cluster.api.call("PATCH", f"{DEVICE_CLASSES_PATH}/{driver.name}", {"spec": selectors})
    node = pretend.add(**{GPU: None})
    devices = [mig_device("a-large", "3g.40gb", "40Gi"), mig_device("b-small"), mig_device("c-medium", "2g.20gb")]
    cluster.api.create(RESOURCE_SLICES_PATH, slice_of(node, devices, driver.name) | {"metadata": {"name": node}})
    eventually(lambda: Node.objects.filter(name=node, ready=True, taints=[], slices__isnull=False).exists())
    for part, name in (0.25, "c-medium"), (0.1, "b-small"), (1, "a-large"):
        assert driver.devices_of(*driver.bound_pods(cast.owner.submit(part, image=IMAGE))) == {(node, name)}
    assert cast.owner.used("llm") == 0.86
    [unknown] = list_unknown_attempts(cluster.api, installation_key(), [Attempt.objects.latest("pk").key])
    assert unknown.load[node][class_resource(driver.name, "3g.40gb")] == 1


@pytest.mark.exhaustive
def test_a_gang_and_then_a_workspace_get_the_same_gpus(cast, driver):
    nodes = {driver.add_node(2), driver.add_node(2)}
    gang = cast.owner.submit(2, workers=2, image=IMAGE)
    pods = driver.bound_pods(gang, 2)
    assert driver.devices_of(pods[0]) | driver.devices_of(pods[1]) == {(n, f"gpu-{i}") for n in nodes for i in (0, 1)}
    workspace = cast.owner.submit(2, kind="workspace", image=IMAGE)
    driver.pretend.end(pods[0], 0, "Completed")
    driver.finish(gang, pods[1])
    assert len(driver.devices_of(*driver.bound_pods(workspace))) == 2


@pytest.mark.exhaustive
def test_a_quota_on_devices_and_a_driver_that_fails_are_named(cast, cluster, workers, driver):
    driver.add_node(8)
    first = cast.owner.submit(2, image=IMAGE)
    [pod] = driver.bound_pods(first)
    namespace = namespace_of(Scope.objects.get(name="llm"), installation_key())
    event = {
        "metadata": {"name": "prepare"},
        "involvedObject": {"kind": "Pod", **{key: pod["metadata"][key] for key in ("namespace", "name", "uid")}},
        "reason": "FailedPrepareDynamicResources",
        "message": "driver is not registered",
    }
    cluster.api.create(collection_path("events", namespace), event)
    workers.until(first, "starting", "the DRA driver has not prepared its devices: driver is not registered")

    driver.limit_devices(namespace, 3)
    too_large, waiting = (cast.owner.submit(count, image=IMAGE) for count in (4, 2))
    workers.until(too_large, reason=f"ResourceQuota devices in namespace {namespace} limits {driver.resource} to 3")
    workers.until(waiting, reason=f"has 2 of 3 {driver.resource} in use, and it needs 2 more")


def test_four_quarters_share_a_device_and_each_claim_goes_with_its_last_sharer(cast, cluster, workers, driver):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}])
    driver.add_node(2)
    keys = [cast.owner.submit(0.25, image=IMAGE) for _ in range(5)]
    pods = {key: driver.bound_pods(key)[0] for key in keys}
    sharers = defaultdict(list)
    for key, pod in pods.items():
        [device] = driver.devices_of(pod)
        sharers[device].append(key)
    [alone], [*others, last] = sorted(sharers.values(), key=len)
    assert (len(others), cast.owner.used("llm")) == (3, 2)
    namespace = pods[last]["metadata"]["namespace"]

    def live_claims():
        return {each["metadata"]["name"] for each in driver.claims(namespace) if not is_being_deleted(each)}

    whole = cast.owner.submit(1, image=IMAGE)
    for key in others:
        driver.finish(key, pods[key])
    assert live_claims() == claim_names(pods[last]) | claim_names(pods[alone])
    workers.until(whole, "queued")
    freed = driver.devices_of(pods[last])
    driver.finish(last, pods[last])
    assert not live_claims() & claim_names(pods[last])
    assert driver.devices_of(*driver.bound_pods(whole)) == freed

    # The process dies as it is about to release the other GPU, and the next one does it.
    driver.pretend.end(pods[alone], 0, "Completed")
    with patch.object(SharedClaims, "release", side_effect=SystemExit), pytest.raises(SystemExit):
        workers.until(alone, "succeeded")
    assert claim_names(pods[alone]) <= live_claims()
    workers.until(alone, "succeeded")
    assert not live_claims() & claim_names(pods[alone])


@pytest.mark.exhaustive
def test_a_second_sharer_needs_no_room_in_a_quota_on_devices(cast, workers, driver):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}])
    driver.add_node(2)
    [first] = driver.bound_pods(cast.owner.submit(0.5, image=IMAGE))
    driver.limit_devices(first["metadata"]["namespace"], 1)
    [second] = driver.bound_pods(cast.owner.submit(0.5, image=IMAGE))
    assert driver.devices_of(second) == driver.devices_of(first)
    workers.until(cast.owner.submit(0.5, image=IMAGE), reason=f"has 1 of 1 {driver.resource} in use")


@pytest.mark.exhaustive
def test_the_sweep_deletes_a_shared_claim_that_no_attempt_holds(cast, cluster, workers, driver):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}])
    driver.add_node(1)
    [pod] = driver.bound_pods(cast.owner.submit(0.5, image=IMAGE))
    plan = replace(plan_of(Attempt.objects.get()), shared_gpu=shared_gpu_key("crashed-1"))
    SharedClaims(cluster.api, installation_key()).ensure(plan)
    assert len(driver.claims(plan.namespace)) == 2
    collect_garbage()
    workers.deliver()
    [claim] = driver.claims(plan.namespace)
    assert ({claim["metadata"]["name"]}, is_being_deleted(claim)) == (claim_names(pod), False)


@pytest.mark.exhaustive
def test_a_pool_test_claims_a_gpu_and_the_class_is_exported(cast, cluster, workers, driver):
    driver.add_node(2)
    cast.admin.expect(201, "POST", "pool-tests/", {"pool": "h100"})

    def probe():
        sweep_pool_tests(timezone.now())
        workers.look_at_everything()
        return Attempt.objects.filter(gpus=1).first()

    [pod] = driver.bound_pods(eventually(probe).workload.key)
    assert len(driver.devices_of(pod)) == 1
    pools = {pool["name"]: pool for pool in cast.admin.get("site/")["pools"]}
    assert (pools["h100"]["device_class"], "device_class" in pools["a40"]) == (driver.name, False)
    assert f'value="{driver.name}"' in cast.admin.browser.get(reverse("pool-edit", args=["h100"])).text


@pytest.mark.exhaustive
def test_a_namespace_that_was_deleted_is_made_again_for_a_sharers_claim(cast, cluster, driver):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}])
    driver.add_node(1)
    first = cast.owner.submit(0.5, image=IMAGE)
    [pod] = driver.bound_pods(first)
    driver.finish(first, pod)
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
    cluster.api.delete(path)
    eventually(lambda: not cluster.api.find(path), 90, every=0.5)
    assert len(driver.devices_of(*driver.bound_pods(cast.owner.submit(0.5, image=IMAGE)))) == 1
