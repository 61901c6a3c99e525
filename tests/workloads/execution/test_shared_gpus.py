"""A pool's `gpu_sharing`, and the life cycle of a shared GPU on any backend."""

import pytest

from quotas.models import Cluster, Pool
from quotas.services.nodes import record_contact, record_nodes
from quotas.specs.node_reports import NodeReport
from tests.support.clock import hours_pass
from tests.support.cluster import GPU, IMAGE
from tests.support.forms import send_form
from tests.support.memory_backend import MemoryBackend
from tests.support.workers import at_once
from turnwell.quantities import GIB
from workloads.backends.kubernetes.manifests import worker_job
from workloads.backends.kubernetes.names import job_name
from workloads.execution import activity
from workloads.execution.launch_inputs import launch_inputs_for
from workloads.execution.prometheus import Reading
from workloads.lifecycle.dispatch import installation_key, plan_of
from workloads.models import Activity, Attempt


@pytest.fixture
def backend(cast, monkeypatch):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True}])
    return MemoryBackend(monkeypatch.setattr)


def run_parts(cast, workers, backend, *parts):
    keys = [cast.owner.submit(part) for part in parts]
    backend.settle(workers)
    return [Attempt.objects.get(workload__key=key) for key in keys]


def test_sharing_is_set_in_the_form_and_shown_by_the_api_and_the_export(cast):
    assert cast.admin.get("pools/h100/")["gpu_sharing"] is False
    assert send_form(cast.admin, "/pools/h100/edit/", gpu_sharing="true").status_code == 302
    assert cast.admin.get("pools/h100/")["gpu_sharing"] is True
    assert "gpu_sharing" in cast.admin.call("GET", "site/").text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"gpu_resource": "amd.com/gpu"}, "The device plugin of amd.com/gpu has no way"),
        ({"selector": {"cloud.google.com/gke-accelerator": "nvidia-l4"}}, "GKE's own device plugin has no way"),
        ({"node": {"gpus": 0, "cpu": 8, "memory": "32Gi"}}, "nodes have no GPUs"),
    ],
)
def test_sharing_is_refused_where_it_cannot_work(cast, settings, fields, cause):
    settings.LOCAL_BACKEND = False
    answer = cast.admin.expect(400, "POST", "pools/", {"name": "new", "gpu_sharing": True, **fields})
    assert cause in answer["errors"]["gpu_sharing"][0]
    assert not Pool.objects.filter(name="new").exists()


@pytest.mark.slow
def test_sharers_that_end_together_release_their_gpu_once_and_a_newcomer_gets_another_key(cast, workers, backend):
    sharers = run_parts(cast, workers, backend, 0.5, 0.5)
    [key] = {attempt.shared_gpu for attempt in sharers}
    released = []
    backend.release_gpu = lambda _, key: released.append(key) or True
    at_once(*(lambda attempt=attempt: backend.end(attempt) for attempt in sharers))
    workers.look_at_everything()
    assert released == [key]
    assert run_parts(cast, workers, backend, 0.5)[0].shared_gpu not in ("", key)


@pytest.mark.slow
def test_sharers_run_on_when_sharing_is_turned_off(cast, workers, backend):
    sharers = run_parts(cast, workers, backend, 0.25, 0.25)
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": False}])
    workers.look_at_everything()
    assert {cast.owner.workload(attempt.workload.key)["state"] for attempt in sharers} == {"running"}
    assert cast.owner.used("llm") == 1
    released = []
    backend.release_gpu = lambda _, key: released.append(key) or True
    for attempt in sharers:
        backend.end(attempt)
    assert len(released) == 1


@pytest.mark.slow
def test_a_nodes_new_pool_does_not_overfill_a_gpu_that_its_old_pool_shares(cast, workers, backend, settings):
    settings.LOCAL_BACKEND = False
    pools = "h100", "a40"
    cast.admin.apply(pools=[{"name": name, "selector": {"pool": name}, "gpu_sharing": True} for name in pools])
    record_contact(Cluster.objects.get())
    for pool in pools:
        node = NodeReport("n1", {"pool": pool}, offered={GPU: 2, "cpu": 16_000, "memory": 64 * GIB})
        record_nodes(Cluster.objects.get(), [node])
        cast.owner.submit(0.75, project="vision", pool=pool, image=IMAGE)
        backend.settle(workers)
    first, second = Attempt.objects.all()
    assert first.shared_gpu != second.shared_gpu


@pytest.mark.slow
def test_sharers_are_idle_only_when_their_whole_gpu_is(cast, workers, backend, monkeypatch):
    cast.admin.apply(
        clusters=[{"name": "default", "prometheus": {"url": "http://127.0.0.1:1"}}],
        pools=[{"name": "h100", "idle_gpus": {"warn_after": "1h"}}],
    )
    first, second, alone = run_parts(cast, workers, backend, 0.5, 0.5, 0.75)
    readings = {first.shared_gpu: Reading(0.6, 0.9), second.key: Reading(0, 0), alone.shared_gpu: Reading(0, 0)}
    pods = {(first.namespace, f"{job_name(installation_key(), key)}-x7k2p"): value for key, value in readings.items()}
    monkeypatch.setattr(activity, "read_pods", lambda *_: pods)
    activity.record_activity()
    hours_pass(2, Activity.objects.exclude(idle_since=None), "idle_since")
    activity.record_activity()
    seen = {row.pk: (row.busy, row.is_warned) for row in Activity.objects.all()}
    assert seen == {first.pk: (0.6, False), second.pk: (0.6, False), alone.pk: (0, True)}


@pytest.mark.slow
def test_a_local_sharer_is_given_its_limits(cast, workers):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True, "gpu_memory": "80Gi"}])
    key = cast.owner.submit(0.25, command=["env"])
    workers.until(key, "succeeded")
    log = cast.owner.log(key)
    assert "TF_PER_DEVICE_MEMORY_LIMIT_MB=20480" in log
    assert "/turnwell-gpu-limit" in log


@pytest.mark.slow
def test_an_entrypoint_gets_the_hooks_shell_only_where_it_is_seen_to_run_any_command(cast, workers, backend):
    cases = [("ollama/ollama", "serve"), ("team/trainer", "python3"), ("nvcr.io/nvidia/pytorch:24.01-py3", "./train")]
    for image, word in cases:
        cast.owner.submit(0.25, image=image, command=[word], keep_entrypoint=True)
    backend.settle(workers)
    first_words = []
    for attempt in Attempt.objects.order_by("workload"):
        job = worker_job("site", launch_inputs_for(plan_of(attempt), attempt))
        first_words.append(job["spec"]["template"]["spec"]["containers"][0]["args"][0])
    assert first_words == ["serve", "sh", "sh"]
