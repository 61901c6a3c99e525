"""The objects that Turnwell sends to a cluster."""

from quotas.scheduler.work import NEW_NODE
from turnwell.quantities import format_memory
from workloads.backends.kubernetes.api import Json
from workloads.backends.protocol import Plan

INSTALLATION = "turnwell/installation"
WORKLOAD = "turnwell/workload"
ATTEMPT = "turnwell/attempt"
GATE = "turnwell/gang"
INDEX = "batch.kubernetes.io/job-completion-index"
CONTAINER = "main"
SIGNAL = "turnwell-start"


def job_name(installation: str, key: str) -> str:
    return f"tw-{installation}-{key}"


def namespace(installation: str, name: str) -> Json:
    labels = {**_marks(installation), "pod-security.kubernetes.io/enforce": "baseline"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def job(installation: str, plan: Plan) -> Json:
    labels = {**_marks(installation), WORKLOAD: plan.workload, ATTEMPT: plan.key}
    spec: Json = {
        "backoffLimit": 0,
        # This leaves word of an eviction on the Job, where it can still be read after the pod is gone.
        "podFailurePolicy": {
            "rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
        },
        "template": {"metadata": {"labels": labels}, "spec": _pod(installation, plan)},
    }
    if (workers := len(plan.nodes)) > 1:
        spec |= {"completionMode": "Indexed", "completions": workers, "parallelism": workers}
    metadata = {"name": job_name(installation, plan.key), "namespace": plan.namespace, "labels": labels}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def start_signal(job: Json) -> Json:
    """It goes when its Job does."""
    name, labels = job["metadata"]["name"], job["metadata"]["labels"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def placed_on(node: str) -> Json:
    """The part of a pod's spec that pins it."""
    if node == NEW_NODE:
        return {}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


def _marks(installation: str) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "turnwell", INSTALLATION: installation}


def _pod(installation: str, plan: Plan) -> Json:
    pod: Json = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": plan.grace_period,
        "nodeSelector": dict(plan.selector),
        "tolerations": [dict(toleration) for toleration in plan.tolerations],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [_container(plan)],
    }
    if len(plan.nodes) == 1:
        return pod | placed_on(plan.nodes[0])
    if plan.adds_nodes:
        # Only a pod that is past its gate makes an autoscaler add a node. So that the first to get one does not start
        # alone, they all mount a ConfigMap that is made once the last is bound.
        pod["volumes"] = [{"name": SIGNAL, "configMap": {"name": job_name(installation, plan.key)}}]
        pod["containers"][0]["volumeMounts"] = [{"name": SIGNAL, "mountPath": f"/run/{SIGNAL}", "readOnly": True}]
    return pod | {"schedulingGates": [{"name": GATE}]}


def _container(plan: Plan) -> Json:
    size = plan.resources
    # No CPU limit: the request is what is shared out, and a limit would only leave idle cores unused.
    limits = {"memory": format_memory(size.memory)} | ({plan.gpu_resource: str(size.gpus)} if size.gpus else {})
    # Most CUDA images set this variable to `all`, which would show a pod every GPU on its node.
    variables = {**plan.env} | ({} if size.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"})
    env: list[Json] = [{"name": name, "value": _literal(value)} for name, value in variables.items()]
    index = {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}}
    env.append({"name": "TURNWELL_WORKER", **(index if len(plan.nodes) > 1 else {"value": "0"})})
    optional = {
        "command": [_literal(word) for word in plan.command],
        "args": [_literal(word) for word in plan.args],
        "workingDir": plan.working_dir,
        "ports": [{"name": "tool", "containerPort": plan.port}] if plan.port else None,
    }
    return {
        "name": CONTAINER,
        "image": plan.image,
        "env": env,
        "resources": {"requests": {"cpu": f"{size.cpu}m", **limits}, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False},
        **{key: value for key, value in optional.items() if value},
    }


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME), and turns $$ into $."""
    return text.replace("$", "$$")
