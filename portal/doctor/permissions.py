"""Checks that the portal's credentials may do what deploy/rbac.yaml grants, bar what only some clusters need."""

from collections import defaultdict

from portal.doctor.findings import Finding, failure, ok, skipped
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.protocol import BackendError

REQUIRED_VERBS = {  # by API group and resource
    ("", "nodes"): "list watch",
    ("", "namespaces"): "create get patch",
    ("batch", "jobs"): "create get list watch patch delete",
    ("", "pods"): "create get list watch patch delete",
    ("", "limitranges"): "list",
    ("", "resourcequotas"): "list",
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
    ("", "serviceaccounts"): "create get patch delete",
    ("", "serviceaccounts/token"): "create",
    ("rbac.authorization.k8s.io", "roles"): "create get delete",
    ("rbac.authorization.k8s.io", "rolebindings"): "create get delete",
}
DRA_VERBS = {
    ("resource.k8s.io", "deviceclasses"): "list watch",
    ("resource.k8s.io", "resourceslices"): "list watch",
    ("resource.k8s.io", "resourceclaimtemplates"): "create",
    ("resource.k8s.io", "resourceclaims"): "create list watch delete",
}
# The chart gives these processes' service accounts only what they use. The web server's has every permission.
_NARROW_ACCOUNT_SUFFIXES = "-worker", "-watcher", "-sweep"


def check_permissions(api: KubernetesApi, *, uses_dra: bool = False) -> Finding:
    account = _account_name(api)
    missing = defaultdict(list)
    required = REQUIRED_VERBS | DRA_VERBS if uses_dra else REQUIRED_VERBS
    for (group, resource), verbs in required.items():
        for verb in verbs.split():
            if not _is_allowed(api, verb=verb, group=group, resource=resource):
                missing[resource].append(verb)
    if not missing:
        return ok(f"{account} has every permission that the portal needs.")
    if account.startswith("system:serviceaccount:") and account.endswith(_NARROW_ACCOUNT_SUFFIXES):
        return skipped(
            f"{account} is the account of one process, and has only some of the permissions.",
            "To check them all, run this in a pod of the web server.",
        )
    actions = "; ".join(f"{', '.join(verbs)} {resource}" for resource, verbs in missing.items())
    return failure(f"{account} may not: {actions}.", "Apply this version's deploy/rbac.yaml, or upgrade the chart.")


def _is_allowed(api: KubernetesApi, *, verb: str, group: str, resource: str) -> bool:
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return api.call("POST", path, {"spec": {"resourceAttributes": attributes}})["status"]["allowed"]


def _account_name(api: KubernetesApi) -> str:
    try:
        review = api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return review["status"]["userInfo"]["username"]
    except (BackendError, KeyError):
        return "The portal's account"
