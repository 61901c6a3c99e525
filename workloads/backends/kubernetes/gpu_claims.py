"""The resource claims by which workers get their GPUs under DRA."""

from collections import Counter

from quotas.specs.node_reports import class_resource
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.names import attempt_labels, job_name
from workloads.backends.plans import AttemptPlan

GPU_CLAIM = "gpu"  # the claim's name within a pod, and its request's within the claim


def needs_template(plan: AttemptPlan) -> bool:
    """Whether each worker gets a claim of its own, which Kubernetes makes from a template and deletes with the pod."""
    return bool(plan.device_class and plan.resources.gpus and not plan.shared_gpu)


def pod_claims(installation: str, plan: AttemptPlan) -> list[Json]:
    """The entry for its GPUs in a worker's `resourceClaims`, if it needs one."""
    if needs_template(plan):
        return [{"name": GPU_CLAIM, "resourceClaimTemplateName": job_name(installation, plan.key)}]
    if plan.device_class and plan.shared_gpu:
        return [{"name": GPU_CLAIM, "resourceClaimName": job_name(installation, plan.shared_gpu)}]
    return []


def claim_template(installation: str, plan: AttemptPlan) -> Json:
    """The labels on its claims tell the watcher that their devices are not somebody else's."""
    claim = {
        "metadata": {"labels": attempt_labels(installation, plan)},
        "spec": claim_spec(plan.device_class, plan.resources.gpus),
    }
    return {"metadata": {"name": job_name(installation, plan.key)}, "spec": claim}


def claim_spec(device_class: str, count: int) -> Json:
    request = {"name": GPU_CLAIM, "exactly": {"deviceClassName": device_class, "count": count}}
    return {"devices": {"requests": [request]}}


def claim_requests(own_claim: Json) -> Counter[str]:
    """What one of Turnwell's claims asks for, keyed as a node's amounts are."""
    requests = [request.get("exactly") for request in own_claim["spec"]["devices"].get("requests") or []]
    return Counter({class_resource(each["deviceClassName"]): each.get("count", 0) for each in requests if each})


def claim_names(pod: Json) -> set[str]:
    """The claims that the pod names, and those that have been made for it so far."""
    entries = [*pod["spec"].get("resourceClaims", []), *pod.get("status", {}).get("resourceClaimStatuses", [])]
    return {entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")}
