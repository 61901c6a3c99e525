"""The manifests through which workloads share a GPU under the device plugin, which hands out only whole ones.

A reservation pod takes one GPU from the plugin, and its init container reports that GPU's id as its termination
message. So it needs no API permission. A sharer's pod asks for no GPU, and waits behind a scheduling gate until the
portal has written the id into an annotation, from which its container gets NVIDIA_VISIBLE_DEVICES.
"""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

from quotas.scheduler.work import NEW_NODE
from quotas.specs.image_names import registry_of
from workloads.backends.kubernetes import names, pod_fields
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.container_sizes import fit_helper_pod, size_of
from workloads.backends.kubernetes.meshes import with_mesh_settings
from workloads.backends.kubernetes.namespace_rules import CPU, MEMORY, NamespaceRules
from workloads.backends.kubernetes.pool_settings import with_pool_settings
from workloads.backends.plans import AttemptPlan, PodSettings

# One device, and none of the words that the runtime takes for every GPU, or for none.
GPU_ID = re.compile(r"(?!(all|none|void)$)[\w.-]+")
_STOP_MARGIN_SECONDS = 10  # for the portal to notice an eviction, and to signal the sharers
_RUNTIME_ADVICE = (
    "An administrator can set the pool's runtime_class to NVIDIA's, which is usually called nvidia. If the runtime is "
    "set to ignore NVIDIA_VISIBLE_DEVICES, sharing needs a device_class. Until then, ask for a whole GPU"
)

# The plugin names the GPU in the variable, unless it is set to use CDI or volume mounts. Then the driver is asked.
_REPORT_GPU = f"""\
import ctypes, os, re, sys
gpu = os.environ.get("{pod_fields.GPU_VARIABLE}", "")
if not re.fullmatch(r"{GPU_ID.pattern}", gpu):
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        sys.exit("its container was given no GPU driver. " + {_RUNTIME_ADVICE!r})
    count, device, uuid = ctypes.c_uint(), ctypes.c_void_p(), ctypes.create_string_buffer(96)
    error = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    if not error and count.value != 1:
        sys.exit("it asked for one GPU and sees %d, so it cannot tell which is its own" % count.value)
    error = error or nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device))
    error = error or nvml.nvmlDeviceGetUUID(device, uuid, len(uuid))
    if error:
        sys.exit("the GPU driver answers with NVML error %d" % error)
    gpu = uuid.value.decode()
with open(sys.argv[1], "w") as report:
    report.write(gpu)
"""
# An evicted reservation keeps its GPU from other projects for its grace period, in which the sharers are stopped.
_HOLD_GPU = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.pause()"
# Without this check, a program that finds no GPU might well train on the CPU. /dev/dxg is the GPU under WSL.
_CHECK_GPU = """\
for device in /dev/nvidia[0-9]* /dev/dxg; do [ ! -e "$device" ] || exit 0; done
echo "its node's container runtime did not give it the shared GPU. $1" >&2
exit 1
"""

CHECK_GPU_COMMAND = ["sh", "-c", _CHECK_GPU, "sh", _RUNTIME_ADVICE]
REPORT_GPU_COMMAND = ["python3", "-I", "-S", "-c", _REPORT_GPU, "/dev/termination-log"]


def with_reserved_gpu(env: list[Json]) -> list[Json]:
    """A container's `env`, with the variable that gives it the reserved GPU."""
    source = {"fieldRef": {"fieldPath": f"metadata.annotations['{names.GPU_ANNOTATION}']"}}
    others = [variable for variable in env if variable["name"] != pod_fields.GPU_VARIABLE]
    return [*others, {"name": pod_fields.GPU_VARIABLE, "valueFrom": source}]


