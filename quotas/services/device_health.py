"""Tells devices that are unhealthy for a time from devices that a node does not have.

A device plugin that finds a fault lowers the node's `allocatable`. While the plugin restarts, or the driver is
upgraded, the kubelet lowers `capacity` too, and only the node's earlier reports say that the devices are there.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from quotas.models import Node, Pool
from quotas.platforms.device_classes import vendor_of
from quotas.platforms.labels import NVIDIA_GPU
from quotas.platforms.slice_labels import labelled_amount
from quotas.specs.node_reports import NodeReport, devices_among

MISSING_DEVICES_KEPT_FOR = timedelta(days=7)

_GPU_COUNT_LABEL = "nvidia.com/gpu.count"
# NVIDIA's feature discovery changes one of these when GPUs are sliced or shared in another way.
_LAYOUT_LABELS = "nvidia.com/gpu.product", "nvidia.com/gpu.replicas"


class DeviceHealth(NamedTuple):
    """The columns of `Node` that have these names."""

    unhealthy: dict[str, int]
    missing: dict[str, int]
    missing_since: datetime | None


def device_health(report: NodeReport, node: Node | None, pool: Pool | None, now: datetime) -> DeviceHealth:
    """`node` is the row from before this report, and `pool` the pool that the node is in from now on."""
    unhealthy = Counter(report.unhealthy)
    reported = Counter(report.devices) | (devices_among(report.offered) + unhealthy)
    missing = _missing_devices(node, reported, report.labels, now) if node else Counter[str]()
    # In a pool that autoscales, a node whose GPUs have never worked is new, and counts as still to come.
    if not (pool and pool.max_nodes):
        unhealthy += _gpus_only_in_labels(report.labels, reported + missing)
    if not missing:
        return DeviceHealth(dict(unhealthy), {}, None)
    since = node.missing_since if node and node.missing_since and missing <= Counter(node.missing) else now
    return DeviceHealth(dict(unhealthy + missing), dict(missing), since)


def _missing_devices(node: Node, reported: Counter[str], labels: Mapping[str, str], now: datetime) -> Counter[str]:
    known = devices_among(node.installed)
    if node.missing_since and now - node.missing_since >= MISSING_DEVICES_KEPT_FOR:
        known -= Counter(node.missing)
    # A vendor's devices that come back under another name or in another layout, as with MIG, were reconfigured.
    reconfigured = {vendor_of(name) for name in reported if name not in known}
    if any(node.labels.get(key, labels[key]) != labels[key] for key in _LAYOUT_LABELS if key in labels):
        reconfigured.add(vendor_of(NVIDIA_GPU))
    # Slices that the labels no longer count were cut in another way.
    for name in known if node.slices else ():
        labelled = labelled_amount(name, labels)
        known[name] = known[name] if labelled is None else min(known[name], labelled)
    return Counter({name: count for name, count in (known - reported).items() if vendor_of(name) not in reconfigured})


def _gpus_only_in_labels(labels: Mapping[str, str], devices: Counter[str]) -> Counter[str]:
    """The GPUs of a node whose device plugin has not been seen to work yet."""
    count = labels.get(_GPU_COUNT_LABEL, "")
    if not count.isdecimal() or any(vendor_of(name) == vendor_of(NVIDIA_GPU) for name in devices):
        return Counter()
    return Counter({NVIDIA_GPU: int(count)})
