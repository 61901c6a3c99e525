"""What kind of GPU each pool has, for somebody who is about to ask for one."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Q

from quotas.models import Node, Pool
from quotas.scheduler.gpu_memory import nominal_memory
from turnwell.quantities import format_memory


class GpuKind(NamedTuple):
    pool: str
    memories: list[int]  # the distinct sizes that are known, as the GPUs are sold
    is_shared: bool
    has_slices: bool

    @property
    def description(self) -> str:
        if self.has_slices and not self.is_shared:
            return "slices of GPUs, for parts such as 0.25"
        sizes = f" of {' or '.join(map(format_memory, self.memories))}" if self.memories else ""
        return f"GPUs{sizes}, whole or in parts such as 0.25" if self.is_shared else f"whole GPUs{sizes}"


def gpu_kinds_in(pools: Sequence[Pool]) -> list[GpuKind]:
    """A pool of whole GPUs whose memory nobody knows has nothing to tell, and is left out."""
    nodes = Node.objects.filter(pool__in=pools).annotate(has_slices=Q(slices__isnull=False))
    reported = defaultdict[int, set[int | None]](set)
    sliced_pool_ids = {pool.pk for pool in pools if pool.node_slices}
    for pool_id, memory, has_slices in nodes.values_list("pool", "gpu_memory", "has_slices").distinct():
        reported[pool_id].add(memory)
        if has_slices:
            sliced_pool_ids.add(pool_id)
    kinds = []
    for pool in pools:
        installed = {memory or pool.default_gpu_memory for memory in reported[pool.pk] or {None}}
        memories = sorted({nominal_memory(memory) for memory in installed if memory})
        kind = GpuKind(pool.name, memories, pool.gpu_sharing, has_slices=pool.pk in sliced_pool_ids)
        if kind.memories or kind.is_shared or kind.has_slices:
            kinds.append(kind)
    return kinds
