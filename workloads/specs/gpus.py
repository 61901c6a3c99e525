"""What a workload or a preset asks of GPUs: how many, or what part of one, and with how much memory."""

from typing import Any, NamedTuple, Self

from turnwell.errors import Invalid
from turnwell.gpu_amounts import split_gpus
from turnwell.quantities import WHOLE_GPU, as_gpus, format_memory


class GpuRequest(NamedTuple):
    """The columns of these names in `Workload` and `Preset`."""

    gpus: int = 0
    gpu_part: int = WHOLE_GPU
    gpu_memory: int | None = None
    is_sized_by_memory: bool = False

    @classmethod
    def of(cls, row: Any) -> Self:
        """The part that a pool has worked out from `gpu_memory` is not what was asked for, and is left out."""
        part = WHOLE_GPU if row.is_sized_by_memory else row.gpu_part
        return cls(row.gpus, part, row.gpu_memory, row.is_sized_by_memory)

    @classmethod
    def from_fields(cls, gpus: float | None, gpu_memory: int | None) -> Self:
        if gpus is None:
            return cls(1, WHOLE_GPU, gpu_memory, is_sized_by_memory=True) if gpu_memory else cls()
        if gpu_memory and not gpus:
            raise Invalid.at("gpus", "GPU memory needs a GPU. Leave out one of the two, or ask for more than 0 GPUs.")
        return cls(*split_gpus(gpus), gpu_memory)

    @property
    def named_gpus(self) -> int | float | None:
        """The `gpus` of a file. None where `gpu_memory` decides it."""
        return None if self.is_sized_by_memory else as_gpus(self.gpus * self.gpu_part)

    @property
    def fields(self) -> dict[str, int | float | str]:
        """As a file has them."""
        fields = {"gpus": self.named_gpus, "gpu_memory": self.gpu_memory and format_memory(self.gpu_memory)}
        return {name: value for name, value in fields.items() if value is not None}

    def overridden_by(self, gpus: float | None, gpu_memory: int | None) -> Self:
        """With 0 GPUs the memory goes too, and memory alone gives a GPU to a request that has none."""
        if gpus is None:
            gpus = self.named_gpus or None
        return self.from_fields(gpus, gpu_memory or (None if gpus == 0 else self.gpu_memory))
