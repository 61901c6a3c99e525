"""The names, labels and API paths of what Turnwell makes in a cluster. Every object carries the installation's key."""

from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.plans import AttemptPlan, VolumePlan, is_shared_gpu_key

INSTALLATION_LABEL = "turnwell/installation"
WORKLOAD_LABEL = "turnwell/workload"
ATTEMPT_LABEL = "turnwell/attempt"
VOLUME_LABEL = "turnwell/volume"
GUARDED_LABEL = "turnwell/guarded"  # in a bound namespace, on the pods that its NetworkPolicy selects
NO_METADATA_LABEL = "turnwell/no-instance-metadata"  # on the pods that are kept from their node's metadata service
RUNS_AS_LABEL = "turnwell/runs-as"
SHARED_GPU_LABEL = "turnwell/shared-gpu"  # on a sharer, the key of its GPU
INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
MEMBER_ANNOTATION = "turnwell/member"  # on a launcher, which has no completion index
RULES_ANNOTATION = "turnwell/rules"  # on a Job, a digest of the rules that its namespace had when it was made
GPU_ANNOTATION = "turnwell/gpu"  # on a sharer's pod, the id that its reservation pod has reported. Empty until then
RESERVATION_ANNOTATION = "turnwell/reservation"  # and that pod's uid
GANG_GATE = "turnwell/gang"
GPU_GATE = "turnwell/gpu"
PLACEHOLDER_SUFFIX = "-node"  # of the Job that asks for a node for a reservation pod
START_SIGNAL_VOLUME = "turnwell-start"

MAIN_CONTAINER = "main"
AGENT_CONTAINER = "agent"
RESTORE_CONTAINER = "restore"
SSH_SETUP_CONTAINER = "set-up-ssh"
PREPARE_CONTAINER = "prepare"  # waits for `Backend.start_workers`
REACH_WORKERS_CONTAINER = "reach-workers"
READ_PATHS_CONTAINER = "read-paths"
LINK_DATA_CONTAINER = "link-data"
CHECK_GPU_CONTAINER = "check-gpu"
REPORT_GPU_CONTAINER = "report-gpu"  # in a reservation pod
GIT_CONTAINER_PREFIX = "git-"
FABRIC_CONTAINER_PREFIX = "fabric-"
_OWN_CONTAINERS = (
    MAIN_CONTAINER,
    AGENT_CONTAINER,
    RESTORE_CONTAINER,
    SSH_SETUP_CONTAINER,
    PREPARE_CONTAINER,
    REACH_WORKERS_CONTAINER,
    READ_PATHS_CONTAINER,
    LINK_DATA_CONTAINER,
    CHECK_GPU_CONTAINER,
    REPORT_GPU_CONTAINER,
)

ALL_JOBS_PATH = "/apis/batch/v1/jobs"
ALL_PODS_PATH = "/api/v1/pods"
_DRA = "apis/resource.k8s.io/v1"
ALL_RESOURCE_CLAIMS_PATH = f"/{_DRA}/resourceclaims"
DEVICE_CLASSES_PATH = f"/{_DRA}/deviceclasses"
RESOURCE_SLICES_PATH = f"/{_DRA}/resourceslices"
_API_GROUPS = {
    "computedomains": "apis/resource.nvidia.com/v1beta1",
    "jobs": "apis/batch/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "resourceclaims": _DRA,
    "resourceclaimtemplates": _DRA,
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
}


def is_own_container(name: str) -> bool:
    """Any other comes from a webhook, or from the pool's `pod_patch`."""
    return name in _OWN_CONTAINERS or name.startswith((GIT_CONTAINER_PREFIX, FABRIC_CONTAINER_PREFIX))


def job_name(installation: str, key: str) -> str:
    """The attempt's Service, Secret and NetworkPolicy have this name too."""
    return f"tw-{installation}-{key}"


def launcher_name(installation: str, key: str) -> str:
    return f"{job_name(installation, key)}-launcher"


def pull_secret_name(installation: str, key: str) -> str:
    return f"{job_name(installation, key)}-pull"


def claim_name(installation: str, volume: VolumePlan, namespace: str) -> str:
    """The name of the claim through which pods in `namespace` mount the volume."""
    if volume.adopted_claim and namespace == volume.namespace:
        return volume.adopted_claim
    return f"tw-{installation}-{volume.key}"


def worker_hosts(installation: str, plan: AttemptPlan) -> list[str]:
    name = job_name(installation, plan.key)
    return [f"{name}-{index}.{name}" for index in range(plan.workers)]


def installation_labels(installation: str) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "turnwell", INSTALLATION_LABEL: installation}


def volume_labels(installation: str, volume: VolumePlan) -> dict[str, str]:
    return {**installation_labels(installation), VOLUME_LABEL: volume.key}


def attempt_labels(installation: str, plan: AttemptPlan) -> dict[str, str]:
    labels = {**_network_labels(installation, plan), WORKLOAD_LABEL: plan.workload, ATTEMPT_LABEL: plan.key}
    if plan.shared_gpu:
        labels[SHARED_GPU_LABEL] = plan.shared_gpu
    return labels


def shared_gpu_labels(installation: str, plan: AttemptPlan) -> dict[str, str]:
    return {**_network_labels(installation, plan), ATTEMPT_LABEL: plan.shared_gpu}


def _network_labels(installation: str, plan: AttemptPlan) -> dict[str, str]:
    """The installation's labels, with those by which its NetworkPolicies select pods."""
    labels = installation_labels(installation)
    if plan.is_guarded:
        labels[GUARDED_LABEL] = installation
    if not plan.opens_metadata:
        labels[NO_METADATA_LABEL] = installation
    return labels


def attempt_selector(installation: str, key: str) -> str:
    return f"{INSTALLATION_LABEL}={installation},{ATTEMPT_LABEL}={key}"


def shared_gpus_among(api: KubernetesApi, installation: str, path: str) -> set[tuple[str, str]]:
    """The namespaces and keys of the shared GPUs that have an object in this cluster-wide collection."""
    selector = f"{INSTALLATION_LABEL}={installation},{ATTEMPT_LABEL},!{WORKLOAD_LABEL}"
    items = api.iter_items(path, labelSelector=selector)
    found = {(item["metadata"]["namespace"], item["metadata"]["labels"][ATTEMPT_LABEL]) for item in items}
    return {(namespace, key) for namespace, key in found if is_shared_gpu_key(key)}


def collection_path(resource: str, namespace: str) -> str:
    return f"/{_API_GROUPS.get(resource, 'api/v1')}/namespaces/{namespace}/{resource}"


def object_path(resource: str, item: Json) -> str:
    return f"{collection_path(resource, item['metadata']['namespace'])}/{item['metadata']['name']}"
