"""Namespaces that were there before Turnwell. Nothing here is called without an administrator asking for it."""

import re
from dataclasses import dataclass

from workloads.backends.kubernetes.api import ApiNotFound, Json, KubernetesApi
from workloads.backends.kubernetes.metadata_service import metadata_policy, metadata_policy_name
from workloads.backends.kubernetes.names import GUARDED, INSTALLATION_LABEL, collection, marks
from workloads.backends.kubernetes.namespaces import POD_SECURITY_LABEL
from workloads.backends.protocol import Rejected

_FORMER_LEVEL = "turnwell/former-pod-security"
_NAMESPACES = "/api/v1/namespaces"


@dataclass(frozen=True)
class ExistingClaim:
    name: str
    size: str
    access: list[str]


class BoundNamespaces:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api, self.installation = api, installation

    def check(self, name: str) -> None:
        metadata = self._metadata(name)
        if metadata.get("deletionTimestamp"):
            raise Rejected(f"namespace {name} is being deleted")
        if INSTALLATION_LABEL in metadata.get("labels", {}):
            raise Rejected(f"namespace {name} is one that Turnwell has made for itself")

    def claims(self, name: str) -> list[ExistingClaim]:
        """Those that Turnwell has not made."""
        found = self.api.items(collection("persistentvolumeclaims", name), labelSelector=f"!{INSTALLATION_LABEL}")
        return [
            ExistingClaim(
                each["metadata"]["name"], each["spec"]["resources"]["requests"]["storage"], each["spec"]["accessModes"]
            )
            for each in found
        ]

    def network_policy(self) -> Json:
        """It selects only the pods that Turnwell starts from then on."""
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": f"tw-{self.installation}", "labels": marks(self.installation)},
            "spec": {"podSelector": {"matchLabels": {GUARDED: self.installation}}, "policyTypes": ["Ingress"]},
        }

    def isolate(self, name: str) -> None:
        self.api.create(collection("networkpolicies", name), self.network_policy())
        self.close_metadata_service(name)

    def close_metadata_service(self, name: str) -> None:
        self.api.create(collection("networkpolicies", name), metadata_policy(self.installation))

    def stop_isolating(self, name: str) -> None:
        self.api.delete(f"{collection('networkpolicies', name)}/{self.network_policy()['metadata']['name']}")
        self.api.delete(f"{collection('networkpolicies', name)}/{metadata_policy_name(self.installation)}")

    def level(self, name: str) -> str:
        return self._metadata(name).get("labels", {}).get(POD_SECURITY_LABEL, "")

    def violations(self, name: str, level: str) -> list[str]:
        """What the API server says of the pods that are there, in a dry run."""
        change = {"metadata": {"labels": {POD_SECURITY_LABEL: level}}}
        with self.api.open("PATCH", f"{_NAMESPACES}/{name}", change, {"dryRun": "All"}) as response:
            warnings = response.headers.getlist("Warning")
        return [re.sub(r"\\(.)", r"\1", each.partition('"')[2].removesuffix('"')) for each in warnings]

    def enforce(self, name: str, level: str) -> None:
        metadata = self._metadata(name)
        former = metadata.get("annotations", {}).get(
            _FORMER_LEVEL, metadata.get("labels", {}).get(POD_SECURITY_LABEL, "")
        )
        self._relabel(name, level, former)

    def stop_enforcing(self, name: str) -> None:
        namespace = self.api.find(f"{_NAMESPACES}/{name}")
        if namespace and (former := namespace["metadata"].get("annotations", {}).get(_FORMER_LEVEL)) is not None:
            self._relabel(name, former or None, None)

    def _relabel(self, name: str, level: str | None, former: str | None) -> None:
        change = {"labels": {POD_SECURITY_LABEL: level}, "annotations": {_FORMER_LEVEL: former}}
        self.api.call("PATCH", f"{_NAMESPACES}/{name}", {"metadata": change})

    def _metadata(self, name: str) -> Json:
        try:
            return self.api.call("GET", f"{_NAMESPACES}/{name}")["metadata"]
        except ApiNotFound:
            raise Rejected(f"there is no namespace {name}") from None


Claim = ExistingClaim  # MOVED
