"""The manifests of an attempt's Jobs, and of the objects that are deleted with its workers' Job."""

import base64
import json
from collections.abc import Mapping
from typing import NamedTuple

from workloads.backends.kubernetes import fabric_claims, gpu_claims, pods, service_accounts, ssh
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.names import (
    ATTEMPT_LABEL,
    GPU_ANNOTATION,
    INSTALLATION_LABEL,
    MEMBER_ANNOTATION,
    attempt_labels,
    job_name,
    launcher_name,
    pull_secret_name,
    worker_hosts,
)
from workloads.backends.kubernetes.pool_settings import with_pool_settings
from workloads.backends.plans import AttemptPlan


class OwnedObject(NamedTuple):
    """An object that the workers' Job owns."""

    resource: str  # as in its API path, such as "secrets"
    manifest: Json


def worker_job(installation: str, plan: AttemptPlan) -> Json:
    annotations = plan.fabric.annotations if plan.workers > 1 else {}
    if plan.has_reservation_pod:
        annotations = {GPU_ANNOTATION: ""}
    manifest = _job(installation, plan, name=job_name(installation, plan.key), member=0, annotations=annotations)
    if plan.is_gang:
        manifest["spec"] |= {"completionMode": "Indexed", "completions": plan.workers, "parallelism": plan.workers}
    return manifest


def launcher_job(installation: str, plan: AttemptPlan) -> Json:
    name = launcher_name(installation, plan.key)
    return _job(installation, plan, name=name, member=plan.workers, annotations={MEMBER_ANNOTATION: str(plan.workers)})


def dependents(installation: str, plan: AttemptPlan, *, with_network_policy: bool) -> list[OwnedObject]:
    """The Service, NetworkPolicy, ComputeDomain, claim template and Secrets that the attempt's pods need."""
    metadata = {"name": job_name(installation, plan.key)}
    pod_labels = {INSTALLATION_LABEL: installation, ATTEMPT_LABEL: plan.key}
    objects = []
    if pods.has_host_names(plan):
        spec = {"clusterIP": "None", "selector": pod_labels, "publishNotReadyAddresses": True}
        objects.append(OwnedObject("services", {"metadata": metadata, "spec": spec}))
    if plan.is_gang and with_network_policy:
        own_pods = {"podSelector": {"matchLabels": pod_labels}}
        spec = {**own_pods, "policyTypes": ["Ingress"], "ingress": [{"from": [own_pods]}]}
        objects.append(OwnedObject("networkpolicies", {"metadata": metadata, "spec": spec}))
    if plan.workers > 1 and plan.fabric.compute_domain:
        objects.append(OwnedObject("computedomains", fabric_claims.compute_domain(installation, plan)))
    if gpu_claims.needs_template(plan):
        objects.append(OwnedObject("resourceclaimtemplates", gpu_claims.claim_template(installation, plan)))
    secret_data = pods.secret_values(plan)
    if plan.launcher:
        secret_data |= ssh.generate_files(worker_hosts(installation, plan), slots=plan.processes)
    if secret_data:
        objects.append(OwnedObject("secrets", {"metadata": metadata, "immutable": True, "stringData": secret_data}))
    if plan.inputs.registry_logins:
        name = pull_secret_name(installation, plan.key)
        objects.append(OwnedObject("secrets", pull_secret(name, plan.inputs.registry_logins)))
    return objects


def owned_by(job: Json, manifest: Json) -> Json:
    """The manifest with the Job's labels, and with the Job as its owner."""
    metadata = job["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "uid": metadata["uid"]}
    return manifest | {"metadata": manifest["metadata"] | {"labels": metadata["labels"], "ownerReferences": [owner]}}


def _job(installation: str, plan: AttemptPlan, *, name: str, member: int, annotations: dict[str, str]) -> Json:
    labels = attempt_labels(installation, plan)
    pod_metadata = {"labels": service_accounts.pod_labels(plan.inputs.service_account) | labels}
    if annotations:
        pod_metadata["annotations"] = annotations
    template = {"metadata": pod_metadata, "spec": pods.pod_spec(installation, plan, member)}
    spec = {
        "backoffLimit": 0,
        # This policy records an eviction on the Job, where it can still be read after the pod is gone.
        "podFailurePolicy": {
            "rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
        },
        "template": with_pool_settings(template, plan.pod_settings),
    }
    metadata = {"name": name, "namespace": plan.namespace, "labels": labels}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def pull_secret(name: str, logins: Mapping[str, Mapping[str, str]]) -> Json:
    auths = {}
    for server, login in logins.items():
        basic_auth = f"{login['username']}:{login['password']}"
        auths[server] = {"auth": base64.b64encode(basic_auth.encode()).decode()}
    return {
        "metadata": {"name": name},
        "immutable": True,
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": json.dumps({"auths": auths})},
    }
