"""A service account for each person who wants to look at a project's namespace with kubectl."""

from pathlib import Path

from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.kubernetes.names import collection, marks
from workloads.backends.protocol import ClusterAccess

# No logs, no exec and no Secrets: those go through the portal, which knows whose they are.
_READ = ["get", "list", "watch"]
_RULES = [
    {"apiGroups": [""], "resources": ["pods", "events"], "verbs": _READ},
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": _READ},
]


class Viewers:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api, self.installation = api, installation

    def admit(self, namespace: str, key: str, seconds: int) -> ClusterAccess:
        name = self._name(key)
        metadata = {"name": name, "labels": marks(self.installation)}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
        for kind, item in (
            ("serviceaccounts", {"automountServiceAccountToken": False}),
            ("roles", {"rules": _RULES}),
            ("rolebindings", {"roleRef": role, "subjects": subjects}),
        ):
            self.api.create(collection(kind, namespace), {"metadata": metadata, **item})
        asked = {"spec": {"expirationSeconds": seconds}}
        token = self.api.call("POST", f"{collection('serviceaccounts', namespace)}/{name}/token", asked)
        configuration = self.api.credentials()[0]
        authority = Path(configuration.ssl_ca_cert).read_text() if configuration.ssl_ca_cert else ""
        return ClusterAccess(configuration.host, authority, token["status"]["token"])

    def dismiss(self, namespace: str, key: str) -> None:
        """Its tokens end with it."""
        for kind in "rolebindings", "roles", "serviceaccounts":
            self.api.delete(f"{collection(kind, namespace)}/{self._name(key)}")

    def _name(self, key: str) -> str:
        return f"tw-{self.installation}-viewer-{key}"
