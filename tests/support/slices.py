"""Nodes with MIG slices or replicas, labelled as NVIDIA's feature discovery and GKE do. None is from a real one."""

from tests.support.cluster import GPU
from tests.support.platforms import GKE, PlatformNode, size

A100 = "NVIDIA-A100-SXM4-80GB"
MIG_1G, MIG_2G, MIG_3G = (f"nvidia.com/mig-{profile}" for profile in ("1g.10gb", "2g.20gb", "3g.40gb"))


def described(resource, product, count, replicas=1, memory=81920, strategy="time-slicing"):
    values = {"product": product, "count": count, "replicas": replicas, "memory": memory}
    values["sharing-strategy"] = strategy if replicas > 1 else "none"
    return {f"{resource}.{key}": str(value) for key, value in values.items()}


def node(labels, devices):
    return PlatformNode(labels, size("96", "768Gi") | {name: str(count) for name, count in devices.items()})


def mixed(whole=0, **counts):
    """`counts` are by profile, as in `g1=2, g3=1`. Without whole GPUs, `gpu.count` is of the GPUs that are sliced."""
    devices = {{"g1": MIG_1G, "g2": MIG_2G, "g3": MIG_3G}[profile]: count for profile, count in counts.items()}
    labels = {"nvidia.com/mig.strategy": "mixed", "nvidia.com/mig.config": "custom"}
    labels |= described(GPU, A100, whole or 2, replicas=1 if whole else 0)
    for resource, count in devices.items():
        labels |= described(resource, f"{A100}-MIG-{resource.partition('-')[2]}", count)
    return node(labels, {GPU: whole, **devices})


def time_sliced(replicas, **options):
    return node(described(GPU, f"{A100}-SHARED", 8, replicas, **options), {GPU: 8 * replicas})


def on_gke(amount, **labels):
    named = {f"cloud.google.com/gke-{key.replace('_', '-')}": value for key, value in labels.items()}
    plain = GKE.nodes["gpu"]
    return PlatformNode(plain.labels | named, plain.allocatable | {GPU: str(amount)})


WHOLE = node(described(GPU, A100, 8) | {"nvidia.com/mig.config": "all-disabled"}, {GPU: 8})
SINGLE = node(described(GPU, f"{A100}-MIG-1g.10gb", 56, memory=9728), {GPU: 56})
RENAMED = node(described(GPU, A100, 8, replicas=4), {GPU: 0, f"{GPU}.shared": 32})
