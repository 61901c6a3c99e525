"""How much memory a node's GPUs have, from what its labels say of them."""

import re
from collections.abc import Mapping
from functools import lru_cache

from quotas.platforms.labels import GPU_MODEL_LABELS, INSTANCE_TYPE
from turnwell.quantities import GIB, MIB

_SIZE_LABELS = "nvidia.com/gpu.memory", "amd.com/gpu.vram", "beta.amd.com/gpu.vram"
_SIZE = re.compile(r"([1-9][0-9]{0,6})(G(?:B|i|iB)?)?")  # NVIDIA's is in MiB, and AMD's is like 192G
_SIZE_IN_NAME = re.compile(r"(?<![0-9])([1-9][0-9]{0,2})gb")
_NAME_LABELS = (
    *GPU_MODEL_LABELS,
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
)
# What a program can use, in MiB. A model that is sold in several sizes has its smallest.
_MIB_BY_MODEL = {
    "t4": 15360,
    "p100": 16384,
    "v100": 16384,
    "a10": 23028,
    "a10g": 23028,
    "l4": 23034,
    "a30": 24576,
    "a100": 40960,
    "a40": 46068,
    "l40": 46068,
    "l40s": 46068,
    "h100": 81559,
    "h200": 143771,
    "b200": 183359,
    "mi300x": 196608,
}
# Instance types whose GPU is not the smallest of its model, or whose name does not hold the model.
_MIB_BY_INSTANCE_TYPE = {
    r"p4de\..+|a2-ultragpu-.+|gd-8xa100-.+|Standard_(NC\d+ads_A100|ND96amsr_A100)_v4": 81920,
    r"p3dn\..+|Standard_ND40rs_v2": 32768,
    r"Standard_NC\d+adi?s_H100_v5": 95830,
    r"g4dn\..+|Standard_NC\d+as_T4_v3": _MIB_BY_MODEL["t4"],
    r"p3\..+|Standard_NC\d+r?s_v3": _MIB_BY_MODEL["v100"],
    r"g5\..+": _MIB_BY_MODEL["a10g"],
    r"gr?6\..+|g2-standard-.+": _MIB_BY_MODEL["l4"],
    r"p4d\..+|a2-(high|mega)gpu-.+|Standard_ND96asr_v4": _MIB_BY_MODEL["a100"],
    r"g6e\..+|gd-8xl40s?-.+": _MIB_BY_MODEL["l40s"],
    r"p5\..+|a3-(high|mega|edge)gpu-.+|gd-8xh100.+|Standard_ND96isr_H100_v5": _MIB_BY_MODEL["h100"],
    r"p5en?\..+|a3-ultragpu-.+|gd-8xh200.+|Standard_ND96isr_H200_v5": _MIB_BY_MODEL["h200"],
    r"p6-b200\..+|a4-highgpu-.+|b200-8x": _MIB_BY_MODEL["b200"],
    r"Standard_ND96isr?_MI300X_v5": _MIB_BY_MODEL["mi300x"],
}
_PART_OF_A_GPU = re.compile(r"gr?6f\..+|Standard_NV.+")  # these have a virtual GPU, smaller than the model's


def labelled_gpu_memory(labels: Mapping[str, str]) -> int | None:
    """In bytes, for one GPU. A measured size comes first, then the instance type, and then the model's name."""
    for label in _SIZE_LABELS:
        size = _SIZE.fullmatch(labels.get(label, ""))
        if size:
            return int(size[1]) * (GIB if size[2] else MIB)
    return _memory_by_names(labels.get(INSTANCE_TYPE, ""), tuple(labels.get(label, "") for label in _NAME_LABELS))


@lru_cache(maxsize=1024)
def _memory_by_names(instance_type: str, models: tuple[str, ...]) -> int | None:
    if _PART_OF_A_GPU.fullmatch(instance_type):
        return None
    for pattern, mib in _MIB_BY_INSTANCE_TYPE.items():
        if re.fullmatch(pattern, instance_type):
            return mib * MIB
    for model in map(str.lower, models):
        named_sizes = _SIZE_IN_NAME.findall(model)
        if named_sizes:
            return int(named_sizes[-1]) * GIB  # the last is the slice's, in A100-SXM4-40GB-MIG-1g.5gb
        for word in re.split("[-_.]", model):
            if word in _MIB_BY_MODEL:
                return _MIB_BY_MODEL[word] * MIB
    return None
