"""What a pool gives to its pods, and the nodes that an attempt's pods name, as parts of an `AttemptPlan`."""

from django.conf import settings

from quotas.models import Cluster, Pool
from quotas.models.windows import windows_affecting
from quotas.scheduler.topology import ZONE_LABEL
from quotas.scheduler.work import NEW_NODE
from quotas.selectors.hostnames import hostnames_of
from workloads.backends.plans import GangDomain, PodSettings
from workloads.models import Attempt

_GKE_DRIVER_FOLDER = "/usr/local/nvidia"  # GKE's device plugin mounts it into the containers that ask for GPUs


def pod_settings_of(pool: Pool, cluster: Cluster) -> PodSettings:
    is_on_gke = pool.is_on_gke(cluster)
    return PodSettings(
        runtime_class=pool.runtime_class,
        overhead=pool.runtime_terms.get("overhead", {}),
        env=pool.env,
        annotations=pool.annotations,
        patch=pool.pod_patch,
        driver_folder=_GKE_DRIVER_FOLDER if is_on_gke and pool.gpu_resource.startswith("nvidia.com/") else "",
    )


def closed_nodes_for(attempt: Attempt) -> tuple[str, ...]:
    """The nodes in maintenance to which the cluster could bind a pod that waits for a new node.

    Karpenter adds no node for a pod that names any, so those that the pod could not get anyway are left out.
    """
    if not attempt.adds_nodes:
        return ()
    in_maintenance = {name for window in windows_affecting(attempt.pool) for name in window.nodes}
    nodes = attempt.cluster.nodes.filter(name__in=in_maintenance, cordoned=False).order_by("name")
    return tuple(name for name, labels in nodes.values_list("name", "labels") if attempt.pool.selects(labels))


def gang_domain_for(attempt: Attempt) -> GangDomain | None:
    """None unless the cluster chooses nodes for a gang. With `within`, members that have nodes decide the domain."""
    if not attempt.adds_nodes or len(attempt.nodes) == 1:
        return None
    level = attempt.workload.within
    if not level:
        return GangDomain(ZONE_LABEL, is_required=False) if ZONE_LABEL in attempt.pool.topology else None
    names = [name for span in attempt.domains or () if span["level"] == level for name in span["names"]]
    return GangDomain(level, names[0].rpartition("/")[2] if names else "")


def hostnames_for(attempt: Attempt, closed_nodes: tuple[str, ...]) -> dict[str, str]:
    """Empty once the attempt has started, since all its pods then have their nodes."""
    if attempt.started_at or settings.LOCAL_BACKEND:
        return {}
    names = {*attempt.nodes, *closed_nodes} - {NEW_NODE}
    if attempt.pool.names_are_hostnames and not closed_nodes:
        return {name: name for name in names}
    return hostnames_of(attempt.cluster_id, names)
