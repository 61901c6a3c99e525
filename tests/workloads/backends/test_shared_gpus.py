"""What a workload with a part of a GPU is given: its device, and its soft limits."""

import ast
import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from quotas.scheduler.resources import Resources
from tests.support.admission import RuledNamespace
from tests.support.cluster import GPU, IMAGE
from tests.support.waiting import eventually, service
from turnwell.quantities import GIB
from workloads.backends.gpu_limits import hook_wrapper, with_soft_limits
from workloads.backends.kubernetes import manifests
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.kubernetes.backend import KubernetesBackend
from workloads.backends.kubernetes.namespace_rules import NamespaceRules
from workloads.backends.kubernetes.nodes import pod_requests
from workloads.backends.kubernetes.reservation_manifests import CHECK_GPU_COMMAND, REPORT_GPU_COMMAND, reservation_job
from workloads.backends.local.backend import LocalBackend
from workloads.backends.plans import AttemptPlan, LaunchInputs, PodSettings

QUARTER = AttemptPlan(
    "k-1", "k", "team", ("n1",), Resources(1, 4000, 8 * GIB), IMAGE, ("train",), gpu_part=25, shared_gpu="gpu-k-1"
)
VISIBLE = "NVIDIA_VISIBLE_DEVICES"
OPTION = "per_process_memory_fraction"
OLD_TORCH_CUDA = """
queued = []
_lazy_call = queued.append
def set_per_process_memory_fraction(fraction, device): print(fraction)
def init(): [call() for call in queued]
"""


def test_only_the_program_and_its_check_see_the_reserved_gpu_whatever_the_workload_sets():
    plan = replace(QUARTER, env={VISIBLE: "all"}, inputs=LaunchInputs(secret_env={VISIBLE: "all"}))
    spec = manifests.worker_job("site", plan)["spec"]["template"]["spec"]
    seen = {
        container["name"]: [
            each.get("value") or each["valueFrom"] for each in container["env"] if each["name"] == VISIBLE
        ]
        for container in (*spec["initContainers"], *spec["containers"])
    }
    reserved = [{"fieldRef": {"fieldPath": "metadata.annotations['turnwell/gpu']"}}]
    assert seen == {"check-gpu": reserved, "restore": ["void"], "main": reserved, "agent": ["void"]}
    assert GPU not in pod_requests({"spec": spec})


