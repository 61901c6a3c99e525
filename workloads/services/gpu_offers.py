"""What each pool gives a request that names a part of a GPU or its memory, and which pool is the cheapest for it."""

from math import inf
from typing import NamedTuple

from quotas.models import Pool
from quotas.scheduler.gpu_memory import format_gpu_memory, nominal_memory
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.sizing import NodeShapes
from turnwell.quantities import WHOLE_GPU, as_gpus, format_count


class GpuOffer(NamedTuple):
    pool: Pool
    shapes: NodeShapes
    wanted: ResourceRequest

    @property
    def rank(self) -> tuple[float, float, float]:
        """The cheapest is the least. A pool without a price costs nothing, and then the smaller GPU or slice wins."""
        gpus = self.shapes.usage_of(self.shapes.size(self.wanted))
        gpu_slice = self.shapes.slice_for(self.wanted)
        memory = gpu_slice.memory if gpu_slice else self.shapes.smallest_gpu_for(self.wanted)
        return round((self.pool.price or 0) * gpus, 9), nominal_memory(memory) if memory else inf, gpus

    def __str__(self) -> str:
        """Such as `0.25 of a GPU with 80Gi in h100`."""
        gpu_slice = self.shapes.slice_for(self.wanted)
        if gpu_slice:
            return f"a {gpu_slice} in {self.pool.name}"
        part = self.shapes.part_for(self.wanted)
        gpus = f"{as_gpus(part)} of a GPU" if part < WHOLE_GPU else format_count(self.wanted.gpus, "GPU")
        memory = self.shapes.smallest_gpu_for(self.wanted)
        return f"{gpus}{f' with {format_gpu_memory(memory)}' if memory else ''} in {self.pool.name}"
