"""What a cluster holds under this installation's label, for attempts of which the portal has no plan."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from workloads.backends.kubernetes import nodes, status
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.names import (
    ATTEMPT_LABEL,
    INSTALLATION_LABEL,
    WORKLOAD_LABEL,
    collection,
    job_name,
    object_path,
)

_NAMED_AT_MOST = 100  # keys in a selector


@dataclass(frozen=True)
class UnknownAttempt:
    """An attempt's Jobs and pods."""

    namespace: str
    key: str
    name: str
    workload: str
    state: str
    load: dict[str, Counter[str]]  # by node, what its live pods request
    created_at: datetime


def list_unknown_attempts(api: KubernetesApi, installation: str, keys: Collection[str]) -> list[UnknownAttempt]:
    among = f" in ({','.join(keys)})" if len(keys) <= _NAMED_AT_MOST else ""
    found: dict[tuple[str, str], tuple[list[Json], list[Json]]] = defaultdict(lambda: ([], []))
    for kind, path in enumerate(("/apis/batch/v1/jobs", "/api/v1/pods") if keys else ()):
        for page in api.pages(path, labelSelector=f"{INSTALLATION_LABEL}={installation},{ATTEMPT_LABEL}{among}"):
            for item in page.get("items") or []:
                if (key := item["metadata"]["labels"][ATTEMPT_LABEL]) in keys:
                    found[item["metadata"]["namespace"], key][kind].append(item)
    return [_remains(installation, *place, *objects) for place, objects in found.items()]


def delete_attempt_objects(api: KubernetesApi, installation: str, namespace: str, key: str) -> None:
    """Its Secrets and its Service go with its Job."""
    selector = f"{INSTALLATION_LABEL}={installation},{ATTEMPT_LABEL}={key}"
    for kind in "jobs", "pods":
        for item in api.items(collection(kind, namespace), labelSelector=selector):
            api.delete(object_path(kind, item), item)


def _remains(installation: str, namespace: str, key: str, jobs: list[Json], pods: list[Json]) -> UnknownAttempt:
    first = min(jobs or pods, key=lambda item: item["metadata"]["name"])["metadata"]
    live = [pod for pod in pods if not status.has_ended(pod)]
    load: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in live:
        node = status.node_of(pod) or next(_pinned_to(pod), "")
        if tenant := nodes.foreign_pod(pod | {"spec": pod["spec"] | {"nodeName": node}}):
            load[tenant.node].update(tenant.requests)
    return UnknownAttempt(
        namespace,
        key,
        first["name"] if jobs else job_name(installation, key),
        first["labels"].get(WORKLOAD_LABEL, ""),
        _state(jobs, pods, live),
        dict(load),
        datetime.fromisoformat(first["creationTimestamp"]),
    )


def _pinned_to(pod: Json) -> Iterator[str]:
    """One that kube-scheduler has yet to bind will take its room there."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    for term in affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", []):
        yield from (rule["values"][0] for rule in term.get("matchFields", []) if rule["operator"] == "In")


def _state(jobs: list[Json], pods: list[Json], live: list[Json]) -> str:
    phases = {pod.get("status", {}).get("phase") for pod in pods}
    conditions = (each for job in jobs for each in job.get("status", {}).get("conditions") or [])
    ends = {each["type"] for each in conditions if each["status"] == "True"}
    if live and all(pod["metadata"].get("deletionTimestamp") for pod in live):
        return "stopping"
    if "Failed" in phases | ends and not live:
        return "failed"
    if "Complete" in ends or phases == {"Succeeded"}:  # an MPI launcher's workers outlast it
        return "succeeded"
    return "running" if "Running" in phases else "pending"


Remains = UnknownAttempt  # MOVED

remains_of = list_unknown_attempts  # MOVED

remove_remains = delete_attempt_objects  # MOVED