def reservation_job(installation: str, plan: AttemptPlan, rules: NamespaceRules) -> Json:
    """It is a Job, since `kubectl drain` refuses a pod that has no controller. For NEW_NODE it is suspended."""
    labels = names.shared_gpu_labels(installation, plan)
    template = {"metadata": {"labels": labels}, "spec": _pod_spec(installation, plan)}
    template = with_pool_settings(template, _pod_level_settings(plan.pod_settings))
    template["metadata"] = with_mesh_settings(template["metadata"])
    spec = template["spec"]
    fit_helper_pod(spec, rules)
    # The kubelet gives a container the very device that its pod's init container had.
    command = [pod_fields.escape_dollars(word) for word in REPORT_GPU_COMMAND]
    reporter = deepcopy(spec["containers"][0]) | {"name": names.REPORT_GPU_CONTAINER, "command": command}
    spec["initContainers"] = [reporter]
    metadata = {"name": names.job_name(installation, plan.shared_gpu), "namespace": plan.namespace, "labels": labels}
    job_spec = {"backoffLimit": 0, "suspend": plan.nodes[0] == NEW_NODE, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job_spec}


def placeholder_job(plan: AttemptPlan, reservation: Json, sharer: Json) -> Json:
    """Asks for a new node by the GPU and the sharer's room. Either alone might fit a node that lacks the other."""
    job = deepcopy(reservation)
    job["metadata"]["name"] += names.PLACEHOLDER_SUFFIX
    job["spec"]["suspend"] = False
    spec = job["spec"]["template"]["spec"]
    spec |= pod_fields.node_placement(NEW_NODE, plan.hostnames, plan.closed_nodes)
    sizes = sharer["spec"]["template"]["spec"]["containers"][0]["resources"]
    spec["containers"][0]["resources"] = {field: amounts | {plan.gpu_resource: "1"} for field, amounts in sizes.items()}
    del spec["initContainers"]
    return job


def room_of(reservation: Json, overhead: Mapping[str, int]) -> dict[str, int]:
    """What the pod requests beside its GPU. The scheduler does not count that, so each sharer requests as much less."""
    container = reservation["spec"]["template"]["spec"]["containers"][0]
    return {name: size_of(container, name).request + overhead.get(name, 0) for name in (CPU, MEMORY)}


def helper_logins(plan: AttemptPlan) -> dict[str, Mapping[str, str]]:
    """The reservation may outlive the attempt, so it gets none of its logins but the one for the helper image."""
    registry = registry_of(plan.helper_image)
    logins = plan.inputs.registry_logins.items()
    return {server: login for server, login in logins if registry_of(f"{server.removeprefix('https://')}/") == registry}


def _pod_spec(installation: str, plan: AttemptPlan) -> Json:
    gpu = {plan.gpu_resource: "1"}
    container = {
        "name": names.MAIN_CONTAINER,
        "image": plan.helper_image,
        "command": ["python3", "-I", "-S", "-c", _HOLD_GPU],
        "resources": {"requests": {"cpu": "0m", "memory": "16Mi", **gpu}, "limits": {"memory": "128Mi", **gpu}},
        "securityContext": pod_fields.container_security(plan.pod_security),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = pod_fields.base_pod_spec(
        plan.pod_security, [], plan.inputs.run_as, platform_sets_ids=bool(plan.platform_sets_ids)
    )
    spec |= {
        "terminationGracePeriodSeconds": plan.longest_grace_period + _STOP_MARGIN_SECONDS,
        "nodeSelector": dict(plan.selector),
        "tolerations": [dict(toleration) for toleration in plan.tolerations],
        "initContainers": [],
        "containers": [container],
    }
    if helper_logins(plan):
        spec["imagePullSecrets"] = [{"name": names.pull_secret_name(installation, plan.shared_gpu)}]
    return spec | pod_fields.node_placement(plan.nodes[0], plan.hostnames)


def _pod_level_settings(settings: PodSettings) -> PodSettings:
    """A patch's labels, priority and security may be what admits a pod. Its containers and volumes are for programs."""
    changes = settings.patch.get("spec", {})
    spec = {field: value for field, value in changes.items() if not re.search("(?i)containers|volumes", field)}
    for container in changes.get("containers", []):
        if container["name"] == names.MAIN_CONTAINER and "securityContext" in container:
            spec["containers"] = [{"name": names.MAIN_CONTAINER, "securityContext": container["securityContext"]}]
    return replace(settings, patch={**settings.patch, "spec": spec}, overhead={})
