"""Suggests pools for the nodes that are in none, and for those that an autoscaler could add."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from quotas.models import Cluster, Node, Pool
from quotas.platforms.candidates import Candidate, find_candidates
from quotas.platforms.labels import INSTANCE_TYPE, KARPENTER_CAPACITY, is_system_node, spot_labels
from quotas.platforms.pool_settings import Setting, pool_settings
from quotas.platforms.slice_labels import HOST_IPC_ADVICE, needs_host_ipc, slices_of
from quotas.scheduler.slices import NodeSize, slices_in
from quotas.selectors.node_reports import stored_nodes
from quotas.specs.cluster_facts import NodeGroup
from quotas.specs.node_reports import HOSTNAME_LABEL, class_of_resource
from quotas.specs.pools import MAX_NODES
from tenants.auth.principal import Principal
from turnwell.quantities import GIB, MIB, format_count, format_cpu, format_memory
from turnwell.wording import list_names

_MAX_NODES_WITHOUT_LIMIT = 10
_PLACEHOLDER_TYPES = "k3s", "rke2"  # these call every machine's instance type by their own name


@dataclass(frozen=True)
class PoolSuggestion:
    pool: dict[str, Any]  # as the site file has one
    nodes: int
    node: NodeSize  # the largest
    reasons: dict[str, str]  # for each unusual setting, by the pool's field


def suggest_pools(principal: Principal) -> list[PoolSuggestion]:
    """The most specific first, which is the order to create them in: where selectors overlap, the older pool wins."""
    principal.require_administrator("change pools")
    with_free_nodes = set(Node.objects.filter(pool=None).values_list("cluster", flat=True).distinct())
    clusters = [
        cluster
        for cluster in Cluster.objects.order_by("name")
        if cluster.pk in with_free_nodes or cluster.known_facts.node_groups
    ]
    if not clusters:
        return []
    nodes = stored_nodes(clusters, with_unhealthy=True)
    pools = list(Pool.objects.all())
    taken_names = {pool.name.lower() for pool in pools}
    suggestions = []
    for cluster in clusters:
        candidates = find_candidates(
            unpooled=[node.report for node in nodes if node.cluster_id == cluster.pk and not node.is_pooled],
            pooled=[node.report for node in nodes if node.cluster_id == cluster.pk and node.is_pooled],
            groups=cluster.known_facts.node_groups,
            pools=[pool for pool in pools if pool.cluster_id == cluster.pk and not pool.archived],
        )
        for candidate in candidates:
            name = _unused_name(_name_for(candidate), taken_names)
            taken_names.add(name.lower())
            suggestions.append(_build_suggestion(name, cluster, candidate))
    return suggestions


def _build_suggestion(name: str, cluster: Cluster, candidate: Candidate) -> PoolSuggestion:
    pool: dict[str, Any] = {"name": name, "title": candidate.title, "cluster": cluster.name}
    settings = [
        Setting("selector", candidate.selector, " ".join(_selector_reasons(candidate))),
        _gpu_source(candidate),
        *pool_settings(cluster.platform, cluster.known_facts, candidate.nodes),
    ]
    if candidate.group:
        settings += _autoscaling(candidate, candidate.group)
    pool |= {setting.name: setting.value for setting in settings if setting.value is not None}
    reasons = {setting.name: setting.reason for setting in settings if setting.reason}
    return PoolSuggestion(pool, len(candidate.nodes) if candidate.exists else 0, candidate.largest, reasons)


def _gpu_source(candidate: Candidate) -> Setting:
    device_class = class_of_resource(candidate.gpu_resource)
    if not device_class:
        return Setting("gpu_resource", candidate.gpu_resource or None, "")
    return Setting("device_class", device_class, "The nodes' GPUs come from a DRA driver.")


def _selector_reasons(candidate: Candidate) -> Iterator[str]:
    if candidate.group:
        yield "By instance type, which the autoscaler knows before a node exists."
    if _may_have_spot_nodes(candidate):
        yield "The cloud can take spot nodes back, so work here should save checkpoints."
    if any(map(is_system_node, candidate.nodes)):
        yield "The cluster has no nodes but these, which also run its own services."
    if HOSTNAME_LABEL in candidate.selector:
        yield "By host name, since no other label tells this node from the rest."
    if candidate.has_slices:
        node = candidate.nodes[0]
        slices = ", ".join(map(str, slices_in(slices_of(node).values(), node.offered)))
        yield f"{node.name} has {slices}. Quotas are in real GPUs, and a slice counts as its part of one."
    if needs_host_ipc(candidate.selector):
        yield HOST_IPC_ADVICE
    if candidate.also_selected:
        yield f"It also matches {list_names(candidate.also_selected)}. To prevent that, select by a label of your own."


def _may_have_spot_nodes(candidate: Candidate) -> bool:
    if candidate.group and "spot" in candidate.group.allowed.get(KARPENTER_CAPACITY, []):
        return True
    return any(spot_labels(node.labels) for node in candidate.nodes)


def _autoscaling(candidate: Candidate, group: NodeGroup) -> list[Setting]:
    node_count = len(candidate.nodes)
    if candidate.max_nodes is None:
        max_nodes = max(_MAX_NODES_WITHOUT_LIMIT, 2 * node_count)
        reason = f"{group.autoscaler} adds nodes to {group.name}. No limit was found, so this one is a guess."
    else:
        max_nodes = max(candidate.max_nodes, node_count)
        reason = f"{group.autoscaler} lets {group.name} have {format_count(candidate.max_nodes, 'such node')}."
    size = min(candidate.sizes)
    unit = GIB if size.memory > GIB else MIB
    node = {"gpus": size.gpus, "cpu": format_cpu(size.cpu), "memory": format_memory(size.memory // unit * unit)}
    return [
        Setting("max_nodes", min(max_nodes, MAX_NODES), reason),
        Setting(
            "node", node, "" if candidate.exists else "It has no node now, so this is its type's size less a margin."
        ),
    ]


def _name_for(candidate: Candidate) -> str:
    value = candidate.title
    if candidate.label == INSTANCE_TYPE and value in _PLACEHOLDER_TYPES:
        return "gpu" if candidate.gpu_resource else "cpu"
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", re.sub(r"(?i)^(nvidia|amd)[-_ ]|^Standard_", "", value)).strip("-")
    if not candidate.gpu_resource:
        name = f"cpu-{name}"
    suffix = "-sliced" if candidate.has_slices and not re.search("-MIG-|-SHARED", name) else ""
    suffix += "-spot" if spot_labels(candidate.selector) else ""
    return name[: 58 - len(suffix)] + suffix  # leaves room for a number


def _unused_name(name: str, taken_names: set[str]) -> str:
    if name.lower() not in taken_names:
        return name
    numbered = (f"{name}-{number}" for number in count(2))
    return next(candidate for candidate in numbered if candidate.lower() not in taken_names)
