"""The labels by which platforms say where a node is in the network."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from quotas.scheduler.topology import ZONE_LABEL, level_name
from quotas.specs.pools import MAX_LEVELS

_GCP_HOST = "cloud.google.com/gce-topology-host"
_COREWEAVE_NVLINK = "ds.coreweave.com/nvlink.domain"
_NVLINK_CLIQUE = "nvidia.com/gpu.clique"
_PLATFORM_LEVELS = (  # each with the widest first
    [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)],
    ["cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock", _GCP_HOST],
    [*[f"ib.coreweave.cloud/{name}" for name in ("fabric", "superpod", "leafgroup")], _COREWEAVE_NVLINK],
)
_TOPOGRAPH_TIER = re.compile(r"fabric\.topograph\.run/tier-([0-9]+)")  # 0 is the nearest
_PLAIN_NAMES = "block", "row", "rack"  # with any prefix, or none


def suggest_levels(nodes: Sequence[Mapping[str, str]]) -> list[str]:
    """A topology for nodes with these labels. Every cloud node has a zone, so that counts only where zones differ."""
    counts = Counter(key for labels in nodes for key, value in labels.items() if value)
    keys = sorted(counts, key=lambda key: (-counts[key], key))
    levels = _network_levels(keys)
    if _NVLINK_CLIQUE in counts and _COREWEAVE_NVLINK not in levels:
        levels.insert(levels.index(_GCP_HOST) if _GCP_HOST in levels else len(levels), _NVLINK_CLIQUE)
    zone = ZONE_LABEL if ZONE_LABEL in counts else _key_named("zone", keys)
    if zone and len({labels[zone] for labels in nodes if labels.get(zone)}) > 1:
        levels.insert(0, zone)
    return levels[-MAX_LEVELS:]


def _network_levels(keys: Collection[str]) -> list[str]:
    """Two sets of labels describe the same switches, so only the first that the nodes have is taken."""
    tiers = {int(match[1]): key for key in keys if (match := _TOPOGRAPH_TIER.fullmatch(key))}
    choices = [
        *[[key for key in levels if key in keys] for levels in _PLATFORM_LEVELS],
        [tiers[tier] for tier in sorted(tiers, reverse=True)],
        [key for name in _PLAIN_NAMES if (key := _key_named(name, keys))],
    ]
    return next(filter(None, choices), [])


def _key_named(name: str, keys: Collection[str]) -> str:
    return next((key for key in keys if level_name(key).lower() == name), "")
