"""Jobs and pods with this installation's label whose attempts the portal does not know, as after a restore."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from quotas.specs.node_reports import HOSTNAME_LABEL
from workloads.backends.kubernetes import gpu_claims, nodes, status
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.names import (
    ALL_JOBS_PATH,
    ALL_PODS_PATH,
    ALL_RESOURCE_CLAIMS_PATH,
    ATTEMPT_LABEL,
    INSTALLATION_LABEL,
    WORKLOAD_LABEL,
    attempt_selector,
    collection_path,
    job_name,
    object_path,
)
from workloads.backends.protocol import Denied

_MAX_KEYS_IN_SELECTOR = 100


@dataclass(frozen=True)
class UnknownAttempt:
    """A summary of one attempt's Jobs and pods."""

    namespace: str
    key: str
    name: str
    workload: str
    state: str
    load: dict[str, Counter[str]]  # what its live pods request, by node
    created_at: datetime


def list_unknown_attempts(api: KubernetesApi, installation: str, keys: Collection[str]) -> list[UnknownAttempt]:
    if not keys:
        return []
    selector = f"{INSTALLATION_LABEL}={installation},{ATTEMPT_LABEL}"
    if len(keys) <= _MAX_KEYS_IN_SELECTOR:
        selector += f" in ({','.join(keys)})"

    def list_by_attempt(path: str) -> dict[tuple[str, str], list[Json]]:
        items = defaultdict(list)
        for item in api.iter_items(path, labelSelector=selector):
            key = item["metadata"]["labels"][ATTEMPT_LABEL]
            if key in keys:
                items[item["metadata"]["namespace"], key].append(item)
        return items

    jobs = list_by_attempt(ALL_JOBS_PATH)
    pods = list_by_attempt(ALL_PODS_PATH)
    has_claims = any(gpu_claims.claim_names(pod) for own_pods in pods.values() for pod in own_pods)
    claims = _own_claims(api, installation) if has_claims else {}
    return [
        _summarize(installation, namespace, key, jobs=jobs[namespace, key], pods=pods[namespace, key], claims=claims)
        for namespace, key in jobs | pods
    ]


def delete_attempt_objects(api: KubernetesApi, installation: str, namespace: str, key: str) -> None:
    """Deletes the attempt's Jobs and pods. Its Secrets and its Service go with its Job."""
    selector = attempt_selector(installation, key)
    for resource in "jobs", "pods":
        for item in api.items(collection_path(resource, namespace), labelSelector=selector):
            api.delete(object_path(resource, item), item)


def _own_claims(api: KubernetesApi, installation: str) -> dict[tuple[str, str], Counter[str]]:
    """What each of the installation's resource claims asks for, by its namespace and name."""
    try:
        claims = api.items(ALL_RESOURCE_CLAIMS_PATH, labelSelector=f"{INSTALLATION_LABEL}={installation}")
    except Denied:
        return {}
    return {
        (claim["metadata"]["namespace"], claim["metadata"]["name"]): gpu_claims.claim_requests(claim)
        for claim in claims
    }


def _summarize(
    installation: str,
    namespace: str,
    key: str,
    *,
    jobs: list[Json],
    pods: list[Json],
    claims: dict[tuple[str, str], Counter[str]],
) -> UnknownAttempt:
    """Takes the claims that it counts out of `claims`, so that a shared one counts once."""
    metadata = min(jobs or pods, key=lambda item: item["metadata"]["name"])["metadata"]
    live_pods = [pod for pod in pods if not status.has_ended(pod)]
    load: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in live_pods:
        node = status.node_of(pod) or _pinned_node(pod)
        if node:
            load[node].update(nodes.pod_requests(pod))
            for name in gpu_claims.claim_names(pod):
                load[node].update(claims.pop((namespace, name), {}))
    return UnknownAttempt(
        namespace=namespace,
        key=key,
        name=metadata["name"] if jobs else job_name(installation, key),
        workload=metadata["labels"].get(WORKLOAD_LABEL, ""),
        state=_state_of(jobs=jobs, pods=pods, live_pods=live_pods),
        load=dict(load),
        created_at=datetime.fromisoformat(metadata["creationTimestamp"]),
    )


def _pinned_node(pod: Json) -> str:
    """The node where a pod that kube-scheduler has yet to bind will take its room, if named as its hostname."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    for term in affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", []):
        for rule in [*term.get("matchFields", []), *term.get("matchExpressions", [])]:
            if rule["operator"] == "In" and rule["key"] in ("metadata.name", HOSTNAME_LABEL):
                return rule["values"][0]
    return ""


def _state_of(*, jobs: list[Json], pods: list[Json], live_pods: list[Json]) -> str:
    phases = {pod.get("status", {}).get("phase") for pod in pods}
    has_failed = "Failed" in phases or any(status.find_condition(job, "Failed") for job in jobs)
    # One complete Job is enough, since an MPI launcher's workers outlast it.
    has_succeeded = phases == {"Succeeded"} or any(status.find_condition(job, "Complete") for job in jobs)
    if live_pods and all(map(status.is_being_deleted, live_pods)):
        return "stopping"
    if has_failed and not live_pods:
        return "failed"
    if has_succeeded:
        return "succeeded"
    return "running" if "Running" in phases else "pending"
