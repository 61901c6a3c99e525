"""The memory of the GPUs that an attempt runs on."""

from quotas.models import Node
from workloads.models import Attempt


def gpu_memory_of(attempt: Attempt) -> int | None:
    """The bytes of one whole GPU on its first worker's node. None if neither the node nor the pool says."""
    nodes = Node.objects.filter(cluster=attempt.cluster_id, name=attempt.nodes[0])
    return nodes.values_list("gpu_memory", flat=True).first() or attempt.pool.default_gpu_memory
