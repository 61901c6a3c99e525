"""A GPU's memory, from its node's labels to whether it has what somebody has typed."""

import pytest

from quotas.platforms.gpu_memory import labelled_gpu_memory
from quotas.scheduler.gpu_memory import has_memory, part_with_memory
from turnwell.quantities import GIB, MIB, parse_memory


@pytest.mark.parametrize(
    ("labels", "mib"),
    [
        ({"nvidia.com/gpu.memory": "81559", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, 81559),
        ({"amd.com/gpu.vram": "192G"}, 196608),
        ({"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}, 40960),
        ({"cloud.google.com/gke-accelerator": "nvidia-a100-80gb"}, 81920),
        ({"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}, 5120),
        ({"node.kubernetes.io/instance-type": "p4de.24xlarge", "karpenter.k8s.aws/instance-gpu-name": "a100"}, 81920),
        ({"node.kubernetes.io/instance-type": "g6e.xlarge"}, 46068),
        ({"node.kubernetes.io/instance-type": "g6f.large", "karpenter.k8s.aws/instance-gpu-name": "l4"}, None),
        ({"nvidia.com/gpu.memory": "unknown", "accelerator": "nvidia"}, None),
    ],
)
def test_labels_tell_the_memory(labels, mib):
    assert labelled_gpu_memory(labels) == (mib and mib * MIB)


@pytest.mark.parametrize(
    ("installed", "sold_as"),
    [
        ("81559Mi", 80),
        ("40960Mi", 40),
        ("23034Mi", 24),
        ("15360Mi", 16),
        ("46068Mi", 48),
        ("11264Mi", 11),
        ("80GB", 80),
    ],
)
def test_the_size_on_the_box_means_the_whole_gpu_in_any_unit(installed, sold_as):
    memory = parse_memory(installed)
    for unit in "GB", "G", "Gi":
        needed = parse_memory(f"{sold_as}{unit}")
        assert (has_memory(memory, needed), part_with_memory(memory, needed)) == (True, 100)
    assert not has_memory(memory, (sold_as + 1) * GIB)


def test_a_part_is_the_least_that_really_holds_the_memory():
    installed = 81559 * MIB
    for gib in range(1, 70):
        part = part_with_memory(installed, gib * GIB)
        assert installed * (part - 1) < gib * GIB * 100 <= installed * part
