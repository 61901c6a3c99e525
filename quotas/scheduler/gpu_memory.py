"""Which GPUs have the memory that a request names, and what part of one gives that much.

A GPU reports less than it is sold with: 81,559 MiB for an 80 GB H100, and 23,034 MiB for a 24 GB L4. People ask by the
size on the box, so that decides whether a GPU will do. A part is worked out from what the GPU really has.
"""

from math import ceil

from turnwell.quantities import GIB, WHOLE_GPU, format_memory

_GB = 10**9
# Error correction takes a sixteenth of a card with GDDR memory. Those are sold in these sizes.
_GDDR_SIZES_GIB = 8, 12, 16, 20, 24, 32, 48


def nominal_memory(installed: int) -> int:
    """The size that the GPU is sold with. Makers write GB, and mean GiB."""
    if installed % _GB == 0:
        return installed // _GB * GIB
    for size in _GDDR_SIZES_GIB:
        if 0.92 <= installed / (size * GIB) <= 1:
            return size * GIB
    return ceil(installed / GIB) * GIB


def has_memory(installed: int, needed: int, part: int = WHOLE_GPU) -> bool:
    """Whether this part of a GPU, in hundredths, has the memory. `installed` is 0 where nobody knows it."""
    if part == WHOLE_GPU:
        return needed <= nominal_memory(installed)
    return needed * WHOLE_GPU <= installed * part


def part_with_memory(installed: int, needed: int) -> int:
    """The hundredths of a GPU that hold `needed`. Somebody who names the GPU's own size, in any unit, means it all."""
    if needed >= nominal_memory(installed) // GIB * _GB:
        return WHOLE_GPU
    return min(-(-needed * WHOLE_GPU // installed), WHOLE_GPU)


def format_gpu_memory(installed: int) -> str:
    """The most that a request can name and still get this GPU."""
    return format_memory(nominal_memory(installed))
