"""The resource claims by which workers get their GPUs under DRA."""

from collections import Counter

from quotas.specs.node_reports import class_resource, profile_of_resource
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.names import attempt_labels, job_name
from workloads.backends.plans import AttemptPlan

GPU_CLAIM = "gpu"  # the claim's name within a pod, and its request's within the claim
_HAS_PROFILE = "device.attributes[device.driver].type == 'mig' && device.attributes[device.driver].profile == "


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
        "spec": claim_spec(plan.device_class, plan.resources.gpus, profile_of_resource(plan.gpu_resource)),
    }
    return {"metadata": {"name": job_name(installation, plan.key)}, "spec": claim}


def claim_spec(device_class: str, count: int, profile: str = "") -> Json:
    wanted: Json = {"deviceClassName": device_class, "count": count}
    if profile:
        wanted["selectors"] = [{"cel": {"expression": f"{_HAS_PROFILE}'{profile}'"}}]
    return {"devices": {"requests": [{"name": GPU_CLAIM, "exactly": wanted}]}}


def claim_requests(own_claim: Json) -> Counter[str]:
    """What one of Turnwell's claims asks for, keyed as a node's amounts are."""
    requests = [request.get("exactly") for request in own_claim["spec"]["devices"].get("requests") or []]
    return Counter({_resource_of(each): each.get("count", 0) for each in requests if each})


def _resource_of(wanted: Json) -> str:
    expression = "".join(selector["cel"]["expression"] for selector in wanted.get("selectors") or [])
    return class_resource(wanted["deviceClassName"], expression.removeprefix(_HAS_PROFILE).strip("'"))


def claim_names(pod: Json) -> set[str]:
    """The claims that the pod names, and those that have been made for it so far."""
    entries = [*pod["spec"].get("resourceClaims", []), *pod.get("status", {}).get("resourceClaimStatuses", [])]
    return {entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")}
