"""Whether the portal's credentials may do all that deploy/rbac.yaml grants."""

from collections import defaultdict
from contextlib import suppress

from portal.doctor.findings import Finding, failure, ok, skipped
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.protocol import BackendError

NEEDED = {
    ("", "nodes"): "list watch",
    ("", "namespaces"): "create get patch",
    ("batch", "jobs"): "create get list watch patch delete",
    ("", "pods"): "get list watch patch delete",
    ("", "pods/log"): "get",
    ("", "events"): "get list watch",
    ("", "pods/exec"): "get create",
    ("", "pods/portforward"): "get create",
    ("", "configmaps"): "create",
    ("", "secrets"): "create",
    ("", "services"): "create",
    ("networking.k8s.io", "networkpolicies"): "create delete",
    ("", "persistentvolumeclaims"): "create get list patch delete",
    ("", "persistentvolumes"): "create get list patch delete",
    ("storage.k8s.io", "storageclasses"): "list",
    ("", "serviceaccounts"): "create delete",
    ("", "serviceaccounts/token"): "create",
    ("rbac.authorization.k8s.io", "roles"): "create get delete",
    ("rbac.authorization.k8s.io", "rolebindings"): "create get delete",
}
_NARROWER = "-worker", "-watcher", "-sweep"  # the chart's accounts, beside the web's, which has everything


def check_permissions(api: KubernetesApi) -> Finding:
    who, missing = _who(api), defaultdict(list)
    for (group, resource), verbs in NEEDED.items():
        for verb in verbs.split():
            if not _may(api, verb, group, resource):
                missing[resource].append(verb)
    if not missing:
        return ok(f"{who} has every permission that the portal needs.")
    if who.startswith("system:serviceaccount:") and who.endswith(_NARROWER):
        return skipped(
            f"{who} is the account of one process, and has only some of the permissions.",
            "To check them all, run this in a pod of the web server.",
        )
    lacks = "; ".join(f"{', '.join(verbs)} {resource}" for resource, verbs in missing.items())
    return failure(f"{who} may not: {lacks}.", "Apply this version's deploy/rbac.yaml, or upgrade the chart.")


def _may(api: KubernetesApi, verb: str, group: str, resource: str) -> bool:
    resource, _, part = resource.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": part}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return api.call("POST", path, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]


def _who(api: KubernetesApi) -> str:
    with suppress(BackendError, KeyError):
        return api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})["status"]["userInfo"][
            "username"
        ]
    return "The portal's account"
