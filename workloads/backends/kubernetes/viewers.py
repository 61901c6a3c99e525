"""A service account for each person who wants to look at a project's namespace with kubectl."""

from pathlib import Path

from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.names import collection_path, installation_labels
from workloads.backends.protocol import ClusterAccess

# Logs, exec and Secrets are left out. They go through the portal, which knows who may see them.
_READ_VERBS = ["get", "list", "watch"]
_RULES = [
    {"apiGroups": [""], "resources": ["pods", "events"], "verbs": _READ_VERBS},
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": _READ_VERBS},
]


class Viewers:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api = api
        self.installation = installation

    def admit(self, namespace: str, key: str, lifetime_seconds: int) -> ClusterAccess:
        """Makes the viewer's service account if it is missing, and returns a new token for it."""
        name = self._object_name(key)
        metadata = {"name": name, "labels": installation_labels(self.installation)}
        fields_by_resource: dict[str, Json] = {
            "serviceaccounts": {"automountServiceAccountToken": False},
            "roles": {"rules": _RULES},
            "rolebindings": {
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            },
        }
        for resource, fields in fields_by_resource.items():
            self.api.create(collection_path(resource, namespace), {"metadata": metadata, **fields})
        token_path = f"{collection_path('serviceaccounts', namespace)}/{name}/token"
        token_request = self.api.call("POST", token_path, {"spec": {"expirationSeconds": lifetime_seconds}})
        configuration = self.api.credentials().configuration
        authority = Path(configuration.ssl_ca_cert).read_text() if configuration.ssl_ca_cert else ""
        return ClusterAccess(server=configuration.host, authority=authority, token=token_request["status"]["token"])

    def dismiss(self, namespace: str, key: str) -> None:
        """Deletes the viewer's service account, which ends its tokens."""
        for resource in "rolebindings", "roles", "serviceaccounts":
            self.api.delete(f"{collection_path(resource, namespace)}/{self._object_name(key)}")

    def _object_name(self, key: str) -> str:
        return f"tw-{self.installation}-viewer-{key}"
