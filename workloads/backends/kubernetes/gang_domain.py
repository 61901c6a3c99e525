"""Has Kubernetes keep a gang within one domain, where some of its pods wait for nodes and so cannot be pinned."""

from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.names import ATTEMPT_LABEL, INSTALLATION_LABEL
from workloads.backends.plans import AttemptPlan


def domain_placement(installation: str, plan: AttemptPlan) -> Json:
    """Part of a pod's spec. If no member has a node yet, the first to get one decides the domain."""
    if not plan.within:
        return {}
    level, domain, is_required = plan.within
    if domain:
        return {"nodeSelector": {**plan.selector, level: domain}}
    own_pods = {"matchLabels": {INSTALLATION_LABEL: installation, ATTEMPT_LABEL: plan.key}}
    term = {"topologyKey": level, "labelSelector": own_pods}
    if is_required:
        return {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    preference = {"weight": 100, "podAffinityTerm": term}
    return {"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}}
