"""Bound namespaces, which existed before Turnwell. They are changed only where an administrator has asked for it."""

import re
from dataclasses import dataclass

from workloads.backends.kubernetes.api import ApiNotFound, Json, KubernetesApi
from workloads.backends.kubernetes.metadata_service import metadata_policy, metadata_policy_name
from workloads.backends.kubernetes.names import (
    GUARDED_LABEL,
    INSTALLATION_LABEL,
    collection_path,
    installation_labels,
)
from workloads.backends.kubernetes.namespaces import NAMESPACES_PATH, POD_SECURITY_LABEL
from workloads.backends.protocol import Rejected

_FORMER_LEVEL_ANNOTATION = "turnwell/former-pod-security"


@dataclass(frozen=True)
class ExistingClaim:
    name: str
    size: str
    access: list[str]


class BoundNamespaces:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api = api
        self.installation = installation

    def check(self, name: str) -> None:
        """Raises `Rejected` if a project cannot bind the namespace."""
        metadata = self._get_metadata(name)
        if metadata.get("deletionTimestamp"):
            raise Rejected(f"namespace {name} is being deleted")
        if INSTALLATION_LABEL in metadata.get("labels", {}):
            raise Rejected(f"namespace {name} is one that Turnwell has made for itself")

    def claims(self, name: str) -> list[ExistingClaim]:
        """The namespace's PersistentVolumeClaims that Turnwell has not made."""
        claims = self.api.items(collection_path("persistentvolumeclaims", name), labelSelector=f"!{INSTALLATION_LABEL}")
        return [
            ExistingClaim(
                name=claim["metadata"]["name"],
                size=claim["spec"]["resources"]["requests"]["storage"],
                access=claim["spec"]["accessModes"],
            )
            for claim in claims
        ]

    def network_policy(self) -> Json:
        """The policy selects only the pods that Turnwell starts after it was added."""
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": f"tw-{self.installation}", "labels": installation_labels(self.installation)},
            "spec": {"podSelector": {"matchLabels": {GUARDED_LABEL: self.installation}}, "policyTypes": ["Ingress"]},
        }

    def isolate(self, name: str) -> None:
        self.api.create(collection_path("networkpolicies", name), self.network_policy())
        self.block_metadata_service(name)

    def block_metadata_service(self, name: str) -> None:
        self.api.create(collection_path("networkpolicies", name), metadata_policy(self.installation))

    def stop_isolating(self, name: str) -> None:
        policies_path = collection_path("networkpolicies", name)
        self.api.delete(f"{policies_path}/{self.network_policy()['metadata']['name']}")
        self.api.delete(f"{policies_path}/{metadata_policy_name(self.installation)}")

    def level(self, name: str) -> str:
        """The Pod Security level that the namespace enforces, if any."""
        return self._get_metadata(name).get("labels", {}).get(POD_SECURITY_LABEL, "")

    def violations(self, name: str, level: str) -> list[str]:
        """The API server's warnings about the namespace's pods, from a dry run of enforcing `level`."""
        patch = {"metadata": {"labels": {POD_SECURITY_LABEL: level}}}
        with self.api.open("PATCH", f"{NAMESPACES_PATH}/{name}", patch, {"dryRun": "All"}) as response:
            return [_warning_text(header) for header in response.headers.getlist("Warning")]

    def enforce(self, name: str, level: str) -> None:
        """Records the level from before Turnwell's first change, so that `stop_enforcing` can put it back."""
        metadata = self._get_metadata(name)
        current_level = metadata.get("labels", {}).get(POD_SECURITY_LABEL, "")
        former_level = metadata.get("annotations", {}).get(_FORMER_LEVEL_ANNOTATION, current_level)
        self._set_level(name, level=level, former_level=former_level)

    def stop_enforcing(self, name: str) -> None:
        namespace = self.api.find(f"{NAMESPACES_PATH}/{name}")
        if not namespace:
            return
        former_level = namespace["metadata"].get("annotations", {}).get(_FORMER_LEVEL_ANNOTATION)
        if former_level is not None:
            self._set_level(name, level=former_level or None, former_level=None)

    def _set_level(self, name: str, *, level: str | None, former_level: str | None) -> None:
        metadata = {"labels": {POD_SECURITY_LABEL: level}, "annotations": {_FORMER_LEVEL_ANNOTATION: former_level}}
        self.api.call("PATCH", f"{NAMESPACES_PATH}/{name}", {"metadata": metadata})

    def _get_metadata(self, name: str) -> Json:
        try:
            return self.api.call("GET", f"{NAMESPACES_PATH}/{name}")["metadata"]
        except ApiNotFound:
            raise Rejected(f"there is no namespace {name}") from None


def _warning_text(header: str) -> str:
    """The header looks like `299 - "text"`, with backslash escapes in the text."""
    quoted_text = header.partition('"')[2].removesuffix('"')
    return re.sub(r"\\(.)", r"\1", quoted_text)
