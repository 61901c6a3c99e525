"""Sorts a cluster's nodes into the sets that could each be a pool, and finds a selector for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from quotas.models import Pool
from quotas.platforms.instance_types import INSTANCE_TYPES
from quotas.platforms.labels import (
    DRA_NODE_LABELS,
    GKE_ACCELERATOR,
    GKE_METADATA_SERVER,
    INSTANCE_TYPE,
    KARPENTER_POOL,
    NODE_POOL_LABELS,
    NVIDIA_GPU,
    gpu_resource_of,
    has_gpu_hardware,
    has_labels,
    is_system_node,
    spot_labels,
    telling_label,
)
from quotas.platforms.node_groups import (
    autoscaled_group_of,
    gpu_instance_types,
    has_member,
    has_pool,
    is_for_system,
    most_nodes,
)
from quotas.platforms.slice_labels import (
    GKE_SLICE_LABELS,
    PRODUCT,
    REPLICAS,
    devices_for,
    is_nvidia_gpu,
    slices_of,
    slices_to_store,
)
from quotas.scheduler.resources import Resources
from quotas.scheduler.slices import NodeSize, gpus_among
from quotas.specs.cluster_facts import NodeGroup
from quotas.specs.node_reports import HOSTNAME_LABEL, NodeReport, class_of_resource
from turnwell.quantities import GIB

# What may tell a candidate's nodes from others that its selector matches. The first still fit nodes that come later.
_NARROWING_LABELS = (
    "node-role.kubernetes.io/worker",
    "kubernetes.azure.com/mode",
    "eks.amazonaws.com/capacityType",
    "cloud.google.com/gke-provisioning",
    "nvidia.com/gpu.present",
    REPLICAS,
    PRODUCT,
    "nvidia.com/mig.config",
    *NODE_POOL_LABELS,
    INSTANCE_TYPE,
    HOSTNAME_LABEL,
)


@dataclass
class Candidate:
    """Nodes that are alike, and in no pool."""

    label: str  # the one of the selector that names the pool
    selector: dict[str, str]
    gpu_resource: str
    group: NodeGroup | None  # if an autoscaler adds the nodes
    nodes: list[NodeReport] = field(default_factory=list)
    exists: bool = True  # otherwise `nodes` has one node as the autoscaler would add it
    max_nodes: int | None = None  # what the group's limits allow
    also_selected: list[str] = field(default_factory=list)  # other nodes that the pool would get
    has_slices: bool = False
    product: str = ""  # of its DRA devices, where no label names it

    @property
    def title(self) -> str:
        if self.label in DRA_NODE_LABELS:
            return self.product or class_of_resource(self.gpu_resource)
        return self.selector[self.label]

    @property
    def sizes(self) -> list[Resources]:
        offers = (node.offered for node in self.nodes)
        return [
            Resources(offer.get(self.gpu_resource, 0), offer.get("cpu", 0), offer.get("memory", 0)) for offer in offers
        ]

    @property
    def largest(self) -> NodeSize:
        return max(self._size_of(node) for node in self.nodes)

    def _size_of(self, node: NodeReport) -> NodeSize:
        devices = devices_for(self.gpu_resource, node.offered, slices_to_store(node, None, {}))
        return NodeSize(gpus_among(devices, node.offered), node.offered.get("cpu", 0), node.offered.get("memory", 0))


def find_candidates(
    unpooled: Sequence[NodeReport], pooled: Sequence[NodeReport], groups: Sequence[NodeGroup], pools: Sequence[Pool]
) -> list[Candidate]:
    """The most specific first, which is the order to create them in: where selectors overlap, the older pool wins."""
    nodes = [*unpooled, *pooled]
    empty_groups = [group for group in groups if not group.is_fixed and not has_member(group, nodes)]
    has_only_system_nodes = all(map(is_system_node, nodes)) and all(map(is_for_system, empty_groups))
    by_key: dict[object, Candidate] = {}
    for node in unpooled:
        candidate = _candidate_for(node, groups) if has_only_system_nodes or not is_system_node(node) else None
        if candidate:
            by_key.setdefault(_key(candidate), candidate).nodes.append(node)
    for candidate in by_key.values():
        if candidate.group:
            candidate.max_nodes = most_nodes(candidate.group, min(candidate.sizes), candidate.gpu_resource)
    for group in groups:
        if not group.is_fixed and not has_member(group, pooled) and not has_pool(group, pools):
            for candidate in _candidates_without_nodes(group):
                by_key.setdefault(_key(candidate), candidate)

    candidates: list[Candidate] = []
    taken = {node.name for node in pooled}
    for candidate in sorted(by_key.values(), key=_specificity):
        _narrow(candidate, nodes, groups)
        selected = {node.name for node in nodes if has_labels(node.labels, candidate.selector)} - taken
        own = {node.name for node in candidate.nodes}
        if selected & own or not candidate.exists:
            candidate.also_selected = sorted(selected - own)
            taken |= selected
            candidates.append(candidate)
    return candidates


def _candidate_for(node: NodeReport, groups: Sequence[NodeGroup]) -> Candidate | None:
    resource = gpu_resource_of(node)
    # A pool that was made before the device plugin runs would keep the GPU nodes as CPU nodes.
    if (has_gpu_hardware(node) and not resource) or node.labels.get("kubernetes.io/os") == "windows":
        return None
    group = autoscaled_group_of(node, groups)
    has_slices = bool(slices_of(node))
    if has_slices and not group and is_nvidia_gpu(resource):
        resource = NVIDIA_GPU  # such a pool takes every kind of slice, also after its nodes were cut in another way
    if group and node.labels.get(INSTANCE_TYPE):
        # An autoscaler adds a node only for labels that it knows beforehand, which those of GPU discovery are not.
        # GKE's metadata label shows that a node which does not exist yet will have Workload Identity.
        keys = INSTANCE_TYPE, GKE_ACCELERATOR, GKE_METADATA_SERVER, *GKE_SLICE_LABELS, *NODE_POOL_LABELS
        selector = {key: node.labels[key] for key in keys if key in node.labels}
        if KARPENTER_POOL not in selector:  # one NodePool may mix spot nodes with others, and chooses between them
            selector |= spot_labels(node.labels)
        return Candidate(INSTANCE_TYPE, selector, resource, group, has_slices=has_slices)
    label = telling_label(node)
    if not label:
        return None
    selector = {key: node.labels[key] for key in (label, *GKE_SLICE_LABELS) if key in node.labels}
    product = node.device_classes[class_of_resource(resource)]["product"] if label in DRA_NODE_LABELS else ""
    return Candidate(label, selector | spot_labels(node.labels), resource, None, has_slices=has_slices, product=product)


def _candidates_without_nodes(group: NodeGroup) -> Iterator[Candidate]:
    for name in gpu_instance_types(group):
        instance = INSTANCE_TYPES[name]
        max_nodes = most_nodes(group, Resources(instance.gpus, instance.cpus * 1000, instance.memory_gib * GIB))
        if max_nodes == 0:
            continue
        selector = {INSTANCE_TYPE: name} | group.labels
        size = instance.offered
        offered = {NVIDIA_GPU: size.gpus, "cpu": size.cpu, "memory": size.memory}
        node = NodeReport("", labels=dict(selector), taints=group.taints, offered=offered)
        yield Candidate(INSTANCE_TYPE, selector, NVIDIA_GPU, group, [node], exists=False, max_nodes=max_nodes)


def _narrow(candidate: Candidate, nodes: Sequence[NodeReport], groups: Sequence[NodeGroup]) -> None:
    """Adds a label to the selector, if it matches nodes of another kind and one label keeps them all out."""
    own = {node.name for node in candidate.nodes}

    def is_other_kind(node: NodeReport) -> bool:
        its_candidate = _candidate_for(node, groups)
        return is_system_node(node) or not its_candidate or _key(its_candidate) != _key(candidate)

    matched = [node for node in nodes if node.name not in own and has_labels(node.labels, candidate.selector)]
    others = list(filter(is_other_kind, matched))
    if not others or candidate.group:
        return
    for label in _NARROWING_LABELS:
        value = candidate.nodes[0].labels.get(label)
        is_shared = value is not None and all(node.labels.get(label) == value for node in candidate.nodes)
        if is_shared and not any(node.labels.get(label) == value for node in others):
            candidate.selector[label] = candidate.nodes[0].labels[label]
            return


def _key(candidate: Candidate) -> object:
    return frozenset(candidate.selector.items()), candidate.gpu_resource, candidate.has_slices, candidate.product


def _specificity(candidate: Candidate) -> tuple[bool, int, bool, str, str, str]:
    return (
        not candidate.gpu_resource,
        -len(candidate.selector),
        candidate.label == INSTANCE_TYPE,
        candidate.label,
        candidate.selector[candidate.label],
        candidate.gpu_resource,
    )