def test_a_reservation_pod_gets_what_admits_and_protects_it_and_nothing_of_the_programs():
    sidecar = {"name": "logger", "image": "logger"}
    patch = {"spec": {"priorityClassName": "work", "containers": [{"name": "agent", "env": []}, sidecar]}}
    logins = {"https://index.docker.io/v1/": {}, "private.example": {}}
    settings = PodSettings(runtime_class="nvidia", patch=patch)
    plan = replace(QUARTER, pod_settings=settings, inputs=LaunchInputs(registry_logins=logins))
    template = reservation_job("site", plan, NamespaceRules("team", {}, {}))["spec"]["template"]
    spec = template["spec"]
    assert template["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    assert (spec["runtimeClassName"], spec["priorityClassName"]) == ("nvidia", "work")
    assert [container["image"] for container in spec["containers"]] == [plan.helper_image]
    assert spec["imagePullSecrets"] == [{"name": "tw-site-gpu-k-1-pull"}]
    assert not spec["automountServiceAccountToken"]
    assert spec["terminationGracePeriodSeconds"] > plan.grace_period


@pytest.mark.cluster
def test_a_strict_namespace_admits_both_pods_within_the_room_that_was_scheduled(cluster, portal_kubeconfig):
    with closing(RuledNamespace(cluster)) as team:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.api.call("PATCH", team.path, {"metadata": {"labels": labels}})
        bounds = {"min": {"cpu": "100m", "memory": "64Mi"}, "max": {"cpu": "8", "memory": "16Gi", GPU: "2"}}
        team.limit({"type": "Container", **bounds, "maxLimitRequestRatio": {"cpu": "4"}})
        plan = replace(QUARTER, namespace=team.name, owns_namespace=False, pod_security="restricted")
        jobs = KubernetesBackend(KubernetesApi(portal_kubeconfig), "sizes").admission.jobs_for(plan)
        sharer, reservation = (team.admit(job["spec"]["template"]) for job in (jobs.workers, jobs.reservation))
    assert pod_requests(sharer) + pod_requests(reservation) == {"cpu": 4000, "memory": 8 * GIB, GPU: 1}


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg"), reason="This machine has a GPU.")
def test_without_a_gpu_both_pods_fail_with_the_remedy_and_a_named_gpu_is_reported(tmp_path):
    report = [sys.executable, *REPORT_GPU_COMMAND[1:-1], tmp_path / "report"]
    for command in CHECK_GPU_COMMAND, report:
        done = subprocess.run(command, env=os.environ | {VISIBLE: "all"}, capture_output=True, text=True)
        assert done.returncode == 1
        assert "runtime_class" in done.stderr
    subprocess.run(report, env={VISIBLE: "GPU-8983c66a-23df"}, check=True)
    assert (tmp_path / "report").read_text() == "GPU-8983c66a-23df"


def test_the_limits_follow_the_part_and_win_over_the_pools_variables():
    pool_env = {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".9", "PYTORCH_ALLOC_CONF": f"{OPTION}:0.9,expandable_segments:True"}
    assert with_soft_limits(replace(QUARTER, pod_settings=PodSettings(env=pool_env)), 80 * GIB).env == {
        "PYTORCH_ALLOC_CONF": f"expandable_segments:True,{OPTION}:0.25",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.25",
        "XLA_CLIENT_MEM_FRACTION": "",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_PER_DEVICE_MEMORY_LIMIT_MB": "20480",
        "TURNWELL_GPU_PART": "0.25",
        "TURNWELL_GPU_MEMORY_MIB": "20480",
    }


def test_a_workloads_own_limits_stay():
    own = {
        "PYTORCH_ALLOC_CONF": f"{OPTION}:0.2",
        "XLA_CLIENT_MEM_FRACTION": "0.2",
        "TF_FORCE_GPU_ALLOW_GROWTH": "false",
    }
    env = with_soft_limits(replace(QUARTER, env=own), None).env
    assert env == own | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TURNWELL_GPU_PART": "0.25"}


def run_hooked(tmp_path, python, code, **env):
    env = {"PATH": os.defpath, **with_soft_limits(QUARTER, 80 * GIB).env, **env}
    command = [*hook_wrapper(str(tmp_path)), python, "-c", code]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(
    ("env", "printed"),
    [
        ({}, ["0.25", f"{OPTION}:0.25"]),
        ({"PYTORCH_CUDA_ALLOC_CONF": f"{OPTION}:0.2"}, ["0.2", f"{OPTION}:0.25"]),
        ({"PYTORCH_VERSION": "2.9.0a0+50eac81"}, ["0.25", "None"]),
    ],
)
def test_the_hook_limits_a_torch_that_reads_no_variable_and_keeps_the_images_own_hook(tmp_path, env, printed):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("import torch.cuda")
    (tmp_path / "torch" / "cuda.py").write_text(OLD_TORCH_CUDA)
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    code = "import os, torch; torch.cuda.init(); print(os.environ.get('PYTORCH_ALLOC_CONF'))"
    assert run_hooked(tmp_path, sys.executable, code, PYTHONPATH=str(tmp_path), **env) == ["own", *printed]


def test_python_3_6_can_read_the_hook():
    tree = ast.parse(hook_wrapper("/reports")[-1], feature_version=(3, 6))
    assert "__future__" not in {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}


def test_a_script_that_sets_jaxs_newer_variable_is_not_left_with_both(tmp_path):
    (tmp_path / "jaxlib.py").write_text("import os; print(*[name for name in os.environ if 'MEM_FRACTION' in name])")
    code = "import os; os.environ['XLA_CLIENT_MEM_FRACTION'] = '.2'; import jaxlib"
    assert run_hooked(tmp_path, sys.executable, code, PYTHONPATH=str(tmp_path)) == ["XLA_CLIENT_MEM_FRACTION"]


@pytest.mark.research
def test_the_real_torch_and_tensorflow_run_under_the_limits(tmp_path):
    code = """
import torch, tensorflow
torch.cuda.set_per_process_memory_fraction = print
[call() for call, _ in torch.cuda._queued_calls if call.__name__ == "<lambda>"]
print(torch._C._accelerator_getAllocatorSettings(), int(torch.ones(2).sum()), int(tensorflow.reduce_sum([1, 2])))
"""
    python = os.path.join(service("RESEARCH"), "bin", "python")
    assert run_hooked(tmp_path, python, code) == ["0.25", "0", f"{OPTION}:0.25", "2", "3"]


@pytest.mark.slow
def test_local_sharers_get_one_device_which_whole_work_does_not_also_after_a_restart(tmp_path):
    def device_of(key, shared_gpu=""):
        backend = LocalBackend(tmp_path, devices=["0", "1", "2"])
        script = """echo "[$CUDA_VISIBLE_DEVICES]"; sleep 300"""
        plan = replace(QUARTER, key=key, workload=key, command=("sh", "-c", script), shared_gpu=shared_gpu)
        backend.launch(plan)
        return json.loads(eventually(lambda: b"".join(piece.data for piece in backend.read_log(plan, 0, ""))))

    try:
        devices = [device_of("a", "gpu-a"), device_of("whole"), device_of("b", "gpu-a"), device_of("c", "gpu-c")]
    finally:
        LocalBackend(tmp_path).shut_down(0)
    assert devices == [[0], [1], [0], [2]]
