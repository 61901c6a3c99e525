"""How what Turnwell makes in a cluster is named and labelled. Everything carries the installation's key."""

from workloads.backends.kubernetes.api import Json
from workloads.backends.plans import AttemptPlan

INSTALLATION_LABEL = "turnwell/installation"
WORKLOAD_LABEL = "turnwell/workload"
ATTEMPT_LABEL = "turnwell/attempt"
VOLUME = "turnwell/volume"
GUARDED = "turnwell/guarded"  # in a bound namespace, the pods that its NetworkPolicy selects
NO_METADATA = "turnwell/no-instance-metadata"  # the pods that are kept from their node's metadata service
RUNS_AS = "turnwell/runs-as"
MEMBER = "turnwell/member"  # a launcher's annotation, in place of INDEX
GATE = "turnwell/gang"
INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
SIGNAL = "turnwell-start"

# Containers
MAIN = "main"
PREPARE = "prepare"  # waits for `begin`
REACH = "reach-workers"
RESTORE = "restore"
SSH_SETUP = "set-up-ssh"
AGENT = "agent"


def job_name(installation: str, key: str) -> str:
    """The attempt's Service, Secret and NetworkPolicy have this name too."""
    return f"tw-{installation}-{key}"


def launcher_name(installation: str, key: str) -> str:
    return f"{job_name(installation, key)}-launcher"


def worker_hosts(installation: str, plan: AttemptPlan) -> list[str]:
    name = job_name(installation, plan.key)
    return [f"{name}-{index}.{name}" for index in range(plan.workers)]


def marks(installation: str) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "turnwell", INSTALLATION_LABEL: installation}


def attempt_labels(installation: str, plan: AttemptPlan) -> dict[str, str]:
    guarded = {GUARDED: installation} if plan.is_guarded else {}
    closed = {} if plan.opens_metadata else {NO_METADATA: installation}
    return {**marks(installation), WORKLOAD_LABEL: plan.workload, ATTEMPT_LABEL: plan.key, **guarded, **closed}


def collection(kind: str, namespace: str) -> str:
    groups = {
        "jobs": "apis/batch/v1",
        "networkpolicies": "apis/networking.k8s.io/v1",
        "roles": "apis/rbac.authorization.k8s.io/v1",
        "rolebindings": "apis/rbac.authorization.k8s.io/v1",
    }
    return f"/{groups.get(kind, 'api/v1')}/namespaces/{namespace}/{kind}"


def object_path(kind: str, item: Json) -> str:
    return f"{collection(kind, item['metadata']['namespace'])}/{item['metadata']['name']}"


ATTEMPT = ATTEMPT_LABEL  # MOVED

INDEX = INDEX_ANNOTATION  # MOVED

INSTALLATION = INSTALLATION_LABEL  # MOVED

WORKLOAD = WORKLOAD_LABEL  # MOVED

path_of = object_path  # MOVED
