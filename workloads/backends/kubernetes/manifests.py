"""An attempt's Jobs, and the objects that go when its workers' Job does."""

import base64
import json

from workloads.backends.kubernetes import pods, ssh
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.names import (
    ATTEMPT_LABEL,
    INSTALLATION_LABEL,
    MEMBER,
    attempt_labels,
    job_name,
    launcher_name,
    worker_hosts,
)
from workloads.backends.plans import AttemptPlan


def worker_job(installation: str, plan: AttemptPlan) -> Json:
    annotations = plan.fabric.annotations if plan.workers > 1 else {}
    manifest = _job(installation, plan, job_name(installation, plan.key), 0, annotations)
    if plan.is_gang:
        manifest["spec"] |= {"completionMode": "Indexed", "completions": plan.workers, "parallelism": plan.workers}
    return manifest


def launcher_job(installation: str, plan: AttemptPlan) -> Json:
    return _job(installation, plan, launcher_name(installation, plan.key), plan.workers, {MEMBER: str(plan.workers)})


def companions(installation: str, plan: AttemptPlan, *, with_policy: bool) -> list[tuple[str, Json]]:
    """What the pods need, each with its collection's name."""
    name, made = job_name(installation, plan.key), []
    own = {INSTALLATION_LABEL: installation, ATTEMPT_LABEL: plan.key}
    if plan.is_gang and plan.framework:
        spec = {"clusterIP": "None", "selector": own, "publishNotReadyAddresses": True}
        made.append(("services", {"metadata": {"name": name}, "spec": spec}))
    if plan.is_gang and with_policy:
        each_other = {"podSelector": {"matchLabels": own}}
        spec = {**each_other, "policyTypes": ["Ingress"], "ingress": [{"from": [each_other]}]}
        made.append(("networkpolicies", {"metadata": {"name": name}, "spec": spec}))
    files = ssh.files(worker_hosts(installation, plan), plan.processes) if plan.launcher else {}
    if data := pods.secret_values(plan) | files:
        made.append(("secrets", {"metadata": {"name": name}, "immutable": True, "stringData": data}))
    if logins := plan.inputs.registry_logins:
        auths = {
            server: {"auth": base64.b64encode(f"{login['username']}:{login['password']}".encode()).decode()}
            for server, login in logins.items()
        }
        secret = {
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": json.dumps({"auths": auths})},
        }
        made.append(("secrets", {"metadata": {"name": f"{name}-pull"}, "immutable": True, **secret}))
    return made


def owned_by(job: Json, item: Json) -> Json:
    metadata = job["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "uid": metadata["uid"]}
    return item | {"metadata": item["metadata"] | {"labels": metadata["labels"], "ownerReferences": [owner]}}


def _job(installation: str, plan: AttemptPlan, name: str, member: int, annotations: dict[str, str]) -> Json:
    labels = attempt_labels(installation, plan)
    metadata = {"labels": labels} | ({"annotations": annotations} if annotations else {})
    spec = {
        "backoffLimit": 0,
        # This leaves word of an eviction on the Job, where it can still be read after the pod is gone.
        "podFailurePolicy": {
            "rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
        },
        "template": {"metadata": metadata, "spec": pods.pod_spec(installation, plan, member)},
    }
    own = {"name": name, "namespace": plan.namespace, "labels": labels}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": own, "spec": spec}


job = worker_job  # MOVED
