"""The namespaces that Turnwell makes: each has a Pod Security level, and NetworkPolicies for both directions."""

import logging
import time

from workloads.backends.kubernetes import agent_bundle
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.kubernetes.metadata_service import metadata_policy
from workloads.backends.kubernetes.names import collection, marks
from workloads.backends.protocol import Denied

POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
_TRUSTED_FOR = 300  # seconds, after which what somebody has changed or deleted is put back

logger = logging.getLogger(__name__)


class Namespaces:
    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api, self.installation = api, installation
        self._prepared: dict[str, tuple[str, float]] = {}
        self._stocked: dict[str, float] = {}

    def prepare(self, name: str, level: str, *, insist: bool = True) -> bool:
        """Returns whether it is guarded. Without `insist`, permissions from before the guard existed will do."""
        known_level, at = self._prepared.get(name, ("", 0))
        if known_level == level and time.monotonic() - at < _TRUSTED_FOR:
            return True
        labels = {**marks(self.installation), POD_SECURITY_LABEL: level}
        # The portal reaches pods through the API server, so not even it needs a way in. Each gang adds its own.
        policy = {
            "metadata": {"name": "turnwell", "labels": marks(self.installation)},
            "spec": {"podSelector": {}, "policyTypes": ["Ingress"]},
        }
        is_new = self.api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        try:
            if not is_new:
                self.api.call("PATCH", f"/api/v1/namespaces/{name}", {"metadata": {"labels": labels}})
            self.api.create(collection("networkpolicies", name), policy)
            self.api.create(collection("networkpolicies", name), metadata_policy(self.installation))
        except Denied as error:
            if insist:
                raise
            logger.warning("Namespace %s has no NetworkPolicy. Apply deploy/rbac.yaml again: %s", name, error)
            return False
        self._prepared[name] = level, time.monotonic()
        return True

    def stock_agent(self, name: str) -> bool:
        """Returns whether the agent's source is there. It would be most of each Job's and pod's size."""
        if name not in self._stocked or time.monotonic() - self._stocked[name] > _TRUSTED_FOR:
            metadata = {"name": agent_bundle.config_map_name(), "labels": marks(self.installation)}
            source = {
                "metadata": metadata,
                "immutable": True,
                "data": {agent_bundle.SOURCE_VARIABLE: agent_bundle.source()},
            }
            try:
                self.api.create(collection("configmaps", name), source)
            except Denied:
                return False
            self._stocked[name] = time.monotonic()
        return True

    def forget(self, name: str) -> None:
        self._stocked.pop(name, None)
        self._prepared.pop(name, None)


LEVEL = POD_SECURITY_LABEL  # MOVED
