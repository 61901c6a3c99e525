"""Says what a cluster lacks that a first day would run into, with the fix that suits its platform."""

from collections.abc import Iterator, Sequence

from quotas.models import Pool
from quotas.models.clusters import Platform
from quotas.platforms.labels import gpu_resource_of, has_gpu_hardware, telling_label
from quotas.platforms.node_groups import gpu_instance_types, has_member, has_pool, is_for_system
from quotas.platforms.pool_settings import nvidia_runtime_class
from quotas.platforms.topology_labels import suggest_levels
from quotas.specs.cluster_facts import ClusterFacts, NodeGroup, Notice
from quotas.specs.node_reports import NodeReport
from turnwell.quantities import GIB
from turnwell.wording import list_names

_SMALL_DISK = 40 * GIB  # about what one large CUDA image takes while it is unpacked
_SINGLE_NODE_PROVISIONERS = {
    "kubernetes.io/aws-ebs",
    "ebs.csi.aws.com",
    "ebs.csi.eks.amazonaws.com",
    "kubernetes.io/gce-pd",
    "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk",
    "disk.csi.azure.com",
    "rancher.io/local-path",
    "topolvm.io",
}
_SHARED_STORAGE: dict[str, str] = {
    Platform.EKS: "EFS or FSx for Lustre",
    Platform.GKE: "Filestore",
    Platform.AKS: "Azure Files",
    Platform.OPENSHIFT: "CephFS or NFS",
    Platform.K3S: "NFS or Longhorn",
}
_DEVICE_PLUGIN_FIXES: dict[str, str] = {
    Platform.EKS: "Use an accelerated AMI, and install the vendor's device plugin.",
    Platform.GKE: "Have GKE install the driver, with the node pool's gpu-driver-version.",
    Platform.OPENSHIFT: "Install the Node Feature Discovery and NVIDIA GPU operators.",
    Platform.COREWEAVE: "CoreWeave runs the device plugin, so ask its support if this lasts.",
    Platform.K3S: "Install NVIDIA's container toolkit, restart k3s, and run the device plugin in runtime class nvidia.",
}
_DEVICE_PLUGIN_FIX = "Install the vendor's device plugin or GPU operator."


def find_notices(
    platform: str, facts: ClusterFacts, nodes: Sequence[NodeReport], pools: Sequence[Pool]
) -> list[Notice]:
    notices = [*_check_storage(platform, facts), *_check_gpus(platform, facts, nodes)]
    notices += _check_topologies(nodes, pools)
    empty_groups = [group.name for group in facts.node_groups if _needs_pool_by_hand(group, nodes, pools)]
    if empty_groups:
        detail = (
            f"No pool is suggested for node groups that have no node to show their size: {list_names(empty_groups)}."
        )
        fix = "Scale one to a node once, or make its pool with selector, node and max_nodes."
        notices.append(Notice(detail, fix, is_warning=False))
    if facts.unread:
        detail = f"Its {list_names(facts.unread, limit=10)} could not be read, so suggested pools may lack settings."
        notices.append(Notice(detail, "Apply this version's deploy/rbac.yaml, or upgrade the chart.", is_warning=False))
    return notices


def _check_storage(platform: str, facts: ClusterFacts) -> Iterator[Notice]:
    classes = facts.storage_classes
    if classes is None:
        return
    if not any(storage_class.is_default for storage_class in classes):
        names = [storage_class.name for storage_class in classes]
        fix = "Annotate one with storageclass.kubernetes.io/is-default-class=true. "
        fix += f"It has {list_names(names, limit=10)}." if names else "It has none yet: install a CSI driver."
        if platform == Platform.EKS:
            fix += " EBS needs the EBS CSI add-on, or in Auto Mode a class of ebs.csi.eks.amazonaws.com."
        yield Notice("It has no default storage class, so a volume or a workspace's home has to name one.", fix)
    # A class does not list its access modes, so a provisioner that is not known here gets the benefit of the doubt.
    if classes and all(storage_class.provisioner in _SINGLE_NODE_PROVISIONERS for storage_class in classes):
        yield Notice(
            "None of its storage classes is ReadWriteMany, so work on several nodes cannot share a volume.",
            f"Add a class for a shared file system, such as {_SHARED_STORAGE.get(platform, 'NFS')}.",
        )


def _check_gpus(platform: str, facts: ClusterFacts, nodes: Sequence[NodeReport]) -> Iterator[Notice]:
    gpu_nodes = [node for node in nodes if gpu_resource_of(node)]
    plugin_fix = _DEVICE_PLUGIN_FIXES.get(platform, _DEVICE_PLUGIN_FIX)
    lacking = [node.name for node in nodes if node.ready and has_gpu_hardware(node) and not gpu_resource_of(node)]
    if lacking:
        yield Notice(f"No device plugin offers the GPUs of {list_names(lacking)}.", plugin_fix)
    elif nodes and not gpu_nodes and not facts.node_groups:
        yield Notice("No node offers a GPU.", f"If some have GPUs, they lack a plugin. {plugin_fix}", is_warning=False)

    unlabelled = [node.name for node in gpu_nodes if not telling_label(node)]
    if unlabelled:
        detail = f"No label says which GPUs are in {list_names(unlabelled)}, so no pool is suggested there."
        yield Notice(detail, "Install GPU feature discovery, or label the nodes accelerator=MODEL.", is_warning=False)

    small = [node.name for node in gpu_nodes if node.offered.get("ephemeral-storage", _SMALL_DISK) < _SMALL_DISK]
    if small:
        detail = f"There is less than 40Gi of disk on {list_names(small)}, which one CUDA image can fill."
        yield Notice(detail, "Give GPU nodes a disk of 200Gi or more, for images and checkpoints.")

    has_nvidia_gpus = any(gpu_resource_of(node).startswith("nvidia.com/") for node in gpu_nodes)
    lacks_runtime = facts.runtime_classes is not None and not nvidia_runtime_class(facts, gpu_nodes)
    if platform == Platform.K3S and has_nvidia_gpus and lacks_runtime:
        detail = "It has no runtime class for NVIDIA's runtime, so pods see no GPU unless that is the default runtime."
        yield Notice(detail, "Make a RuntimeClass with the handler nvidia, and name it in the pool's runtime_class.")


def _check_topologies(nodes: Sequence[NodeReport], pools: Sequence[Pool]) -> Iterator[Notice]:
    for pool in pools:
        labels = [] if pool.topology else [node.labels for node in nodes if pool.selects(node.labels)]
        levels = suggest_levels(labels)
        if len({tuple(map(one.get, levels)) for one in labels}) > 1:
            detail = f"Pool {pool.name} spreads gangs without regard to the network, though its nodes' labels show it."
            yield Notice(detail, f"Give the pool topology: [{', '.join(levels)}].", is_warning=False)


def _needs_pool_by_hand(group: NodeGroup, nodes: Sequence[NodeReport], pools: Sequence[Pool]) -> bool:
    if group.is_fixed or is_for_system(group) or gpu_instance_types(group):
        return False
    return not has_member(group, nodes) and not has_pool(group, pools)
