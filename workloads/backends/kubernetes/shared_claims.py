"""Makes and deletes the one ResourceClaim that all sharers of a GPU name under DRA.

Kubernetes gives the claim a device on its first pod's node, and frees that when its last pod ends. So a claim that is
left behind holds no GPU.
"""

from contextlib import suppress

from workloads.backends.kubernetes import names
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.kubernetes.gpu_claims import claim_spec
from workloads.backends.plans import AttemptPlan
from workloads.backends.protocol import Denied


class SharedClaims:
    """`release` and `keys` are called on every cluster, so one without DRA, or an older role, has no claims."""

    def __init__(self, api: KubernetesApi, installation: str) -> None:
        self.api = api
        self.installation = installation

    def ensure(self, plan: AttemptPlan) -> None:
        """Looks first, since a ResourceQuota that the claim has filled would refuse it before its name is compared."""
        path = names.collection_path("resourceclaims", plan.namespace)
        name = names.job_name(self.installation, plan.shared_gpu)
        if not self.api.items(path, fieldSelector=f"metadata.name={name}"):
            metadata = {"name": name, "labels": names.shared_gpu_labels(self.installation, plan)}
            self.api.create(path, {"metadata": metadata, "spec": claim_spec(plan.device_class, 1)})

    def release(self, namespace: str, key: str) -> None:
        path = names.collection_path("resourceclaims", namespace)
        with suppress(Denied):
            self.api.delete(f"{path}/{names.job_name(self.installation, key)}")

    def keys(self) -> set[tuple[str, str]]:
        try:
            return names.shared_gpus_among(self.api, self.installation, names.ALL_RESOURCE_CLAIMS_PATH)
        except Denied:
            return set()
